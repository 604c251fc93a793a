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

  // Calls body(write), where write(offset, value) stores one value. A loop in `body` then asks for
  // the dtype only once.
  template <class Body>
  FA_INLINE void with_writer(Body body) const {
    uint16_t* const halves = at<uint16_t>(0);
    if (dtype == DType::Float32) {
      body([out = at<float>(0)](int64_t i, auto value) { out[i] = float(value); });
    } else if (dtype == DType::Float64) {
      body([out = at<double>(0)](int64_t i, auto value) { out[i] = value; });
    } else if (dtype == DType::Float16) {
      body([=](int64_t i, auto value) { halves[i] = narrow_float16(float(value)); });
    } else {
      body([=](int64_t i, auto value) { halves[i] = narrow_bfloat16(float(value)); });
    }
  }

  template <class Real>
  FA_INLINE void write(int64_t offset, const Real* values, int64_t count) const {
    with_writer([=](auto write_one) {
      for (int64_t i = 0; i < count; ++i) write_one(offset + i, values[i]);
    });
  }

  template <class Stored>
  FA_INLINE Stored* at(int64_t offset) const {
    return static_cast<Stored*>(data) + offset;
  }
};

}  // namespace fastanchors
