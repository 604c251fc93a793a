#pragma once

#include "core/geometry/upright.h"
#include "core/key.h"

namespace fastanchors {

// Greedy NMS over candidates in key order. A candidate goes when its IoU with a kept one of its
// group is above the threshold, or when its group is full.
template <class Real>
struct Suppression {
  Upright<Real> geometry;
  Real iou_threshold;     // in [0, 1]; no IoU is above 1
  int64_t max_per_group;  // or kNoLimit
  int64_t max_output;     // per image, or kNoLimit
};

}  // namespace fastanchors
