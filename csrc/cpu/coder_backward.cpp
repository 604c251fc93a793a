#include "core/coder_backward.h"

#include "cpu/common/items.h"
#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {
namespace {

// Writes `count` rows from the lanes of one vector for each column.
template <class Real>
FA_INLINE void write_rows(const Vec<Real>* columns, int64_t width, int64_t count, Real* out) {
  if (width == 4 && count == kLanes<Real>) {
    return store_boxes<Real>([&](int i) { return out + 4 * i; },
                             {columns[0], columns[1], columns[2], columns[3]});
  }
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t column = 0; column < width; ++column) *out++ = columns[column][row];
  }
}

}  // namespace

template <class Real>
void decode_boxes_backward(const CoderBackwardParams<Real>& params, Runtime& runtime) {
  using V = Vec<Real>;
  const CoderParams<Real>& forward = params.forward;
  const int64_t width = 4 * forward.coding.bins, columns = form_columns(forward.coding.form);
  for_each_dense_tile(forward, runtime, width, true, [&](const DenseTile<Real>& tile) {
    const Coding<Real> coding = forward.coding;
    const ImageSize<Real> size = forward.clip.template of<Real>(tile.image);
    Scratch<Real> spare;
    const Real* grad = read_rows(params.grad, tile.image, tile.first, tile.rows,
                                 4 * forward.items_per_row(), spare);
    const Scratch<V> of_values(width);
    V of_anchors[kMaxFormColumns];
    for_each_vector<Real>(tile.items, [&](int64_t first, auto lane) {
      decode_box_backward<V>(
          coding, forward.clip.given, size,
          load_boxes<Real>([&](int i) { return grad + 4 * lane(i); }),
          Columns(tile.values, width, lane), Columns(tile.anchors, columns, lane),
          [&](int i, V value) { of_values[i] = value; },
          [&](int i, V value) { of_anchors[i] = value; });
      const int64_t item = tile.first_item + first;
      const int64_t count = std::min<int64_t>(kLanes<Real>, tile.items - first);
      write_rows(of_values.data(), width, count, params.grad_values + item * width);
      if (params.grad_anchors) {
        write_rows(of_anchors, columns, count, params.grad_anchors + item * columns);
      }
    });
  });
}

template <class Real>
void decode_points_backward(const CoderBackwardParams<Real>& shared, Runtime& runtime) {
  const int64_t rows = shared.forward.rows, points = shared.forward.sets;
  for_each_tile(runtime, shared.forward.images, rows, points, 3, [&] {
    return [&](const Tile& tile) {
      const CoderBackwardParams<Real> params = shared;  // a copy, which no store can alias
      int64_t number = (tile.image * rows + tile.first) * points;
      for (int64_t row = tile.first; row < tile.first + tile.rows; ++row) {
        for (int64_t place = 0; place < points; ++place) {
          decode_point_backward_item(params, Item{number++, tile.image, row, place});
        }
      }
    };
  });
}

FA_INSTANTIATE(decode_boxes_backward);
FA_INSTANTIATE(decode_points_backward);

}  // namespace fastanchors::FA_ISA
