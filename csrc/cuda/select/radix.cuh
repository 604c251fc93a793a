// Radix select
//
// The k-th key lies in a range. A step counts the range's keys in equal bins and moves to the bin
// that holds the k-th. It also notes the best and worst value met, which skips every digit that the
// keys share: when all scores are equal, the second step already counts by index.
#pragma once

#include "core/key.h"
#include "cuda/phases.cuh"

namespace fastanchors::cuda {

// The extremes of some keys' values. Both only grow, from 0, so atomicMax merges them.
template <class Real>
struct Extremes {
  using Word = AtomicBits<Real>;
  Word inverted_best, worst;

  FA_DEVICE void include(Key<Real> key) {
    inverted_best = greater(inverted_best, ~Word(key >> 32));
    worst = greater(worst, Word(key >> 32));
  }

  // Looking first spares most of the atomic operations.
  FA_DEVICE void merge_into(Extremes& total) const {
    if (inverted_best > peek(&total.inverted_best)) atomicMax(&total.inverted_best, inverted_best);
    if (worst > peek(&total.worst)) atomicMax(&total.worst, worst);
  }

  FA_DEVICE void merge_warp_into(Extremes& total) const {
    const Extremes all{lane_max(inverted_best), lane_max(worst)};
    if (lane_id() == 0) all.merge_into(total);
  }
};

struct Bin {
  uint32_t number;
  uint32_t before, inside;  // counts of keys
};

template <class Real>
struct Range {
  Key<Real> low, high;  // both included
  uint32_t below;       // how many keys are less than `low`
  int32_t shift;        // a bin is 2^shift wide

  FA_INLINE void divide_into(uint32_t bins) {
    const Key<Real> span = high - low;
    shift = 0;
    for (int step = 4 * sizeof(span); step > 0; step /= 2) {
      if (span >> (shift + step - 1) >= bins) shift += step;
    }
  }

  FA_DEVICE bool holds(Key<Real> key) const { return key >= low && key <= high; }
  FA_DEVICE uint32_t bin_of(Key<Real> key) const { return uint32_t((key - low) >> shift); }

  FA_DEVICE void move_to(const Bin& bin) {
    const Key<Real> span = high - low, first = Key<Real>(bin.number) << shift;
    high = low + lesser(span, first | ((Key<Real>(1) << shift) - 1));
    low += lesser(span, first);
    below += bin.before;
  }

  FA_DEVICE void tighten(const Extremes<Real>& extremes, uint32_t last_index) {
    low = greater(low, Key<Real>(~extremes.inverted_best) << 32);
    high = lesser(high, Key<Real>(extremes.worst) << 32 | last_index);
  }
};

// The bin in which the count reaches `wanted`, or else the last. One warp finds it, by 32-way
// search. `bins` is a power of two.
FA_DEVICE Bin find_bin(const uint32_t* histogram, uint32_t bins, uint32_t wanted) {
  Bin bin{};
  for (uint32_t span = bins; span > 1;) {
    const uint32_t lanes = lesser(span, kWarp), width = span / lanes, lane = lane_id();
    uint32_t mine = 0;
    if (width >= 4) {
      const auto* quads = reinterpret_cast<const uint4*>(histogram + bin.number + lane * width);
#pragma unroll 8
      for (uint32_t i = 0; i < width / 4; ++i) {
        const uint4 quad = quads[(i + lane) & (width / 4 - 1)];  // spread over the banks
        mine += quad.x + quad.y + quad.z + quad.w;
      }
    } else if (lane < lanes) {
      for (uint32_t i = 0; i < width; ++i) mine += histogram[bin.number + lane * width + i];
    }
    const uint32_t through = bin.before + inclusive_lane_sum(mine);
    const int chosen = __ffs(lanes_with(through >= wanted || lane == lanes - 1)) - 1;
    bin.number += chosen * width;
    bin.inside = from_lane(mine, chosen);
    bin.before = from_lane(through, chosen) - bin.inside;
    span = width;
  }
  return bin;
}

// Calls `visit(key, exists)` from all threads of the block, with several loads in flight.
template <class AnyKey, class Visit>
FA_DEVICE void for_each_key(const AnyKey* keys, uint32_t count, Visit visit) {
  constexpr uint32_t kLoads = 32 / sizeof(AnyKey);
  for (uint32_t first = warp_id() * kWarp; first < count; first += kLoads * kPhasedThreads) {
    AnyKey loaded[kLoads];
#pragma unroll
    for (uint32_t i = 0; i < kLoads; ++i) {
      loaded[i] = keys[lesser(first + i * kPhasedThreads + lane_id(), count - 1)];
    }
#pragma unroll
    for (uint32_t i = 0; i < kLoads; ++i) {
      visit(loaded[i], first + i * kPhasedThreads + lane_id() < count);
    }
  }
}

// Copies the best `k` of more than k keys to `out`, in no order. `range` holds the k-th. One block
// does it.
template <class Real>
FA_DEVICE void copy_best(const Key<Real>* keys, uint32_t count, uint32_t k, Range<Real> range,
                         uint32_t last_index, Key<Real>* out) {
  constexpr uint32_t kFew = 128;
  constexpr uint32_t kBins = 1024;
  struct Storage {
    alignas(16) uint32_t histogram[kBins];
    Extremes<Real> extremes;
    Bin bin;
    Key<Real> few[kFew];
    uint32_t copied, undecided;
  };
  Storage& shared = phase_shared<Storage>();

  if (thread_id() == 0) shared.copied = shared.undecided = 0;
  for (uint32_t inside = ~0u; inside > kFew;) {
    range.divide_into(kBins);
    for (uint32_t i = thread_id(); i < kBins; i += kPhasedThreads) shared.histogram[i] = 0;
    if (thread_id() == 0) shared.extremes = {};
    __syncthreads();
    Extremes<Real> extremes{};
    for_each_key(keys, count, [&](Key<Real> key, bool exists) {
      if (!exists || !range.holds(key)) return;
      atomicAdd(&shared.histogram[range.bin_of(key)], 1u);
      extremes.include(key);
    });
    extremes.merge_warp_into(shared.extremes);
    __syncthreads();
    extremes = shared.extremes;
    if (warp_id() == 0) {
      const Bin bin = find_bin(shared.histogram, kBins, k - range.below);
      if (lane_id() == 0) shared.bin = bin;
    }
    __syncthreads();
    range.move_to(shared.bin);
    range.tighten(extremes, last_index);
    inside = shared.bin.inside;
  }

  for_each_key(keys, count, [&](Key<Real> key, bool exists) {
    if (!exists || key > range.high) return;
    if (key < range.low) {
      out[atomicAdd(&shared.copied, 1u)] = key;
    } else {
      shared.few[atomicAdd(&shared.undecided, 1u)] = key;
    }
  });
  __syncthreads();
  if (thread_id() >= shared.undecided) return;
  const Key<Real> key = shared.few[thread_id()];
  uint32_t rank = range.below;
#pragma unroll 4
  for (uint32_t i = 0; i < shared.undecided; ++i) rank += shared.few[i] < key;
  if (rank < k) out[rank] = key;
}

}  // namespace fastanchors::cuda
