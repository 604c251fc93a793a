// Stands in for CUB's. As there, the storage is still in use on return: reusing it takes a barrier.
#pragma once

#include <cuda_runtime.h>

#include <cassert>
#include <numeric>

namespace cub {

enum BlockScanAlgorithm { BLOCK_SCAN_WARP_SCANS };

template <class T, int Threads, BlockScanAlgorithm>
class BlockScan {
 public:
  struct TempStorage {
    T values[Threads];
  };

  explicit BlockScan(TempStorage& storage) : values_(storage.values) {}

  void ExclusiveSum(T value, T& before, T& total) {
    assert(blockDim.x == Threads);
    values_[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x == 0) std::partial_sum(values_, values_ + Threads, values_);
    __syncthreads();
    before = values_[threadIdx.x] - value;
    total = values_[Threads - 1];
  }

 private:
  T* values_;
};

}  // namespace cub
