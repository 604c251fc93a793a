// Rotated boxes, a vector at a time, from a user's rows and to a kernel's.
#pragma once

#include "core/geometry/rotated.h"
#include "cpu/common/read.h"

namespace fastanchors::FA_ISA {

// `row(lane)` is a row's number.
template <class Real, class Row>
FA_INLINE RotatedBox<Vec<Real>> load_rotated(const RowView& view, int64_t image, Row row,
                                             Rotation rotation) {
  Box<Vec<Real>> first;
  Vec<Real> angle;
  if (view.column_stride == 1 && holds<Real>(view)) {
    const auto values = [&](int i) { return view.as<Real>() + view.offset(image, row(i)); };
    first = load_boxes<Real>(values);
    angle = gather<Real>([&](int i) { return values(i)[4]; });
  } else {
    Real values[kLanes<Real>][kRotatedColumns];
    for (int i = 0; i < kLanes<Real>; ++i) {
      copy_run(view, view.offset(image, row(i)), view.column_stride, kRotatedColumns, values[i]);
    }
    first = load_boxes<Real>([&](int i) { return values[i]; });
    angle = gather<Real>([&](int i) { return values[i][4]; });
  }
  return rotated_box(first.x1, first.y1, first.x2, first.y2, angle, rotation);
}

// `row(lane)` points to room for its two quads.
template <class Real, class Row>
FA_INLINE void store_rotated(Row row, const RotatedBox<Vec<Real>>& boxes) {
  for (int quad = 0; quad < kRotatedQuads; ++quad) {
    store_boxes<Real>([&](int i) { return row(i) + 4 * quad; }, boxes.quad(quad));
  }
}

}  // namespace fastanchors::FA_ISA
