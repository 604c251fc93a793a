// Stands in for csrc/cuda/platform.cuh.
#pragma once

#include <cuda_runtime.h>

namespace emulator {

// The running block's memory for `slot`, made on first use and full of garbage.
void* shared_memory(void*& slot, size_t bytes);
void track_buffer(void* start, size_t bytes);

}  // namespace emulator

namespace fastanchors::cuda {

template <class Storage>
Storage& block_shared() {
  static_assert(std::is_trivially_default_constructible_v<Storage>);
  static void* slot = nullptr;
  return *static_cast<Storage*>(emulator::shared_memory(slot, sizeof(Storage)));
}

constexpr size_t kGuardBytes = 1024;
inline void announce_buffer(void* start, size_t bytes) { emulator::track_buffer(start, bytes); }

}  // namespace fastanchors::cuda
