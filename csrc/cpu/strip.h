// What the two ways of scanning share.
#pragma once

#include "cpu/scan.h"

namespace fastanchors::FA_ISA {

// Consecutive cells of a level that are evenly spaced in memory.
struct Strip {
  int64_t cells, first_anchor;
  int64_t scores, factors;  // offsets of the first cell
};

// The score threshold, in terms of rank values.
template <class Real>
struct Threshold {
  Real possible;  // no candidate ranks below this
  Real certain;   // from here up, the score need not be computed

  explicit Threshold(const Scoring<Real>& scoring)
      : possible(scoring.min_score), certain(scoring.min_score) {
    if (!scoring.ranks_by_logit()) return;
    possible = scoring.head_floor();
    certain = scoring.min_score > 0 ? logit_bound(scoring.min_score, 1) : possible;
  }

  // For a rank value that is at least `possible`.
  FA_INLINE bool passes(const Scoring<Real>& scoring, Real rank) const {
    return rank > certain || scoring.score_of_rank(rank) >= scoring.min_score;
  }
};

// For scoring that needs an anchor's classes or its factor together.
template <class Real>
void scan_anchors(const HeadLevel& level, const Scoring<Real>& scoring,
                  FunctionRef<void(FunctionRef<void(const Strip&)>)> for_each_strip,
                  Selection<Real>& selection);

}  // namespace fastanchors::FA_ISA
