// The two places where the emulator of tests/emulator needs to look inside. It replaces this
// header.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#if CUDART_VERSION < 12010
#error "fastanchors needs CUDA 12.1 or later: its kernels take more than 4 KB of arguments"
#endif

namespace fastanchors::cuda {

// The block's one, uninitialised, instance of `Storage` in shared memory.
template <class Storage>
__device__ __forceinline__ Storage& block_shared() {
  __shared__ Storage storage;
  return storage;
}

// The gap between the buffers of a workspace, and a notice of where each one lies.
constexpr size_t kGuardBytes = 0;
inline void announce_buffer(void*, size_t) {}

}  // namespace fastanchors::cuda
