// What the two ways of scanning share.
#pragma once

#include "cpu/select/scan.h"

namespace fastanchors::FA_ISA {

// Consecutive cells of a level that are evenly spaced in memory.
struct CellRange {
  int64_t cells, first_anchor;
  int64_t scores, factors;  // offsets of the first cell
};

// Calls visit(range) over a range of a level's cells.
template <class Visit>
void for_each_cell_range(const HeadLevel& level, int64_t image, Range cells, Visit visit) {
  const int64_t width = level.shape.width;
  bool even = true;
  for (const MapView* view : {&level.scores, &level.factors}) {
    even &= level.shape.height == 1 || view->y_stride == width * view->x_stride;
  }
  for (int64_t cell = cells.begin; cell < cells.end;) {
    const Site site{int32_t(cell / width), int32_t(cell % width), 0};
    const int64_t size = even ? cells.end - cell : std::min(cells.end - cell, width - site.x);
    visit(CellRange{size, level.shape.anchor(site), level.scores.offset(image, site),
                    level.factors.offset(image, site)});
    cell += size;
  }
}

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

// For scoring in which a score depends on one value alone.
template <class Real>
void scan_values(const HeadLevel& level, int64_t image, const Scoring<Real>& scoring, int64_t task,
                 int64_t tasks, Selections<Real> selections, Runtime& runtime);

// For scoring that needs an anchor's classes or its factor together.
template <class Real>
void scan_anchors(const HeadLevel& level, int64_t image, const Scoring<Real>& scoring, int64_t task,
                  int64_t tasks, Selections<Real> selections, Runtime& runtime);

}  // namespace fastanchors::FA_ISA
