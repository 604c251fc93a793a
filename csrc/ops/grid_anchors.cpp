#include "core/grid_anchors.h"

#include "ops/coding.h"
#include "ops/grid.h"

namespace fastanchors {
namespace {

struct Arguments {
  Reader& in;
  FA_SIZE(Ints, feature_sizes);
  FA_ARGUMENT(Floats, cells);
  FA_ARGUMENT(Ints, anchors_per_cell);
  FA_ARGUMENT(Floats, strides);
  FA_ARGUMENT(Floats, offsets);
  FA_ARGUMENT(std::string, form);
  FA_ARGUMENT(bool, clip, "False");
  FA_ARGUMENT(int64_t, frames, "1");
  FA_ARGUMENT(bool, anchor_major, "False");
  FA_ARGUMENT(Maybe<ScalarType>, dtype, "None");
  FA_ARGUMENT(Maybe<Device>, device, "None");
};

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

Tensor grid_anchors(const Arguments& given) {
  // An AOTInductor package of torch 2.10 passes float64 as the dtype that follows it.
  Call call(given.device,
            given.dtype == ScalarType::ComplexHalf ? ScalarType::Double : given.dtype);
  const GridArguments arguments{given.feature_sizes, given.cells,   given.anchors_per_cell,
                                given.strides,       given.offsets, parse_form(given.form, "form"),
                                given.clip,          given.frames};
  std::vector<GridLevel> levels = arguments.levels();
  if (given.anchor_major) levels = split_by_slot(levels);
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

}  // namespace

FA_REGISTER_PACKED_TWINS("grid_anchors", "Tensor", grid_anchors)

}  // namespace fastanchors
