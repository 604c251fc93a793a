// The assigners that rank anchors by a cost. core/assigners/steps.h explains how they work.
#pragma once

#include "core/geometry/upright.h"
#include "core/match_anchors.h"

namespace fastanchors {

enum class AssignerRule : int32_t { Ultralytics, Tood, Yolox, Rtmdet, Atss, Fcos, Oriented };

// A warp holds an object's best anchors, one in each lane.
constexpr int kMaxPicks = 32;
constexpr int kMaxAssignerLevels = 16;
// Labels are held in the working precision.
constexpr int64_t kMaxAssignerClasses = 1 << 24;

// The usual exponents are multiples of a half, and need no logarithm.
template <class Real>
struct Exponent {
  Real value;
  int32_t halves;  // twice the value, or -1 if that is no small whole number

  static Exponent of(double value) {
    const bool simple = value <= 16 && 2 * value == std::floor(2 * value);
    return {Real(value), simple ? int32_t(2 * value) : -1};
  }
};

// Far above any use, and low enough that no cost overflows because of a setting.
constexpr double kMaxSetting = 1e6;

// A rule reads only the fields that its op fills.
template <class Real>
struct AssignerParams {
  AssignerRule rule;
  int64_t images, num_anchors, num_boxes, classes;
  RowView points;        // x, y and, if `has_strides`, the strides along x and y
  RowView anchor_boxes;  // what the head predicts, or the anchors themselves for ATSS
  RowView scores;        // a column for each class
  RowView ranges;        // FCOS's least and greatest distance to an object's sides
  RowView boxes, labels;
  // If `overridden`, the objects' centres for SimOTA, their areas for FCOS, or their least sizes
  // and strides for task-aligned assignment.
  RowView overrides;
  bool overridden, has_strides, logits;
  int32_t top_k;
  int32_t max_per_object;  // 0 for no limit
  Exponent<Real> alpha, beta;
  Real min_size, radius, iou_weight, class_weight;
  int32_t num_levels, level_starts[kMaxAssignerLevels + 1];
  int64_t* matches;   // [images, num_anchors]
  Real* targets;      // [images, num_anchors]
  Rotation rotation;  // of `anchor_boxes` and `boxes`, under the Oriented rule
};

}  // namespace fastanchors
