// Even columns repeat from row to row, and odd ones from cell to cell. So a level needs only a row
// and a column of arithmetic, and the rest is a blend of the two.
#include "core/grid_anchors.h"

#include "cpu/common/parallel.h"
#include "cpu/common/scratch.h"
#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {
namespace {

// Rows of a level whose odd columns are computed at once.
constexpr int64_t kBand = 64;

// Writes the even columns of a range of cells in a row, or the odd ones of those in a column.
template <int axis, class Real>
FA_INLINE void fill_axis(const Grid& grid, const GridLevel& level, Range cells, int64_t pitch,
                         Real* __restrict out) {
  const int columns = form_columns(grid.form);
  for (int slot = 0; slot < level.shape.slots; ++slot) {
    for (int frame = 0; frame < grid.frames; ++frame, out += columns) {
      for (int column = axis; column < columns; column += 2) {
        Real* to = out + column;
        for (int i = int(cells.begin); i < cells.end; ++i, to += pitch) {
          *to = grid.value<Real>(level, {axis ? i : 0, axis ? 0 : i, slot}, frame, column);
        }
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
  Real* const first_row = out + level.shape.first * width + rows.begin * length;
  fill_axis<0>(grid, level, {0, level.shape.width}, cell, first_row);

  // For each row, one cell's odd columns, continued so that a vector can start at any of them.
  const int64_t pitch = cell + lanes, advance = lanes % cell;
  Real* const patterns = spare.reserve(std::min(kBand, rows.size()) * pitch);
  const auto odd = gather<Real>([](int i) { return Real(i & 1); }) > Real(0);
  const int64_t last = length - lanes, last_phase = last % cell;
  Real* row = first_row;
  for (int64_t top = rows.begin; top < rows.end; top += kBand) {
    const Range band{top, std::min(top + kBand, rows.end)};
    Real* const end = patterns + band.size() * pitch;
    fill_axis<1>(grid, level, band, pitch, patterns);
    for (int i = 1; i < lanes; i += 2) {
      for (Real* pattern = patterns; pattern < end; pattern += pitch)
        pattern[cell + i] = pattern[i];
    }
    for (const Real* pattern = patterns; pattern < end; pattern += pitch, row += length) {
      const auto blend = [&](int64_t at, int64_t phase) {
        store(row + at, Vec<Real>(odd ? load(pattern + phase) : load(first_row + at)));
      };
      if (last < 0) {
        for (int64_t at = 0; at < length; ++at) row[at] = at % 2 ? pattern[at] : first_row[at];
        continue;
      }
      // A branch, as it is predicted, and a conditional move would make each step wait for the
      // last.
      for (int64_t at = 0, phase = 0; at < last; phase -= cell) {
        for (; at < last && phase < cell; at += lanes, phase += advance) blend(at, phase);
      }
      blend(last, last_phase);
    }
  }
}

// Rotated anchors have an odd number of columns, so no blend fits them. Each row is a copy of the
// one above, with its own y.
template <class Real>
void fill_rotated_rows(const Grid& grid, const GridLevel level, Range rows, Real* out) {
  const int64_t width = 5 * int64_t(grid.frames);
  const int64_t cell = level.shape.slots * width, length = level.shape.width * cell;
  Real* row = out + level.shape.first * width + rows.begin * length;
  fill_axis<0>(grid, level, {0, level.shape.width}, cell, row);
  for (int64_t y = rows.begin; y < rows.end; ++y, row += length) {
    if (y > rows.begin) std::copy_n(row - length, length, row);
    fill_axis<1>(grid, level, {y, y + 1}, cell, row);
    for (int64_t at = 0; at < cell; at += 5) {
      const Real center = row[at + 1], height = row[at + 3];
      for (int64_t to = at + cell; to < length; to += cell) row[to + 1] = center;
      for (int64_t to = at + cell; y == rows.begin && to < length; to += cell) row[to + 3] = height;
    }
  }
}

}  // namespace

template <class Real>
void grid_anchors(const GridAnchorsParams<Real>& params, Runtime& runtime) {
  const Grid& grid = params.grid;
  const LevelShape& last = grid.levels[grid.num_levels - 1].shape;
  const int64_t tasks = threads_for(runtime, 0.4 * double(last.first + last.size()) * grid.frames);
  run_tasks(runtime, tasks, tasks, [&](int64_t task) {
    Scratch<Real> spare;
    for (int i = 0; i < grid.num_levels; ++i) {
      const GridLevel& level = grid.levels[i];
      const Range rows = Range::share(level.shape.height, task, tasks);
      if (rows.size() == 0 || level.shape.width == 0) continue;
      if (grid.form == AnchorForm::Rotated) {
        fill_rotated_rows(grid, level, rows, params.out);
      } else {
        fill_rows(grid, level, rows, spare, params.out);
      }
    }
  });
}

FA_INSTANTIATE(grid_anchors);

}  // namespace fastanchors::FA_ISA
