// The dense coding ops: their parameters, and the work of each on one item.
#pragma once

#include "core/coding.h"

namespace fastanchors {

template <class Real>
struct CoderParams {
  // A row holds `sets` tubes (one per class, or one) of `frames` boxes. For points, it holds `sets`
  // points, and `frames` is 1.
  int64_t images, rows, sets;
  int32_t frames;
  RowView values;   // deltas to decode, or boxes to encode
  RowView anchors;  // `frames` anchors a row
  Coding<Real> coding;
  ImageSizes clip;  // when given, decoded boxes are clipped to the size less `coding.plus`
  Real* out;        // [item, 4], or [item, 2] for points

  // An item is one box or point: [image, row, set, frame].
  FA_INLINE int64_t items_per_row() const { return sets * frames; }
  FA_INLINE int64_t num_items() const { return images * rows * items_per_row(); }
};

struct Item {
  int64_t number, image, row;
  int64_t place;  // within the row
};

template <class Real>
FA_INLINE Item item_at(const CoderParams<Real>& params, int64_t number) {
  const int64_t line = number / params.items_per_row(), image = line / params.rows;
  return {number, image, line - image * params.rows, number - line * params.items_per_row()};
}

// Reads a row's values from some column on.
template <class Real>
struct RowReader {
  const RowView& view;
  int64_t first;

  FA_INLINE Real operator()(int64_t column) const {
    return view.real<Real>(first + column * view.column_stride);
  }
};

template <class Real>
FA_INLINE RowReader<Real> item_reader(const RowView& view, const Item& item, int64_t width) {
  return {view, view.offset(item.image, item.row, item.place * width)};
}

template <class Real>
FA_INLINE RowReader<Real> anchor_reader(const CoderParams<Real>& params, const Item& item) {
  const int64_t frame = params.frames == 1 ? 0 : item.place % params.frames;
  return {params.anchors,
          params.anchors.offset(item.image, item.row, frame * form_columns(params.coding.form))};
}

template <class V>
FA_INLINE Box<V> clip_to_image(const Box<V>& box, const ImageSize<ScalarOf<V>>& size,
                               ScalarOf<V> plus) {
  return clip(box, size.width - plus, size.height - plus);
}

template <class Real>
FA_INLINE Pair<Real> decode_point_item(const CoderParams<Real>& params, const Item& item) {
  const Coding<Real>& coding = params.coding;
  const auto delta = item_reader<Real>(params.values, item, 2);
  const auto column = anchor_reader(params, item);
  return {decode_point(coding, 0, delta(coding.swap), anchor_extent<Real>(coding, 0, column)),
          decode_point(coding, 1, delta(1 ^ coding.swap), anchor_extent<Real>(coding, 1, column))};
}

}  // namespace fastanchors
