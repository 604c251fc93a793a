// The places where the emulator of tests/emulator needs to look inside. It replaces this
// header.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#if CUDART_VERSION < 12010
#error "fastanchors needs CUDA 12.1 or later"
#endif

namespace fastanchors::cuda {

// The block's one, uninitialised, instance of `Storage` in shared memory.
template <class Storage>
__device__ __forceinline__ Storage& block_shared() {
  __shared__ Storage storage;
  return storage;
}

// threadIdx.x, blockIdx.x and gridDim.x, read anew each time. Otherwise all that follows from them
// is hoisted out of a phased kernel's loops, and holds so many registers that others spill.
#define FA_SPECIAL_REGISTER(function, name, limit)         \
  __device__ __forceinline__ unsigned function() {         \
    unsigned value;                                        \
    asm volatile("mov.u32 %0, %%" name ";" : "=r"(value)); \
    __builtin_assume(value < limit);                       \
    return value;                                          \
  }
FA_SPECIAL_REGISTER(thread_id, "tid.x", 1024)
FA_SPECIAL_REGISTER(block_id, "ctaid.x", 1u << 24)
FA_SPECIAL_REGISTER(num_blocks, "nctaid.x", 1u << 24)

// The gap between the buffers of a workspace, and a notice of where each one lies.
constexpr size_t kGuardBytes = 0;
inline void announce_buffer(void*, size_t) {}

// A notice that a kernel takes a path which only some sizes or data reach, for tests to check.
__device__ __forceinline__ void announce_path(const char*) {}

}  // namespace fastanchors::cuda
