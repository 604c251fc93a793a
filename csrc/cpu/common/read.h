// Inputs of any dtype and strides, as dense arrays of the working precision.
#pragma once

#include "cpu/common/scratch.h"

namespace fastanchors::FA_ISA {

template <class Real>
FA_INLINE bool holds(const Buffer& buffer) {
  return buffer.dtype == (sizeof(Real) == 4 ? DType::Float32 : DType::Float64);
}

// Copies `count` values that lie `stride` apart.
template <class Real>
void copy_run(const Buffer& buffer, int64_t offset, int64_t stride, int64_t count, Real* out);

// The same values, read in place when they are already dense, and else copied to `spare`.
template <class Real>
FA_INLINE const Real* read_run(const Buffer& buffer, int64_t offset, int64_t stride, int64_t count,
                               Real* spare) {
  if (stride == 1 && holds<Real>(buffer)) return buffer.as<Real>() + offset;
  copy_run(buffer, offset, stride, count, spare);
  return spare;
}

// Rows [first, first + count) of an image as a dense table, in place if possible.
template <class Real>
const Real* read_rows(const RowView& view, int64_t image, int64_t first, int64_t count,
                      int64_t columns, Scratch<Real>& spare);

}  // namespace fastanchors::FA_ISA
