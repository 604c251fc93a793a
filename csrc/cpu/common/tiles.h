#pragma once

#include "cpu/common/parallel.h"
#include "cpu/common/read.h"

namespace fastanchors::FA_ISA {

// Some consecutive rows of one image.
struct Tile {
  int64_t image, first, rows;
};

// Covers [images, rows] with tiles that fit the first-level cache, on as many threads as the work
// is worth. `make_visitor()` is called once a thread, so that a visitor can own scratch memory.
template <class MakeVisitor>
void for_each_tile(Runtime& runtime, int64_t images, int64_t rows, int64_t columns,
                   double nanoseconds_per_value, MakeVisitor make_visitor) {
  if (images == 0 || rows == 0 || columns == 0) return;
  const int64_t height = std::max<int64_t>(2048 / columns, 1), per_image = divide_up(rows, height);
  const double values = double(images) * double(rows) * double(columns);
  const int64_t tasks = threads_for(runtime, nanoseconds_per_value * values);
  run_tasks(runtime, tasks, tasks, [&](int64_t task) {
    auto visit = make_visitor();
    const Range tiles = Range::share(images * per_image, task, tasks);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const int64_t image = tile / per_image, first = (tile - image * per_image) * height;
      visit(Tile{image, first, std::min(height, rows - first)});
    }
  });
}

}  // namespace fastanchors::FA_ISA
