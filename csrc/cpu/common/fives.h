// Rows of five values, a vector of them at a time.
#pragma once

#include "core/rotated_coding.h"
#include "cpu/common/simd.h"

namespace fastanchors::FA_ISA {

// `row(lane)` points to a row's values.
template <class Real, class Row>
FA_INLINE RotatedRow<Vec<Real>> load_fives(Row row) {
  const Box<Vec<Real>> first = load_boxes<Real>(row);
  return {first.x1, first.y1, first.x2, first.y2, gather<Real>([&](int i) { return row(i)[4]; })};
}

template <class Real, class Row>
FA_INLINE void store_fives(Row row, const RotatedRow<Vec<Real>>& rows) {
  store_boxes<Real>(row, {rows.x, rows.y, rows.width, rows.height});
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<Real>; ++i) row(i)[4] = rows.angle[i];
}

}  // namespace fastanchors::FA_ISA
