#pragma once

#include "core/grid.h"
#include "ops/call.h"

namespace fastanchors {

// A grid as the ops take it. Sizes, strides and offsets are flat (vertical, horizontal) pairs.
struct GridArguments {
  const Ints& feature_sizes;
  const Floats& cells;
  const Ints& anchors_per_cell;
  const Floats& strides;
  const Floats& offsets;
  AnchorForm form;
  bool clip;
  int64_t frames;

  // Checks the arguments. There may be more levels than one Grid holds.
  std::vector<GridLevel> levels() const;
  Grid grid(const GridLevel* levels, size_t count) const;
};

// The shape of the level that follows `first` anchors.
LevelShape level_shape(int64_t height, int64_t width, int64_t slots, int64_t first);

}  // namespace fastanchors
