// Radix select
//
// The k-th key lies in a range. A step counts the range's keys in equal bins and moves to the bin
// that holds the k-th. It also notes the best and worst value met, which skips every digit that the
// keys share: when all scores are equal, the second step already counts by index.
#pragma once

#include "core/key.h"
#include "cuda/threads.cuh"

namespace fastanchors::cuda {

// The extremes of some keys' values. Both only grow, from 0, so atomicMax merges them.
template <class Real>
struct Extremes {
  using Word = std::conditional_t<sizeof(Real) == 4, unsigned, unsigned long long>;
  Word inverted_best, worst;

  FA_DEVICE void include(Key<Real> key) {
    inverted_best = greater(inverted_best, ~Word(key >> 32));
    worst = greater(worst, Word(key >> 32));
  }

  FA_DEVICE void merge_into(Extremes& total) const {
    if (inverted_best != 0) atomicMax(&total.inverted_best, inverted_best);
    if (worst != 0) atomicMax(&total.worst, worst);
  }

  FA_DEVICE Extremes load_global() const { return {__ldcg(&inverted_best), __ldcg(&worst)}; }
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
// search. `bins` is a power of two, and `load` reads a word or four of `histogram`.
template <class Load>
FA_DEVICE Bin find_bin(const uint32_t* histogram, uint32_t bins, uint32_t wanted, Load load) {
  Bin bin{};
  for (uint32_t span = bins; span > 1;) {
    const uint32_t lanes = lesser(span, kWarp), width = span / lanes, lane = lane_id();
    uint32_t mine = 0;
    if (width >= 4) {
      const auto* quads = reinterpret_cast<const uint4*>(histogram + bin.number + lane * width);
#pragma unroll 8
      for (uint32_t i = 0; i < width / 4; ++i) {
        const uint4 quad = load(quads + ((i + lane) & (width / 4 - 1)));  // spread over the banks
        mine += quad.x + quad.y + quad.z + quad.w;
      }
    } else if (lane < lanes) {
      for (uint32_t i = 0; i < width; ++i) mine += load(histogram + bin.number + lane * width + i);
    }
    const uint32_t through = bin.before + inclusive_lane_sum(mine);
    const int chosen = __ffs(__ballot_sync(kAllLanes, through >= wanted || lane == lanes - 1)) - 1;
    bin.number += chosen * width;
    bin.inside = __shfl_sync(kAllLanes, mine, chosen);
    bin.before = __shfl_sync(kAllLanes, through, chosen) - bin.inside;
    span = width;
  }
  return bin;
}

// Moves the best `k` of more than k keys to the front, in no order, and returns a bound that
// separates them from the rest. `range` holds the k-th. One block does it, and ends with a barrier.
template <class Real>
FA_DEVICE Key<Real> keep_best(Key<Real>* keys, uint32_t count, uint32_t k, Range<Real> range,
                              uint32_t last_index) {
  constexpr uint32_t kBins = 1024;
  struct Storage {
    alignas(16) uint32_t histogram[kBins];
    Extremes<Real> extremes;
    Bin bin;
    uint32_t kept;
  };
  Storage& shared = block_shared<Storage>();

  for (bool exact = false; !exact;) {
    range.divide_into(kBins);
    for (uint32_t i = threadIdx.x; i < kBins; i += blockDim.x) shared.histogram[i] = 0;
    if (threadIdx.x == 0) {
      shared.extremes = {};
      shared.kept = 0;
    }
    __syncthreads();
    Extremes<Real> extremes{};
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
      const Key<Real> key = keys[i];
      if (!range.holds(key)) continue;
      atomicAdd(&shared.histogram[range.bin_of(key)], 1u);
      extremes.include(key);
    }
    extremes.merge_into(shared.extremes);
    __syncthreads();
    extremes = shared.extremes;
    if (warp_id() == 0) {
      const Bin bin =
          find_bin(shared.histogram, kBins, k - range.below, [](auto* at) { return *at; });
      if (lane_id() == 0) shared.bin = bin;
    }
    __syncthreads();
    range.move_to(shared.bin);
    range.tighten(extremes, last_index);
    exact = range.below + shared.bin.inside == k;
  }

  // A key only moves to a place that has been read.
  for (uint32_t first = 0; first < count; first += blockDim.x) {
    const uint32_t i = first + threadIdx.x;
    const Key<Real> key = i < count ? keys[i] : ~Key<Real>(0);
    __syncthreads();
    if (key <= range.high) keys[atomicAdd(&shared.kept, 1u)] = key;
  }
  __syncthreads();
  return range.high;
}

}  // namespace fastanchors::cuda
