#pragma once

#include "core/box.h"
#include "core/key.h"
#include "core/view.h"

namespace fastanchors {

constexpr int64_t kNoLimit = INT64_MAX;

// Greedy NMS over candidates in key order. A candidate goes when its IoU with a kept one of its
// group is above the threshold, or when its group is full.
template <class Real>
struct Suppression {
  int32_t frames;
  Real iou_threshold;     // in [0, 1]; no IoU is above 1
  Real plus;              // see box.h
  int64_t max_per_group;  // or kNoLimit
  int64_t max_output;     // per image, or kNoLimit
};

// In order: the score threshold, top-k, dropping non-finite boxes, suppression.
template <class Real>
struct NmsParams {
  int64_t images, count;
  RowView boxes;  // [image, box, 4 * frames]
  RowView scores;
  bool grouped;
  RowView groups;  // read with `id`
  Real min_score;  // a candidate has score >= min_score, which no NaN does
  int64_t top_k;   // or kNoLimit
  Suppression<Real> suppression;
  // Whether a row of the result is `max_output` long. Otherwise it is as long as the largest count.
  bool fixed_shape;
};

struct NmsOutputs {
  int64_t* indices;  // [images, places], padded with -1
  int64_t* counts;   // [images]; null if not wanted
};

template <class Real>
FA_INLINE Box<Real> read_box(const RowView& boxes, int64_t image, int64_t row, int frame) {
  const int64_t at = boxes.offset(image, row, 4 * frame), step = boxes.column_stride;
  return {boxes.real<Real>(at), boxes.real<Real>(at + step), boxes.real<Real>(at + 2 * step),
          boxes.real<Real>(at + 3 * step)};
}

}  // namespace fastanchors
