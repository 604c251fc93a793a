// What the two mask ops share. Both resample a small map, the source, into a window of the image,
// and leave the rest 0. An op describes one mask to its kernels with a type that has:
//
//   kTaps                          how many source pixels along an axis make one of the image
//   rows, columns                  the window
//   row_taps(y), column_taps(x)    those source pixels
//   source(y, x)                   one of them
//   probability(value)             what a resampled value stands for
#pragma once

#include "core/geometry/box.h"

namespace fastanchors {

// The result, [count, height, width]. Only one of the two pointers is used.
template <class Real>
struct Canvas {
  int64_t count;
  int32_t height, width;
  bool thresholded;
  Real min_value;  // the least resampled value that sets a flag
  bool* flags;
  Real* probabilities;

  FA_INLINE int64_t pixels() const { return int64_t(height) * width; }
};

// The pixels [begin, end) of an axis.
struct PixelSpan {
  int32_t begin, end;

  // From whole numbers of any size. A NaN gives no pixels.
  template <class Real>
  static FA_INLINE PixelSpan within(Real begin, Real end, int32_t size) {
    if (!(begin < end)) return {0, 0};
    return {int32_t(clamp(begin, 0, Real(size))), int32_t(clamp(end, 0, Real(size)))};
  }

  FA_INLINE int32_t size() const { return end - begin; }
};

// Source pixels along one axis, at most three apart, and their weights.
template <class Real, int Count>
struct Taps {
  int32_t index[Count];
  Real weight[Count];

  // `value(tap)` is a source pixel, or a vector of them. Starting from 0 leaves no -0.
  template <class V, class Value>
  FA_INLINE V blend(Value value) const {
    V total{};
    for (int tap = 0; tap < Count; ++tap) total = total + weight[tap] * value(tap);
    return total;
  }
};

// The two of `size` pixels around a position. Beyond an end it is that end, and a NaN is the first.
template <class Real>
FA_INLINE Taps<Real, 2> taps_around(Real position, int32_t size) {
  position = min_of(max_of(position, Real(0)), Real(size - 1));
  const int32_t low = int32_t(position);
  const Real fraction = position - Real(low);
  return {{low, low + 1 < size ? low + 1 : low}, {Real(1) - fraction, fraction}};
}

// As torch's bilinear resizing without aligned corners. `step` is the old size over the new.
template <class Real>
FA_INLINE Taps<Real, 2> resizing_taps(Real pixel, Real step, int32_t size) {
  return taps_around(step * (pixel + Real(0.5)) - Real(0.5), size);
}

}  // namespace fastanchors
