#pragma once

#include "core/geometry/overlap.h"
#include "core/key.h"

namespace fastanchors {

// A batch of boxes to be compared with each other. Boxes of different groups never overlap.
template <class Real>
struct ScoredBoxes {
  int64_t images, count;
  RowView boxes;  // [image, box, column]
  RowView scores;
  bool grouped;
  RowView groups;  // read with `id`
  Real min_score;  // a candidate has score >= min_score, which no NaN does
  AnyOverlap<Real> geometry;

  FA_INLINE Real score(int64_t image, int64_t row) const {
    return scores.real<Real>(scores.offset(image, row));
  }

  FA_INLINE int64_t group(int64_t image, int64_t row) const {
    return grouped ? groups.id(groups.offset(image, row)) : 0;
  }
};

}  // namespace fastanchors
