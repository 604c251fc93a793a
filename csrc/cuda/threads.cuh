// How threads divide work and cooperate. Grids and blocks are one-dimensional, and every warp
// operation involves the whole warp.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "cuda/platform.cuh"

#define FA_DEVICE __device__ __forceinline__

namespace fastanchors::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

FA_DEVICE int lane_id() { return threadIdx.x % kWarp; }
FA_DEVICE int warp_id() { return threadIdx.x / kWarp; }

template <class Integer>
FA_DEVICE Integer lesser(Integer a, std::common_type_t<Integer> b) {
  return a < b ? a : b;
}

template <class Integer>
FA_DEVICE Integer greater(Integer a, std::common_type_t<Integer> b) {
  return a > b ? a : b;
}

// One thread for each item.
template <class Body>
FA_DEVICE void for_each_item(int64_t count, Body body) {
  const int64_t step = int64_t(gridDim.x) * blockDim.x;
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += step) body(i);
}

// The sum over each run of `width` lanes, a power of two, in all its lanes.
FA_DEVICE uint32_t lane_sum(uint32_t value, int width = kWarp) {
  for (int step = width / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

FA_DEVICE uint32_t inclusive_lane_sum(uint32_t value) {
  for (int step = 1; step < kWarp; step *= 2) {
    const uint32_t before = __shfl_up_sync(kAllLanes, value, step);
    if (lane_id() >= step) value += before;
  }
  return value;
}

struct BlockSum {
  uint32_t before, total;
};

// Sums over the block's threads. It ends with a barrier.
template <int Threads>
FA_DEVICE BlockSum block_sum(uint32_t value) {
  using Scan = cub::BlockScan<uint32_t, Threads, cub::BLOCK_SCAN_WARP_SCANS>;
  BlockSum sum;
  Scan(block_shared<typename Scan::TempStorage>()).ExclusiveSum(value, sum.before, sum.total);
  __syncthreads();
  return sum;
}

// Deals tasks to blocks when only the device knows how many each segment has, so that a crowded
// segment spreads over the card and an empty one costs one read. `tasks_of(segment)` must not
// change during the launch. The whole block runs `body(segment, task)`.
template <int Threads, class TasksOf, class Body>
FA_DEVICE void for_each_task(int64_t segments, TasksOf tasks_of, Body body) {
  struct Starts {
    uint32_t of[Threads];
  };
  Starts& starts = block_shared<Starts>();
  uint32_t next = blockIdx.x;
  for (int64_t first = 0; first < segments; first += Threads) {
    const int64_t mine = first + threadIdx.x;
    const BlockSum sum = block_sum<Threads>(mine < segments ? tasks_of(mine) : 0);
    starts.of[threadIdx.x] = sum.before;
    __syncthreads();
    for (; next < sum.total; next += gridDim.x) {
      int owner = 0;
      for (int step = Threads / 2; step > 0; step /= 2) {
        if (starts.of[owner + step] <= next) owner += step;
      }
      body(first + owner, next - starts.of[owner]);
    }
    next -= sum.total;
  }
}

// Last one out
//
// Each of `tasks` tasks calls this when it is finished, and it is true for the last to do so. That
// block may then read what the others wrote, with __ldcg, as its own L1 cache may be out of date.
// No block ever waits for another. `ticket` starts at 0 and is left at 0.
FA_DEVICE bool finishes_last(uint32_t* ticket, uint32_t tasks) {
  struct Verdict {
    bool last;
  };
  Verdict& verdict = block_shared<Verdict>();
  if (tasks > 1) __threadfence();
  __syncthreads();
  if (tasks == 1) return true;
  if (threadIdx.x == 0) {
    __threadfence();
    verdict.last = atomicInc(ticket, tasks - 1) == tasks - 1;
    __threadfence();
  }
  __syncthreads();
  return verdict.last;
}

}  // namespace fastanchors::cuda
