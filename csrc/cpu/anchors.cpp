// Even columns repeat from row to row, and odd ones from cell to cell. So a level needs only a row
// and a column of arithmetic, and the rest is a blend of the two.
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"

namespace fastanchors::FA_ISA {
namespace {

// Writes a cell's even or odd columns.
template <class Real>
FA_INLINE void fill_axis(const Grid& grid, const GridLevel& level, int y, int x, int axis,
                         Real* out) {
  const int columns = form_columns(grid.form);
  for (int slot = 0; slot < level.shape.slots; ++slot) {
    for (int frame = 0; frame < grid.frames; ++frame, out += columns) {
      for (int column = axis; column < columns; column += 2) {
        out[column] = grid.value<Real>(level, {y, x, slot}, frame, column);
      }
    }
  }
}

template <class Real>
void fill_rows(const Grid& grid, const GridLevel level, Range rows, Scratch<Real>& spare,
               Real* out) {
  constexpr int lanes = kLanes<Real>;
  const int64_t width = int64_t(grid.frames) * form_columns(grid.form);
  const int64_t cell = level.shape.slots * width, length = level.shape.width * cell;
  Real* first_row = out + level.shape.first * width + rows.begin * length;
  for (int x = 0; x < level.shape.width; ++x) fill_axis(grid, level, 0, x, 0, first_row + x * cell);

  // One cell's odd columns, continued so that a vector can start at any of them.
  Real* pattern = spare.reserve(cell + lanes);
  const auto odd = gather<Real>([](int i) { return Real(i & 1); }) > Real(0);
  const int64_t advance = lanes % cell;
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    fill_axis(grid, level, int(y), 0, 1, pattern);
    for (int i = 1; i < lanes; i += 2) pattern[cell + i] = pattern[i];
    Real* row = first_row + (y - rows.begin) * length;
    int64_t at = 0, phase = 0;
    for (; at + lanes <= length; at += lanes) {
      store(row + at, Vec<Real>(odd ? load(pattern + phase) : load(first_row + at)));
      phase += advance;
      phase -= phase >= cell ? cell : 0;
    }
    for (; at < length; at += 2, phase += 2) {
      row[at] = first_row[at];
      row[at + 1] = pattern[phase + 1];
    }
  }
}

}  // namespace

template <class Real>
void grid_anchors(const GridAnchorsParams<Real>& params, Runtime& runtime) {
  const Grid& grid = params.grid;
  const LevelShape& last = grid.levels[grid.num_levels - 1].shape;
  const int64_t parts = threads_for(runtime, 0.4 * double(last.first + last.size()) * grid.frames);
  run_tasks(runtime, parts, parts, [&](int64_t part) {
    Scratch<Real> spare;
    for (int i = 0; i < grid.num_levels; ++i) {
      const GridLevel& level = grid.levels[i];
      const Range rows = Range::share(level.shape.height, part, parts);
      if (rows.size() > 0 && level.shape.width > 0) fill_rows(grid, level, rows, spare, params.out);
    }
  });
}

FA_INSTANTIATE(grid_anchors);

}  // namespace fastanchors::FA_ISA
