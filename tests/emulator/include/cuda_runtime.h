// The part of CUDA that csrc/cuda may use, for a host compiler. What is missing here fails to
// compile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "core/backend.h"

#define __host__
#define __device__
#define __forceinline__ inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

struct dim3 {
  unsigned x;
  constexpr dim3(unsigned x = 1) : x(x) {}
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidResourceHandle,
  cudaErrorNoKernelImageForDevice
};
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
enum cudaLaunchAttributeID { cudaLaunchAttributeCooperative };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
using cudaStream_t = struct Stream*;

struct cudaLaunchAttribute {
  enum cudaLaunchAttributeID id;
  struct {
    int cooperative;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

cudaError_t cudaGetDevice(int* device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int device);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status);
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t);

namespace emulator {

// Where a barrier or warp operation stands in the source.
struct Place {
  const char* file;
  int line;

  Place(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}
};

cudaError_t launch(const cudaLaunchConfig_t& config, fastanchors::FunctionRef<void()> thread);
void meet_grid(Place place);
// Returns how many threads' `vote` was true.
int meet_block(bool vote, Place place);
// Returns every lane's `value`.
const uint32_t* meet_warp(unsigned mask, uint32_t value, Place place);
// May let another block run.
void after_atomic();

inline uint32_t shuffle(unsigned mask, uint32_t value, int from, Place place) {
  const uint32_t* values = meet_warp(mask, value, place);
  return from < 0 ? value : values[from % 32];
}

// One thread runs at a time, so every update is atomic.
template <class T, class Update>
T update(T* address, Update next) {
  static_assert(std::is_same_v<T, unsigned> || std::is_same_v<T, unsigned long long> ||
                std::is_same_v<T, long long>);
  const T old = *address;
  *address = next(old);
  after_atomic();
  return old;
}

}  // namespace emulator

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  static_assert(sizeof(std::tuple<Parameters...>) <= 4096, "a kernel's arguments are too large");
  const std::tuple<Parameters...> copies(arguments...);
  return emulator::launch(*config, [&] { std::apply(kernel, copies); });
}

inline void __syncthreads(emulator::Place place = {}) { emulator::meet_block(false, place); }
inline int __syncthreads_count(int vote, emulator::Place place = {}) {
  return emulator::meet_block(vote, place);
}
inline int __syncthreads_or(int vote, emulator::Place place = {}) {
  return __syncthreads_count(vote, place) > 0;
}
inline void __syncwarp(emulator::Place place = {}) { emulator::meet_warp(~0u, 0, place); }
inline void __threadfence() {}

inline unsigned __ballot_sync(unsigned mask, int vote, emulator::Place place = {}) {
  const uint32_t* votes = emulator::meet_warp(mask, vote != 0, place);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}
inline int __any_sync(unsigned mask, int vote, emulator::Place place = {}) {
  return __ballot_sync(mask, vote, place) != 0;
}
inline unsigned __shfl_sync(unsigned mask, unsigned value, int lane, emulator::Place place = {}) {
  return emulator::shuffle(mask, value, lane, place);
}
inline unsigned __shfl_up_sync(unsigned mask, unsigned value, int by, emulator::Place place = {}) {
  return emulator::shuffle(mask, value, int(threadIdx.x % 32) - by, place);
}
inline unsigned __shfl_xor_sync(unsigned mask, unsigned value, int bits,
                                emulator::Place place = {}) {
  return emulator::shuffle(mask, value, int(threadIdx.x % 32) ^ bits, place);
}

inline int __clz(unsigned bits) { return bits == 0 ? 32 : __builtin_clz(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
T atomicAdd(T* address, T value) {
  return emulator::update(address, [&](T old) { return old + value; });
}
template <class T>
T atomicMin(T* address, T value) {
  return emulator::update(address, [&](T old) { return old < value ? old : value; });
}
template <class T>
T atomicMax(T* address, T value) {
  return emulator::update(address, [&](T old) { return old > value ? old : value; });
}
inline unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value) {
  return emulator::update(address, [&](unsigned old) { return old == expected ? value : old; });
}
inline unsigned atomicAnd(unsigned* address, unsigned bits) {
  return emulator::update(address, [&](unsigned old) { return old & bits; });
}
inline unsigned atomicOr(unsigned* address, unsigned bits) {
  return emulator::update(address, [&](unsigned old) { return old | bits; });
}
