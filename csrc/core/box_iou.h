#pragma once

#include "core/geometry/overlap.h"

namespace fastanchors {

template <class Real>
struct BoxIouParams {
  int64_t images, rows, columns;  // `a` has `rows` boxes an image, and `b` has `columns`
  RowView a, b;
  AnyOverlap<Real> geometry;
  bool aligned;  // each box of `a` meets only that of its own number in `b`
  Real* out;     // [images, rows, columns], or [images, rows] if aligned
};

}  // namespace fastanchors
