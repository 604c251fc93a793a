#pragma once

#include "core/runtime.h"
#include "core/suppression.h"

namespace fastanchors {

struct NmsOutputs {
  int64_t* indices;  // [images, places], padded with -1
  int64_t* counts;   // [images]; null if not wanted
};

// In order: the score threshold, top-k, dropping non-finite boxes, suppression.
template <class Real>
struct NmsParams {
  int64_t images, count;
  RowView boxes;  // [image, box, column]
  RowView scores;
  bool grouped;
  RowView groups;  // read with `id`
  Real min_score;  // a candidate has score >= min_score, which no NaN does
  int64_t top_k;   // or kNoLimit
  Suppression<Real> suppression;
  // Whether a row of the result is `max_output` long. Otherwise it is as long as the largest count.
  bool fixed_shape;
  Allocate<NmsOutputs> allocate;
};

}  // namespace fastanchors
