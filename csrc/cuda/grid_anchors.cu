#include "core/grid_anchors.h"
#include "cuda/boxes.cuh"
#include "cuda/elementwise.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {
namespace {

// Finding an anchor's site costs more than writing it, so a thread goes on down a strip of rows.
constexpr int kStripRows = 8;

// A level's strips, numbered as anchors are.
struct Strips {
  LevelShape shape;
};

// An item is one frame of one strip.
template <class Real>
struct PlaceAnchors {
  GridAnchorsParams<Real> params;
  Strips strips[kMaxLevels];

  FA_DEVICE void operator()(int64_t item) const {
    const Grid& grid = params.grid;
    const int64_t strip = grid.frames == 1 ? item : item / grid.frames;
    const int frame = int(item - strip * grid.frames), columns = form_columns(grid.form);
    const int number = level_of(strips, grid.num_levels, strip);
    const GridLevel& level = grid.levels[number];
    Site site = strips[number].shape.site(strip);
    site.y *= kStripRows;
    const int32_t end = site.y + lesser(level.shape.height - site.y, kStripRows);
    const int64_t step = int64_t(level.shape.width) * level.shape.slots * grid.frames;
    int64_t place = level.shape.anchor(site) * grid.frames + frame;
    const auto value = [&](int column) { return grid.value<Real>(level, site, frame, column); };

    if (columns == 4) {
      const Real first = value(0), third = value(2);
      for (; site.y < end; ++site.y, place += step) {
        store_box<Real>(params.out, place, {first, value(1), third, value(3)});
      }
      return;
    }
    for (; site.y < end; ++site.y, place += step) {
      for (int column = 0; column < columns; ++column) {
        params.out[place * columns + column] = value(column);
      }
    }
  }
};

}  // namespace

template <class Real>
void grid_anchors(const GridAnchorsParams<Real>& params, Runtime& runtime) {
  PlaceAnchors<Real> op{params, {}};
  int64_t strips = 0;
  for (int l = 0; l < params.grid.num_levels; ++l) {
    LevelShape& shape = op.strips[l].shape = params.grid.levels[l].shape;
    shape.height = int32_t(ceil_div<int64_t>(shape.height, kStripRows));
    shape.first = strips;
    strips += shape.size();
  }
  run_elementwise(op, strips * params.grid.frames, &op.params.grid.cells, runtime);
}

FA_INSTANTIATE(grid_anchors);

}  // namespace fastanchors::cuda
