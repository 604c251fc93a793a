#include "ops/anchors.h"

#include <algorithm>

#include "ops/coding.h"

namespace fastanchors {
namespace {

// Anchor-major order is cell-major order with a level for each of a cell's anchors.
std::vector<GridLevel> split_by_slot(const std::vector<GridLevel>& levels) {
  std::vector<GridLevel> parts;
  for (const GridLevel& level : levels) {
    GridLevel part = level;
    part.shape.slots = 1;
    for (int slot = 0; slot < level.shape.slots; ++slot) {
      parts.push_back(part);
      part.shape.first += part.shape.size();
      ++part.first_cell;
    }
  }
  return parts;
}

Tensor grid_anchors(const Ints& feature_sizes, const Floats& cells, const Ints& anchors_per_cell,
                    const Floats& strides, const Floats& offsets, const std::string& form,
                    bool clip, int64_t frames, bool anchor_major, std::optional<ScalarType> dtype,
                    std::optional<Device> device) {
  Call call(device, dtype);
  return make_anchors(call,
                      {feature_sizes, cells, anchors_per_cell, strides, offsets,
                       parse_form(form, "form"), clip, frames},
                      anchor_major);
}

}  // namespace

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

Tensor make_anchors(Call& call, const GridArguments& arguments, bool anchor_major) {
  std::vector<GridLevel> levels = arguments.levels();
  if (anchor_major) levels = split_by_slot(levels);
  const int64_t total = levels.empty() ? 0 : levels.back().shape.first + levels.back().shape.size();
  const int64_t width = arguments.frames * form_columns(arguments.form);

  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    Real* out;
    Tensor result = call.output(out, {total, width});
    for (size_t next = 0; next < levels.size() && !call.is_meta(); next += kMaxLevels) {
      const int64_t first = levels[next].shape.first;
      GridAnchorsParams<Real> params{
          arguments.grid(&levels[next], std::min<size_t>(kMaxLevels, levels.size() - next)),
          out + first * width};
      for (int i = 0; i < params.grid.num_levels; ++i) params.grid.levels[i].shape.first -= first;
      kernels.grid_anchors(params, call);
    }
    return result;
  });
}

FA_REGISTER_OP("grid_anchors",
               "(SymInt[] feature_sizes, float[] cells, int[] anchors_per_cell, float[] strides, "
               "float[] offsets, str form, bool clip=False, int frames=1, bool anchor_major=False, "
               "ScalarType? dtype=None, Device? device=None) -> Tensor",
               grid_anchors)

}  // namespace fastanchors
