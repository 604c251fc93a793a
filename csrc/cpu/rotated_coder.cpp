#include "core/rotated_coder.h"

#include "cpu/common/fives.h"
#include "cpu/common/items.h"
#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {
namespace {

// The items of one vector. In a tile's last, the spare lanes repeat the last item.
struct Items {
  int64_t first, last;

  FA_INLINE int64_t operator()(int lane) const { return std::min(first + lane, last); }
};

// One copy of `block` serves all vectors, as it is long.
template <class Real, class Block>
FA_INLINE void for_each_vector_of(int64_t count, Block block) {
  for (int64_t first = 0; first < count; first += kLanes<Real>) block(Items{first, count - 1});
}

// Reads the columns of the items' rows. Rows of five are transposed at once.
template <class Real>
class WideColumns {
 public:
  FA_INLINE WideColumns(const Real* table, int64_t width, Items items)
      : others_(table, width, items), is_five_(width == 5) {
    if (!is_five_) return;
    const Real* first = table + 5 * items.first;
    five_ = items.first + kLanes<Real> <= items.last + 1
                ? load_fives<Real>([&](int i) { return first + 5 * i; })
                : load_fives<Real>([&](int i) { return table + 5 * items(i); });
  }

  FA_INLINE Vec<Real> operator()(int column) const {
    if (!is_five_) return others_(column);
    if (column == 4) return five_.angle;
    return corner<Vec<Real>>({five_.x, five_.y, five_.width, five_.height}, column);
  }

 private:
  Columns<Real, Items> others_;
  bool is_five_;
  RotatedRow<Vec<Real>> five_{};
};

template <class Real>
FA_INLINE void store_items(Real* table, Items items, const RotatedRow<Vec<Real>>& rows) {
  if (items.first + kLanes<Real> <= items.last + 1) {
    store_fives<Real>([first = table + 5 * items.first](int i) { return first + 5 * i; }, rows);
  } else {
    store_fives<Real>([&](int i) { return table + 5 * items(i); }, rows);
  }
}

// Applies transform(values, anchors) to a tile whose items have `width` values.
template <class Real, class Transform>
FA_INLINE void transform_tile(const CoderParams<Real>& params, int64_t width,
                              const DenseTile<Real>& tile, Transform transform) {
  const int columns = form_columns(params.coding.form);
  Real* const out = params.out + 5 * tile.first_item;
  for_each_vector_of<Real>(tile.items, [&](Items lane) FA_BODY {
    store_items(
        out, lane,
        transform(WideColumns(tile.values, width, lane), WideColumns(tile.anchors, columns, lane)));
  });
}

}  // namespace

template <class Real>
void decode_rotated_boxes(const RotatedCoderParams<Real>& params, Runtime& runtime) {
  const int64_t width = angle_channel(params.coding) + 1;
  for_each_dense_tile(params, runtime, width, true, [&](const DenseTile<Real>& tile) {
    const ImageSize<Real> size = params.clip.template of<Real>(tile.image);
    transform_tile(params, width, tile,
                   [size, clips = params.clip.given, coding = params.coding, angle = params.angle](
                       const auto& deltas, const auto& anchors) FA_BODY {
                     const auto box =
                         RotatedDecoding<Vec<Real>>(coding, angle, deltas, anchors).box;
                     return clips ? clip_to_image(box, size, angle) : box;
                   });
  });
}

template <class Real>
void encode_rotated_boxes(const RotatedCoderParams<Real>& params, Runtime& runtime) {
  for_each_dense_tile(params, runtime, 5, true, [&](const DenseTile<Real>& tile) {
    transform_tile(params, 5, tile,
                   [coding = params.coding, angle = params.angle](const auto& box,
                                                                  const auto& anchors) FA_BODY {
                     return encode_rotated_box<Vec<Real>>(
                         coding, angle, {box(0), box(1), box(2), box(3), box(4)}, anchors);
                   });
  });
}

template <class Real>
void decode_rotated_boxes_backward(const RotatedCoderBackwardParams<Real>& params,
                                   Runtime& runtime) {
  using V = Vec<Real>;
  const CoderParams<Real>& forward = params.forward;
  const int64_t width = angle_channel(forward.coding) + 1;
  const int64_t columns = form_columns(forward.coding.form);
  for_each_dense_tile(forward, runtime, width, true, [&](const DenseTile<Real>& tile) {
    const Coding<Real> coding = forward.coding;
    const AngleCoding<Real> angle = params.angle;
    const ImageSize<Real> size = forward.clip.template of<Real>(tile.image);
    Scratch<Real> spare;
    const Real* grads =
        read_rows(params.grad, tile.image, tile.first, tile.rows, 5 * forward.sets, spare);
    const Scratch<V> of_values(width);
    V of_anchors[kMaxFormColumns];
    for_each_vector_of<Real>(tile.items, [&](Items lane) FA_BODY {
      const WideColumns grad(grads, 5, lane);
      decode_rotated_box_backward<V>(
          coding, angle, forward.clip.given, size, {grad(0), grad(1), grad(2), grad(3), grad(4)},
          WideColumns(tile.values, width, lane), WideColumns(tile.anchors, columns, lane),
          [&](int i, V value) { of_values[i] = value; },
          [&](int i, V value) { of_anchors[i] = value; });
      const auto write = [&](const V* values, int64_t count, Real* table) FA_BODY {
        table += tile.first_item * count;
        if (count == 5) {
          return store_items(table, lane, {values[0], values[1], values[2], values[3], values[4]});
        }
        for (int i = 0; i < kLanes<Real>; ++i) {
          for (int64_t column = 0; column < count; ++column)
            table[lane(i) * count + column] = values[column][i];
        }
      };
      write(of_values.data(), width, params.grad_values);
      if (params.grad_anchors) write(of_anchors, columns, params.grad_anchors);
    });
  });
}

FA_INSTANTIATE(decode_rotated_boxes);
FA_INSTANTIATE(encode_rotated_boxes);
FA_INSTANTIATE(decode_rotated_boxes_backward);

}  // namespace fastanchors::FA_ISA
