#include "ops/grid.h"

#include <algorithm>

namespace fastanchors {

LevelShape level_shape(int64_t height, int64_t width, int64_t slots, int64_t first) {
  const LevelShape shape{narrow(height, "a level's height"), narrow(width, "a level's width"),
                         int32_t(in_range<int64_t>(slots, 1, INT32_MAX, "anchors per cell")),
                         first};
  const double total = double(first) + double(height) * double(width) * double(slots);
  require(total <= kMaxCandidates, "the number of anchors must be at most ", kMaxCandidates,
          ", got at least ", total);
  return shape;
}

std::vector<GridLevel> GridArguments::levels() const {
  const size_t count = anchors_per_cell.size();
  const auto check_pairs = [&](const auto& values, const char* name) {
    require(values.size() == 2 * count, name, " must hold a pair for each of ", count,
            " levels, got ", values);
  };
  check_pairs(feature_sizes, "feature_sizes");
  check_pairs(strides, "strides");
  check_pairs(offsets, "offsets");
  require(form != AnchorForm::None, "a grid's form must name its columns, got 'none'");
  in_range<int64_t>(frames, 1, kMaxRepeat, "frames");

  std::vector<GridLevel> result(count);
  int64_t anchors = 0, rows = 0;
  for (size_t i = 0; i < count; ++i) {
    GridLevel& level = result[i];
    level.shape = level_shape(narrow(feature_sizes[2 * i], "feature_sizes"),
                              narrow(feature_sizes[2 * i + 1], "feature_sizes"),
                              anchors_per_cell[i], anchors);
    level.first_cell = rows;
    for (int axis = 0; axis < 2; ++axis) {
      level.stride[axis] = positive(strides[2 * i + 1 - axis], "strides");
      level.offset[axis] = finite(offsets[2 * i + 1 - axis], "offsets");
    }
    anchors += level.shape.size();
    rows += level.shape.slots;
  }
  const int64_t width = frames * form_columns(form), size = int64_t(cells.size());
  require(size % width == 0 && size / width == rows, "cells must hold ", rows, " rows of ", width,
          " values, got ", size, " values");
  for (double value : cells) finite(value, "cells");
  return result;
}

Grid GridArguments::grid(const GridLevel* levels, size_t count) const {
  Grid result{};
  result.num_levels = int32_t(count);
  std::copy_n(levels, count, result.levels);
  result.cells = {cells.data(), int64_t(cells.size())};
  result.form = form;
  result.frames = int32_t(frames);
  result.clip = clip;
  return result;
}

}  // namespace fastanchors
