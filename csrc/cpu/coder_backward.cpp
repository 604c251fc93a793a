#include "cpu/kernels.h"
#include "cpu/tiles.h"

namespace fastanchors::FA_ISA {
namespace {

template <class Real, class Work>
void for_each_item(const CoderBackwardParams<Real>& shared, Runtime& runtime, Work work) {
  const int64_t rows = shared.forward.rows, per_row = shared.forward.items_per_row();
  for_each_tile(runtime, shared.forward.images, rows, per_row, 10, [&] {
    return [&](const Tile& tile) {
      const CoderBackwardParams<Real> params = shared;  // a copy, which no store can alias
      int64_t number = (tile.image * rows + tile.first) * per_row;
      for (int64_t row = tile.first; row < tile.first + tile.rows; ++row) {
        for (int64_t place = 0; place < per_row; ++place) {
          work(params, Item{number++, tile.image, row, place});
        }
      }
    };
  });
}

}  // namespace

template <class Real>
void decode_boxes_backward(const CoderBackwardParams<Real>& params, Runtime& runtime) {
  for_each_item(params, runtime,
                [](const auto& own, const Item& item) { decode_box_backward_item(own, item); });
}

template <class Real>
void decode_points_backward(const CoderBackwardParams<Real>& params, Runtime& runtime) {
  for_each_item(params, runtime,
                [](const auto& own, const Item& item) { decode_point_backward_item(own, item); });
}

FA_INSTANTIATE(decode_boxes_backward);
FA_INSTANTIATE(decode_points_backward);

}  // namespace fastanchors::FA_ISA
