#include "cpu/common/read.h"

namespace fastanchors::FA_ISA {
namespace {

template <class Real, class Widen>
void widen_run(const uint16_t* from, int64_t count, Real* out, Widen widen) {
  const auto convert = [&](int64_t at) {
    const Vec<float> values = widen(from + at);
    for (int i = 0; i < kLanes<float>; ++i) out[at + i] = values[i];
  };
  for (int64_t at = 0; at + kLanes<float> < count; at += kLanes<float>) {
    __builtin_prefetch(from + at + 512);
    convert(at);
  }
  convert(count - kLanes<float>);
}

template <class Real>
void copy_strided(const Buffer buffer, int64_t offset, int64_t stride, int64_t count, Real* out,
                  int64_t out_stride) {
  if (out_stride == 1 && stride == 2 && holds<Real>(buffer)) {
    // Two-class scores are common, and a constant stride lets the compiler use shuffles.
    for (int64_t i = 0; i < count; ++i) out[i] = buffer.as<Real>()[offset + 2 * i];
  } else {
    for (int64_t i = 0; i < count; ++i)
      out[i * out_stride] = buffer.real<Real>(offset + i * stride);
  }
}

}  // namespace

template <class Real>
void copy_run(const Buffer& buffer, int64_t offset, int64_t stride, int64_t count, Real* out) {
  const bool wide = stride == 1 && count >= kLanes<float>;
  if (wide && buffer.dtype == DType::Float16) {
    widen_run(buffer.as<uint16_t>() + offset, count, out, [](auto at) { return load_float16(at); });
  } else if (wide && buffer.dtype == DType::BFloat16) {
    widen_run(buffer.as<uint16_t>() + offset, count, out,
              [](auto at) { return load_bfloat16(at); });
  } else {
    copy_strided(buffer, offset, stride, count, out, 1);
  }
}

template <class Real>
const Real* read_rows(const RowView& view, int64_t image, int64_t first, int64_t count,
                      int64_t columns, Scratch<Real>& spare) {
  const int64_t offset = view.offset(image, first);
  const bool one_run = view.column_stride == 1 && (count == 1 || view.row_stride == columns);
  if (one_run && holds<Real>(view)) return view.as<Real>() + offset;
  Real* out = spare.reserve(count * columns);
  if (one_run) {
    copy_run(view, offset, 1, count * columns, out);
  } else if (columns >= count || (view.column_stride == 1 && columns >= kLanes<float>)) {
    for (int64_t row = 0; row < count; ++row) {
      copy_run(view, offset + row * view.row_stride, view.column_stride, columns,
               out + row * columns);
    }
  } else {
    for (int64_t column = 0; column < columns; ++column) {
      copy_strided(view, offset + column * view.column_stride, view.row_stride, count, out + column,
                   columns);
    }
  }
  return out;
}

template void copy_run(const Buffer&, int64_t, int64_t, int64_t, float*);
template void copy_run(const Buffer&, int64_t, int64_t, int64_t, double*);
template const float* read_rows(const RowView&, int64_t, int64_t, int64_t, int64_t,
                                Scratch<float>&);
template const double* read_rows(const RowView&, int64_t, int64_t, int64_t, int64_t,
                                 Scratch<double>&);

}  // namespace fastanchors::FA_ISA
