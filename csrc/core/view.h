// How kernels see their inputs: a pointer, a dtype and strides. Outputs are plain dense arrays.
#pragma once

#include "core/lanes.h"

namespace fastanchors {

enum class DType : int32_t {
  Float32,
  Float64,
  Float16,
  BFloat16,
  Int64,
  Int32,
  Int16,
  Int8,
  UInt8
};

// For floating dtypes.
FA_INLINE int64_t element_bytes(DType dtype) {
  return dtype == DType::Float64 ? 8 : dtype == DType::Float32 ? 4 : 2;
}

FA_INLINE float widen_bfloat16(uint16_t bits) { return bit_cast<float>(uint32_t(bits) << 16); }

FA_INLINE float widen_float16(uint16_t bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  const uint32_t sign = uint32_t(bits & 0x8000) << 16, magnitude = bits & 0x7fff;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000u : 0x38000000u);
  const uint32_t denormal = bit_cast<uint32_t>(float(magnitude) * 0x1p-24f);
  return bit_cast<float>(sign | (magnitude < 0x400 ? denormal : normal));
#endif
}

struct Buffer {
  const void* data;  // null for an absent input, and possibly for an empty one
  DType dtype;

  template <class Stored>
  FA_INLINE const Stored* as() const {
    return static_cast<const Stored*>(data);
  }

  FA_INLINE bool is_floating() const { return dtype < DType::Int64; }

  // For floating dtypes.
  template <class Real>
  FA_INLINE Real real(int64_t offset) const {
    if (dtype == DType::Float32) return as<float>()[offset];
    if (dtype == DType::Float16) return widen_float16(as<uint16_t>()[offset]);
    if (dtype == DType::BFloat16) return widen_bfloat16(as<uint16_t>()[offset]);
    return Real(as<double>()[offset]);
  }

  // For integer dtypes.
  FA_INLINE int64_t integer(int64_t offset) const {
    if (dtype == DType::Int64) return as<int64_t>()[offset];
    if (dtype == DType::Int32) return as<int32_t>()[offset];
    if (dtype == DType::Int16) return as<int16_t>()[offset];
    return dtype == DType::Int8 ? as<int8_t>()[offset] : as<uint8_t>()[offset];
  }

  // For any dtype: a number that is equal for equal values. Some detectors keep labels as floats.
  FA_INLINE int64_t id(int64_t offset) const {
    return is_floating() ? bit_cast<int64_t>(real<double>(offset) + 0.0) : integer(offset);
  }
};

// [image, row, column]. Strides count elements; a broadcast or missing axis has stride 0.
struct RowView : Buffer {
  int64_t image_stride, row_stride, column_stride;

  FA_INLINE int64_t offset(int64_t image, int64_t row, int64_t column = 0) const {
    return image * image_stride + row * row_stride + column * column_stride;
  }
};

// An anchor's place in its level.
struct Site {
  int32_t y, x, slot;  // slot: which of the cell's anchors
};

// One level of a head's output: [image, y, x, slot, channel], in any memory layout.
struct MapView : Buffer {
  int64_t image_stride, y_stride, x_stride, slot_stride, channel_stride;

  FA_INLINE int64_t offset(int64_t image, Site site, int64_t channel = 0) const {
    return image * image_stride + site.y * y_stride + site.x * x_stride + site.slot * slot_stride +
           channel * channel_stride;
  }
};

// A few numbers in host memory. A CUDA launcher carries them over as kernel arguments and points
// `data` at the copy.
struct Table {
  const double* data;
  int64_t size;
};

template <class Real>
struct ImageSize {
  Real height, width;
  Real scale;  // multiplies the engine's minimum box size
};

// Each image's size, from a tensor or a table. With neither, `given` is false.
struct ImageSizes {
  bool given;
  RowView tensor;  // [image, 0, column] of any dtype, used when `table` is empty
  bool has_scale;  // whether a row has a third column
  Table table;     // one row for all images, or one each

  template <class Real>
  FA_INLINE ImageSize<Real> of(int64_t image) const {
    if (!given) return {0, 0, 1};
    if (table.size > 0) {
      const double* row = table.data + (table.size > 3 ? (2 + has_scale) * image : 0);
      return {Real(row[0]), Real(row[1]), has_scale ? Real(row[2]) : Real(1)};
    }
    const auto column = [&](int index) {
      const int64_t at = tensor.offset(image, 0, index);
      return tensor.is_floating() ? tensor.real<Real>(at) : Real(tensor.integer(at));
    };
    return {column(0), column(1), has_scale ? column(2) : Real(1)};
  }
};

}  // namespace fastanchors
