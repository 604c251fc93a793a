// Results that keep the dtype of an input. Rounding is to the nearest, and ties go to even.
#pragma once

#include "core/view.h"

namespace fastanchors {

FA_INLINE uint16_t narrow_bfloat16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// It has no branch, so that a loop of it becomes vector code.
FA_INLINE uint16_t narrow_float16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff;
  const uint32_t normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // The last bit of a float near 0.5 is worth the least float16.
  const uint32_t denormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
  const uint32_t beyond = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  const uint32_t small = 0u - (magnitude < 0x38800000);
  const uint32_t large = magnitude >= 0x47800000 ? beyond : normal;
  return uint16_t((bits >> 16 & 0x8000) | (denormal & small) | (large & ~small));
}

// A dense array of any floating dtype.
struct Destination {
  void* data;
  DType dtype;

  FA_INLINE int64_t element_bytes() const {
    return dtype == DType::Float64 ? 8 : dtype == DType::Float32 ? 4 : 2;
  }

  template <class Real>
  FA_INLINE void write(int64_t offset, const Real* values, int64_t count) const {
    if (dtype == DType::Float32) {
      for (int64_t i = 0; i < count; ++i) at<float>(offset)[i] = float(values[i]);
    } else if (dtype == DType::Float64) {
      for (int64_t i = 0; i < count; ++i) at<double>(offset)[i] = values[i];
    } else if (dtype == DType::Float16) {
      for (int64_t i = 0; i < count; ++i) at<uint16_t>(offset)[i] = narrow_float16(values[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) at<uint16_t>(offset)[i] = narrow_bfloat16(values[i]);
    }
  }

  template <class Stored>
  FA_INLINE Stored* at(int64_t offset) const {
    return static_cast<Stored*>(data) + offset;
  }
};

}  // namespace fastanchors
