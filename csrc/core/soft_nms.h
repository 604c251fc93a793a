#pragma once

#include <algorithm>
#include <limits>

#include "core/math.h"
#include "core/runtime.h"
#include "core/scored_boxes.h"

namespace fastanchors {

// What a pick does to the score of a box that it overlaps. No score rises, so a key only grows.
template <class Real>
struct Decay {
  bool gaussian;
  Real threshold;  // only an overlap above it has an effect
  Real rate;       // -1 / sigma

  static Decay linear(double threshold) { return {false, Real(threshold), 0}; }

  // Its threshold changes nothing, since the weight of a lesser overlap rounds to 1.
  static Decay bell(double sigma) {
    using Limits = std::numeric_limits<Real>;
    return {true, Real(std::min(std::sqrt(sigma * (Limits::epsilon() / 8)), 1.0)),
            Real(-std::min<double>(1 / sigma, Limits::max()))};
  }

  // For an overlap of 0, or above the threshold.
  template <class V>
  FA_INLINE V weight(V overlap) const {
    return gaussian ? exponential(overlap * overlap * rate) : max_of(Real(1) - overlap, V{});
  }
};

template <class Real>
struct SoftNmsOutputs {
  int64_t* indices;  // [images, places], padded with -1
  Real* scores;      // [images, places], padded with 0
  int64_t* counts;   // [images]; null if not wanted

  // Without a pick, it pads.
  FA_INLINE void write(int64_t at, const Key<Real>* pick) const {
    indices[at] = pick ? int64_t(key_index(*pick)) : -1;
    scores[at] = pick ? key_value<Real>(*pick) : 0;
  }
};

// In order: the score threshold, top-k, dropping non-finite boxes, and picking. A box's score is
// multiplied by its weights one at a time, in the order of the picks.
template <class Real>
struct SoftNmsParams : ScoredBoxes<Real> {
  int64_t top_k, max_output;  // or kNoLimit
  Decay<Real> decay;
  // Whether a row of the result is `max_output` long. Otherwise it is as long as the largest count.
  bool fixed_shape;
  Allocate<SoftNmsOutputs<Real>> allocate;
};

}  // namespace fastanchors
