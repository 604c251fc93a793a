#include "cpu/kernels.h"
#include "cpu/tiles.h"

namespace fastanchors::FA_ISA {
namespace {

// A tile's inputs as dense tables, and its place in the output.
template <class Real>
struct DenseTile {
  int64_t image, rows;
  const Real* values;
  const Real* anchors;
  Real* out;
};

// An item has `width` input values and `out_width` results. With `repeat_anchors`, the table of
// anchors has a row for each item.
template <class Real, class Visit>
void for_each_dense_tile(const CoderParams<Real>& params, Runtime& runtime, int64_t width,
                         int out_width, bool repeat_anchors, Visit visit) {
  const int64_t per_row = params.items_per_row();
  const int64_t columns = params.frames * form_columns(params.coding.form);
  for_each_tile(runtime, params.images, params.rows, per_row * width, 0.4, [&] {
    return [&, values = Scratch<Real>(), anchors = Scratch<Real>(),
            repeated = Scratch<Real>()](const Tile& tile) mutable {
      DenseTile<Real> dense{
          tile.image, tile.rows,
          read_rows(params.values, tile.image, tile.first, tile.rows, per_row * width, values),
          read_rows(params.anchors, tile.image, tile.first, tile.rows, columns, anchors),
          params.out + (tile.image * params.rows + tile.first) * per_row * out_width};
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
    if (width_ != 4) return gather<Real>([&](int i) { return table_[lane_(i) * width_ + column]; });
    return column == 0 ? four_.x1 : column == 1 ? four_.y1 : column == 2 ? four_.x2 : four_.y2;
  }

 private:
  const Real* table_;
  int64_t width_;
  Lane lane_;
  Box<Vec<Real>> four_{};
};

// Applies transform(coding, values, anchors) to every item of a tile.
template <class Real, class Transform>
FA_INLINE void transform_items(const Coding<Real>& coding, int64_t width,
                               const DenseTile<Real> tile, int64_t items, Transform transform) {
  for_each_vector<Real>(items, [&](int64_t, auto lane) {
    const Columns values(tile.values, width, lane);
    const Columns anchors(tile.anchors, form_columns(coding.form), lane);
    store_boxes<Real>([&](int i) { return tile.out + 4 * lane(i); },
                      transform(coding, values, anchors));
  });
}

// The same with the usual coding's choices as constants, which takes their branches out of the
// loop.
template <AnchorForm form, class Real, class Transform>
FA_FLATTEN __attribute__((noinline)) void transform_usual(Coding<Real> coding,
                                                          const DenseTile<Real>& tile,
                                                          int64_t items, Transform transform) {
  coding.kind = CodingKind::Delta;
  coding.form = form;
  coding.bins = 1;
  coding.swap = 0;
  transform_items(coding, 4, tile, items, transform);
}

template <class Real, class Transform>
void transform_tile(const CoderParams<Real>& params, int64_t width, const DenseTile<Real>& tile,
                    Transform transform) {
  const Coding<Real> coding = params.coding;
  const int64_t items = tile.rows * params.items_per_row();
  if constexpr (std::is_same_v<Real, float>) {
    const bool usual = coding.kind == CodingKind::Delta && coding.bins == 1 && !coding.swap;
    if (usual && coding.form == AnchorForm::Corners) {
      return transform_usual<AnchorForm::Corners>(coding, tile, items, transform);
    }
    if (usual && coding.form == AnchorForm::Centers) {
      return transform_usual<AnchorForm::Centers>(coding, tile, items, transform);
    }
  }
  transform_items(coding, width, tile, items, transform);
}

}  // namespace

template <class Real>
void decode_boxes(const CoderParams<Real>& params, Runtime& runtime) {
  const int64_t width = 4 * params.coding.bins;
  for_each_dense_tile(params, runtime, width, 4, true, [&](const DenseTile<Real>& tile) {
    const ImageSize<Real> size = params.clip.template of<Real>(tile.image);
    const bool clips = params.clip.given;
    transform_tile(params, width, tile, [=](const auto& coding, auto& deltas, auto& anchors) {
      const Box<Vec<Real>> box = decode_box<Vec<Real>>(coding, deltas, anchors);
      return clips ? clip_to_image(box, size, coding.plus) : box;
    });
  });
}

template <class Real>
void encode_boxes(const CoderParams<Real>& params, Runtime& runtime) {
  for_each_dense_tile(params, runtime, 4, 4, true, [&](const DenseTile<Real>& tile) {
    transform_tile(params, 4, tile, [](const auto& coding, auto& box, auto& anchors) {
      return encode_box<Vec<Real>>(coding, {box(0), box(1), box(2), box(3)}, anchors);
    });
  });
}

template <class Real>
void decode_points(const CoderParams<Real>& params, Runtime& runtime) {
  for_each_dense_tile(params, runtime, 2, 2, false, [&](const DenseTile<Real>& tile) {
    const Coding<Real> coding = params.coding;
    const int64_t points = params.sets;
    const Real* __restrict deltas = tile.values;
    Real* __restrict out = tile.out;
    for (int64_t row = 0; row < tile.rows; ++row) {
      const auto column = [&](int i) { return tile.anchors[row * form_columns(coding.form) + i]; };
      const Extent<Real> x = anchor_extent<Real>(coding, 0, column);
      const Extent<Real> y = anchor_extent<Real>(coding, 1, column);
      for (int64_t point = 0; point < points; ++point, deltas += 2, out += 2) {
        out[0] = decode_point(coding, 0, coding.swap ? deltas[1] : deltas[0], x);
        out[1] = decode_point(coding, 1, coding.swap ? deltas[0] : deltas[1], y);
      }
    }
  });
}

FA_INSTANTIATE(decode_boxes);
FA_INSTANTIATE(encode_boxes);
FA_INSTANTIATE(decode_points);

}  // namespace fastanchors::FA_ISA
