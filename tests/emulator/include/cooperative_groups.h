// Stands in for CUDA's: the barrier of a whole grid.
#pragma once

#include <cuda_runtime.h>

namespace cooperative_groups {

struct grid_group {
  void sync(emulator::Place place = {}) const { emulator::meet_grid(place); }
};

inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups
