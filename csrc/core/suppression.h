#pragma once

#include "core/geometry/overlap.h"
#include "core/key.h"

namespace fastanchors {

// NMS over candidates in key order. A candidate goes when the overlap of a kept one of its group
// with it is above the threshold, or when its group is full. Its row is `geometry.quads()` quads.
template <class Real>
struct Suppression {
  AnyOverlap<Real> geometry;
  Real iou_threshold;     // in [0, 1]; no overlap is above 1
  int64_t max_per_group;  // or kNoLimit
  int64_t max_output;     // per image, or kNoLimit
  bool greedy = true;     // otherwise all better candidates suppress, kept or not

  // Whether it is greedy NMS by upright IoU, which has kernels of its own.
  FA_INLINE bool is_plain() const { return greedy && geometry.is_plain(); }
};

}  // namespace fastanchors
