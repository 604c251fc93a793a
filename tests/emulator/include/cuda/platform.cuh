// Stands in for csrc/cuda/platform.cuh.
#pragma once

#include <cuda_runtime.h>

namespace emulator {

// The running block's memory for `name`, made on first use and full of garbage.
void* shared_memory(const void* name, size_t bytes);
void track_buffer(void* start, size_t bytes);
void note_path(const char* name);

}  // namespace emulator

namespace fastanchors::cuda {

template <class Storage>
Storage& block_shared() {
  static_assert(std::is_trivially_default_constructible_v<Storage>);
  static char name;
  return *static_cast<Storage*>(emulator::shared_memory(&name, sizeof(Storage)));
}

inline unsigned thread_id() { return threadIdx.x; }
inline unsigned block_id() { return blockIdx.x; }
inline unsigned num_blocks() { return gridDim.x; }

constexpr size_t kGuardBytes = 1024;
inline void announce_buffer(void* start, size_t bytes) { emulator::track_buffer(start, bytes); }
inline void announce_path(const char* name) { emulator::note_path(name); }

}  // namespace fastanchors::cuda
