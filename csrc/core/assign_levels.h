#pragma once

#include "core/geometry/box.h"
#include "core/math.h"

namespace fastanchors {

template <class Real>
struct AssignLevelsParams {
  int64_t images, rows;
  int32_t frames;
  RowView boxes;
  Real min_level, max_level, canonical_level, canonical_scale, epsilon, plus;  // min_level >= 0
  int64_t* out;                                                                // [images, rows]
};

// The level of the tube whose frames `box(frame)` gives, without limits. A negative area gives NaN.
// `rule` has the formula's numbers under the names above.
template <class V, class Rule, class Frame>
FA_INLINE V unlimited_level(const Rule& rule, Frame box) {
  V total{};
  for (int frame = 0; frame < rule.frames; ++frame) total = total + area<V>(box(frame), rule.plus);
  const V scale = square_root(total / ScalarOf<V>(rule.frames));
  return rule.canonical_level + binary_logarithm(scale / rule.canonical_scale + rule.epsilon);
}

// The level, still to be truncated to an integer. A negative or NaN area gets the lowest.
template <class V, class Frame>
FA_INLINE V fractional_level(const AssignLevelsParams<ScalarOf<V>>& params, Frame box) {
  const V level = unlimited_level<V>(params, box);
  return min_of(max_of(level, splat<V>(params.min_level)), splat<V>(params.max_level));
}

}  // namespace fastanchors
