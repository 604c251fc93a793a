// The items of a coding op (core/coder.h), a tile and then a vector at a time.
#pragma once

#include "core/coder.h"
#include "cpu/common/tiles.h"

namespace fastanchors::FA_ISA {

// A tile's inputs as dense tables.
template <class Real>
struct DenseTile : Tile {
  int64_t first_item, items;
  const Real* values;
  const Real* anchors;
};

// An item has `width` input values. With `repeat_anchors`, the table of anchors has a row for each
// item.
template <class Real, class Visit>
void for_each_dense_tile(const CoderParams<Real>& params, Runtime& runtime, int64_t width,
                         bool repeat_anchors, Visit visit) {
  const int64_t per_row = params.items_per_row();
  const int64_t columns = params.frames * form_columns(params.coding.form);
  for_each_tile(runtime, params.images, params.rows, per_row * width, 0.3, [&] {
    return [&, values = Scratch<Real>(), anchors = Scratch<Real>(),
            repeated = Scratch<Real>()](const Tile& tile) mutable {
      DenseTile<Real> dense{
          tile, (tile.image * params.rows + tile.first) * per_row, tile.rows * per_row,
          read_rows(params.values, tile.image, tile.first, tile.rows, per_row * width, values),
          read_rows(params.anchors, tile.image, tile.first, tile.rows, columns, anchors)};
      if (repeat_anchors && params.sets > 1) {
        Real* to = repeated.reserve(tile.rows * params.sets * columns);
        for (int64_t row = 0; row < tile.rows; ++row) {
          const Real* from = dense.anchors + row * columns;
          for (int64_t set = 0; set < params.sets; ++set, to += columns) {
            if (columns == 4) {
              memcpy(to, from, 4 * sizeof(Real));
            } else {
              std::copy_n(from, columns, to);
            }
          }
        }
        dense.anchors = repeated.data();
      }
      visit(dense);
    };
  });
}

// Reads the columns of the rows in a vector's lanes. Rows of four are transposed at once.
template <class Real, class Lane>
class Columns {
 public:
  FA_INLINE Columns(const Real* table, int64_t width, Lane lane)
      : table_(table), width_(width), lane_(lane) {
    if (width == 4) four_ = load_boxes<Real>([&](int i) { return table + 4 * lane(i); });
  }

  FA_INLINE Vec<Real> operator()(int column) const {
    return width_ == 4 ? corner(four_, column) : gathered(table_ + column, width_, lane_);
  }

 private:
  static __attribute__((noinline)) Vec<Real> gathered(const Real* first, int64_t width, Lane lane) {
    return gather<Real>([&](int i) { return first[lane(i) * width]; });
  }

  const Real* table_;
  int64_t width_;
  Lane lane_;
  Box<Vec<Real>> four_{};
};

}  // namespace fastanchors::FA_ISA
