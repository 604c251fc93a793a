#include "cuda/boxes.cuh"
#include "cuda/elementwise.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {
namespace {

// An item is one frame of one anchor.
template <class Real>
struct PlaceAnchor {
  GridAnchorsParams<Real> params;

  FA_DEVICE void operator()(int64_t item) const {
    const Grid& grid = params.grid;
    const int64_t anchor = grid.frames == 1 ? item : item / grid.frames;
    const GridLevel& level = grid.levels[level_of(grid.levels, grid.num_levels, anchor)];
    const Site site = level.shape.site(anchor);
    const int frame = int(item - anchor * grid.frames), columns = form_columns(grid.form);
    const auto value = [&](int column) { return grid.value<Real>(level, site, frame, column); };
    if (columns == 4)
      return store_box<Real>(params.out, item, {value(0), value(1), value(2), value(3)});
    for (int column = 0; column < columns; ++column)
      params.out[item * columns + column] = value(column);
  }
};

}  // namespace

template <class Real>
void grid_anchors(const GridAnchorsParams<Real>& params, Runtime& runtime) {
  int64_t anchors = 0;
  for (int l = 0; l < params.grid.num_levels; ++l) anchors += params.grid.levels[l].shape.size();
  PlaceAnchor<Real> op{params};
  run_elementwise(op, anchors * params.grid.frames, &op.params.grid.cells, runtime);
}

template void grid_anchors(const GridAnchorsParams<float>&, Runtime&);
template void grid_anchors(const GridAnchorsParams<double>&, Runtime&);

}  // namespace fastanchors::cuda
