// Seeded inputs for one call of a kernel, and a digest of its outputs. The compiler chooses the
// order of a call's arguments, so no call in this folder has two that draw numbers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <vector>

#include "core/backend.h"
#include "core/grid.h"

namespace fastanchors {

#if defined(__aarch64__)
using Half = __fp16;
#else
using Half = _Float16;
#endif

template <class Real>
class Trial : public Runtime {
 public:
  explicit Trial(uint32_t seed) : engine_(seed), spoiled_(seed % 3 == 0) {}

  ~Trial() {
    for (void* block : blocks_) std::free(block);
  }

  int32_t below(int32_t count) { return int32_t(engine_() % count); }
  double between(double low, double high) { return low + (high - low) * engine_() * 0x1p-32; }

  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[below(int32_t(options.size()))];
  }

  // Dense rows or dense columns of value(row, column), in any dtype that the precision allows.
  template <class Value>
  RowView rows(int64_t images, int64_t count, int64_t columns, Value value) {
    const DType dtype = pick({DType::Float32, DType::Float16, DType::BFloat16,
                              sizeof(Real) == 8 ? DType::Float64 : DType::Float32});
    void* data = workspace(images * count * columns * sizeof(double));
    const bool planar = below(2);
    const RowView view{{data, dtype}, count * columns, planar ? 1 : columns, planar ? count : 1};
    for (int64_t i = 0; i < images * count * columns; ++i) {
      const int64_t row = i / columns % count, column = i % columns;
      double number = value(row, column);
      if (spoiled_ && below(200) == 0)
        number = pick<double>({NAN, INFINITY, -INFINITY, -0.0, 1e-40});
      store(data, dtype, view.offset(i / columns / count, row, column), number);
    }
    return view;
  }

  RowView uniform(int64_t images, int64_t count, int64_t columns, double low, double high) {
    return rows(images, count, columns, [&](int64_t, int64_t) { return between(low, high); });
  }

  // Corners in clusters of eight, so that many overlap.
  RowView boxes(int64_t images, int64_t count, int64_t frames) {
    double center[2], side[2];
    return rows(images, count, 4 * frames, [&](int64_t row, int64_t column) {
      const int axis = column % 2;
      if (row % 8 == 0 && column < 2) {
        center[axis] = between(0, 200 + 20 * std::sqrt(count));
        side[axis] = 4 << below(5);
      }
      return center[axis] + (column % 4 < 2 ? -1 : 1) * side[axis] * between(0.7, 1.3);
    });
  }

  // A head's level: channels last, or NCHW.
  MapView map(int64_t images, LevelShape shape, int64_t channels, double low, double high) {
    const RowView cells =
        uniform(images, shape.height * shape.width, shape.slots * channels, low, high);
    const int64_t x = cells.row_stride, channel = cells.column_stride;
    return {cells, cells.image_stride, shape.width * x, x, channels * channel, channel};
  }

  Table table(int64_t size, double low, double high) {
    double* data = static_cast<double*>(workspace(size * sizeof(double)));
    std::generate_n(data, size, [&] { return between(low, high); });
    return {data, size};
  }

  template <class T>
  T* output(int64_t size) {
    T* data = static_cast<T*>(workspace(size * sizeof(T)));
    if constexpr (std::is_same_v<T, Real>) {
      reals_.push_back({data, size});
    } else if constexpr (std::is_same_v<T, bool>) {
      flags_.push_back({data, size});
    } else {
      integers_.push_back({data, size});
    }
    return data;
  }

  // FNV-1a over the outputs' bits. Processors choose a NaN's sign and payload, so those are left
  // out.
  uint64_t digest() const {
    uint64_t hash = 0xcbf29ce484222325;
    const auto add = [&](uint64_t word) {
      for (int byte = 0; byte < 8; ++byte)
        hash = (hash ^ uint8_t(word >> 8 * byte)) * 0x100000001b3;
    };
    for (const auto& [data, size] : integers_) std::for_each_n(data, size, add);
    for (const auto& [data, size] : flags_) std::for_each_n(data, size, add);
    for (const auto& [data, size] : reals_) {
      std::for_each_n(data, size, [&](Real x) { add(x == x ? bit_cast<BitsOf<Real>>(x) : 1); });
    }
    return hash;
  }

  void* workspace(size_t bytes) override {
    return blocks_.emplace_back(std::aligned_alloc(64, (bytes | 63) + 1));
  }
  void* stream() override { return nullptr; }
  int num_threads() override { return 1; }
  void parallel_for(int64_t count, int64_t, FunctionRef<void(int64_t, int64_t)> body) override {
    body(0, count);
  }

 private:
  static void store(void* data, DType dtype, int64_t at, double value) {
    if (dtype == DType::Float64) static_cast<double*>(data)[at] = value;
    if (dtype == DType::Float32) static_cast<float*>(data)[at] = float(value);
    if (dtype == DType::Float16) static_cast<Half*>(data)[at] = Half(float(value));
    if (dtype == DType::BFloat16) {
      static_cast<uint16_t*>(data)[at] = bit_cast<uint32_t>(float(value)) >> 16;
    }
  }

  std::mt19937 engine_;
  bool spoiled_;
  std::vector<void*> blocks_;
  std::vector<std::pair<Real*, int64_t>> reals_;
  std::vector<std::pair<int64_t*, int64_t>> integers_;
  std::vector<std::pair<bool*, int64_t>> flags_;
};

}  // namespace fastanchors
