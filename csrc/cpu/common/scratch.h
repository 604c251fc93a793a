#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#include "cpu/common/simd.h"

namespace fastanchors::FA_ISA {

inline int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

// Uninitialised memory for trivial elements, aligned to a cache line. A vector may be stored at any
// of its elements, as there is always one line to spare.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(int64_t capacity) { reserve(capacity); }

  // Makes room for `capacity` elements, of which the first `keep` stay as they are.
  T* reserve(int64_t capacity, int64_t keep = 0) {
    if (capacity > capacity_) grow(capacity, keep);
    return data_;
  }

  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  // Aligning by hand keeps to malloc's fast path, which the aligned allocators leave.
  __attribute__((noinline)) void grow(int64_t capacity, int64_t keep) {
    constexpr uintptr_t line = 64;
    void* memory = std::malloc(size_t(capacity) * sizeof(T) + 2 * line);
    if (memory == nullptr) throw std::bad_alloc();
    T* data = reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(memory) + line - 1) & ~(line - 1));
    if (keep > 0) memcpy(data, data_, size_t(keep) * sizeof(T));
    memory_.reset(memory);
    data_ = data;
    capacity_ = capacity;
  }

  std::unique_ptr<void, Free> memory_;
  T* data_ = nullptr;
  int64_t capacity_ = 0;
};

}  // namespace fastanchors::FA_ISA
