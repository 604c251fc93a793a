// How the threads of a warp or a block cooperate. Grids and blocks are one-dimensional, and every
// warp operation involves the whole warp.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/lanes.h"
#include "cuda/platform.cuh"

#define FA_DEVICE __device__ __forceinline__

namespace fastanchors::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

FA_DEVICE uint32_t lane_id() { return thread_id() % kWarp; }
FA_DEVICE uint32_t warp_id() { return thread_id() / kWarp; }
FA_DEVICE uint32_t lower_lanes() { return (1u << lane_id()) - 1; }
FA_DEVICE uint32_t lanes_with(bool vote) { return __ballot_sync(kAllLanes, vote); }
FA_DEVICE bool any_lane(bool vote) { return __any_sync(kAllLanes, vote); }

// Clears the lowest set bit, and returns its number.
FA_DEVICE uint32_t pop_bit(uint32_t& bits) {
  const uint32_t number = __ffs(bits) - 1;
  bits &= bits - 1;
  return number;
}

template <class Integer>
FA_INLINE Integer lesser(Integer a, std::common_type_t<Integer> b) {
  return a < b ? a : b;
}

template <class Integer>
FA_INLINE Integer greater(Integer a, std::common_type_t<Integer> b) {
  return a > b ? a : b;
}

// Of numbers that are not negative. Dividing 64 bits is several times slower, and seldom needed.
FA_DEVICE int64_t quotient(int64_t a, int64_t b) {
  return (a | b) >> 32 == 0 ? uint32_t(a) / uint32_t(b) : a / b;
}

// The unsigned type of an atomic operation on a Real's bits.
template <class Real>
using AtomicBits = std::conditional_t<sizeof(Real) == 4, unsigned, unsigned long long>;

// Reads what other threads may be changing with atomic operations.
template <class Word>
FA_DEVICE Word peek(const Word* address) {
  return *static_cast<const volatile Word*>(address);
}

// One thread for each item.
template <class Body>
FA_DEVICE void for_each_item(int64_t count, Body body) {
  const int64_t step = int64_t(num_blocks()) * blockDim.x;
  for (int64_t i = int64_t(block_id()) * blockDim.x + thread_id(); i < count; i += step) body(i);
}

template <class T, class Shuffle>
FA_DEVICE T shuffle_words(const T& value, Shuffle shuffle) {
  struct Words {
    uint32_t of[sizeof(T) / 4];
  } words = bit_cast<Words>(value);
#pragma unroll
  for (uint32_t& word : words.of) word = shuffle(word);
  T result;
  memcpy(static_cast<void*>(&result), &words, sizeof(T));
  return result;
}

// A key of double scores. nvcc would put its four words together on the stack.
template <class Shuffle>
FA_DEVICE unsigned __int128 shuffle_words(const unsigned __int128& value, Shuffle shuffle) {
  const unsigned __int128 high = shuffle_words(uint64_t(value >> 64), shuffle);
  return high << 64 | shuffle_words(uint64_t(value), shuffle);
}

template <class T>
FA_DEVICE T from_lane(const T& value, int lane) {
  return shuffle_words(value, [&](uint32_t word) { return __shfl_sync(kAllLanes, word, lane); });
}

// Combines the values of each run of `width` lanes, a power of two, and gives all of them the
// result.
template <class T, class Combine>
FA_DEVICE T across_lanes(T value, Combine combine, int width = kWarp) {
  for (int step = width / 2; step > 0; step /= 2) {
    value = combine(value, shuffle_words(value, [&](uint32_t word) {
                      return __shfl_xor_sync(kAllLanes, word, step);
                    }));
  }
  return value;
}

template <class T>
FA_DEVICE T lane_sum(T value) {
  return across_lanes(value, [](T a, T b) { return a + b; });
}

// No value may be NaN.
template <class T>
FA_DEVICE T lane_max(T value, int width = kWarp) {
  return across_lanes(value, [](T a, T b) { return greater(a, b); }, width);
}

FA_DEVICE uint32_t inclusive_lane_sum(uint32_t value) {
  for (uint32_t step = 1; step < kWarp; step *= 2) {
    const uint32_t before = __shfl_up_sync(kAllLanes, value, step);
    if (lane_id() >= step) value += before;
  }
  return value;
}

// Takes one place from `counter` for each of the warp's `takers`, with one atomic operation.
FA_DEVICE uint32_t take_places(uint32_t* counter, uint32_t takers) {
  uint32_t first = 0;
  if (lane_id() == 0 && takers != 0) first = atomicAdd(counter, uint32_t(__popc(takers)));
  return from_lane(first, 0) + __popc(takers & lower_lanes());
}

struct BlockSum {
  uint32_t before, total;
};

// Sums over the block's threads. It ends with a barrier. CUB's scan would hold registers throughout
// a phased kernel; see thread_id.
template <int Threads>
FA_DEVICE BlockSum block_sum(uint32_t value) {
  struct Totals {
    uint32_t of[Threads / kWarp];
  };
  Totals& totals = block_shared<Totals>();
  const uint32_t through = inclusive_lane_sum(value);
  if (lane_id() == kWarp - 1) totals.of[warp_id()] = through;
  __syncthreads();
  const uint32_t total = lane_id() < Threads / kWarp ? totals.of[lane_id()] : 0;
  __syncthreads();
  return {lane_sum(lane_id() < warp_id() ? total : 0) + through - value, lane_sum(total)};
}

}  // namespace fastanchors::cuda
