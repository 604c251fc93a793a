// Stands in for CUB's. As there, the storage is still in use on return: reusing it takes a barrier.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cassert>

namespace cub {

template <class Key, int Threads, int Items>
class BlockMergeSort {
 public:
  struct TempStorage {
    Key keys[Threads * Items + 1];
  };

  explicit BlockMergeSort(TempStorage& storage) : all_(storage.keys) {}

  // Thread t ends with ranks t * Items and up.
  template <class Less>
  void Sort(Key (&keys)[Items], Less less) {
    assert(blockDim.x == Threads);
    std::copy_n(keys, Items, all_ + threadIdx.x * Items);
    __syncthreads();
    if (threadIdx.x == 0) std::sort(all_, all_ + Threads * Items, less);
    __syncthreads();
    std::copy_n(all_ + threadIdx.x * Items, Items, keys);
  }

 private:
  Key* all_;
};

}  // namespace cub
