#include "core/coder.h"

#include "cpu/common/items.h"
#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {
namespace {

// Applies transform(coding, values, anchors) to the whole vectors of a tile, and returns how many
// items that is. The usual coding's choices are constants here, which takes their branches out.
template <AnchorForm form, class Transform>
__attribute__((noinline)) int64_t transform_usual(const Coding<float>& given,
                                                  const DenseTile<float> tile, float* out,
                                                  Transform transform) {
  Coding<float> coding = given;
  coding.kind = CodingKind::Delta;
  coding.form = form;
  coding.bins = 1;
  coding.swap = 0;
  const int64_t items = tile.items - tile.items % kLanes<float>;
  for (int64_t at = 0; at < 4 * items; at += 4 * kLanes<float>) {
    const Box<Vec<float>> values = load_shuffled(tile.values + at);
    const Box<Vec<float>> anchors = load_shuffled(tile.anchors + at);
    store_shuffled(out + at, transform(
                                 coding, [&](int i) FA_BODY { return corner(values, i); },
                                 [&](int i) FA_BODY { return corner(anchors, i); }));
  }
  return items;
}

template <class Real, class Transform>
void transform_tile(const CoderParams<Real>& params, int64_t width, const DenseTile<Real>& tile,
                    Transform transform) {
  const Coding<Real> coding = params.coding;
  Real* const out = params.out + 4 * tile.first_item;
  int64_t done = 0;
  if constexpr (std::is_same_v<Real, float>) {
    const bool usual = coding.kind == CodingKind::Delta && coding.bins == 1 && !coding.swap;
    if (usual && coding.form == AnchorForm::Corners) {
      done = transform_usual<AnchorForm::Corners>(coding, tile, out, transform);
    } else if (usual && coding.form == AnchorForm::Centers) {
      done = transform_usual<AnchorForm::Centers>(coding, tile, out, transform);
    }
  }
  const int columns = form_columns(coding.form);
  for_each_vector<Real>(tile.items - done, [&](int64_t, auto lane) {
    const Columns values(tile.values + done * width, width, lane);
    const Columns anchors(tile.anchors + done * columns, columns, lane);
    store_boxes<Real>([&](int i) { return out + 4 * (done + lane(i)); },
                      transform(coding, values, anchors));
  });
}

}  // namespace

template <class Real>
void decode_boxes(const CoderParams<Real>& params, Runtime& runtime) {
  const int64_t width = 4 * params.coding.bins;
  for_each_dense_tile(params, runtime, width, true, [&](const DenseTile<Real>& tile) {
    const ImageSize<Real> size = params.clip.template of<Real>(tile.image);
    const bool clips = params.clip.given;
    transform_tile(params, width, tile,
                   [=](const auto& coding, const auto& deltas, const auto& anchors) FA_BODY {
                     const Box<Vec<Real>> box = decode_box<Vec<Real>>(coding, deltas, anchors);
                     return clips ? clip_to_image(box, size, coding.plus) : box;
                   });
  });
}

template <class Real>
void encode_boxes(const CoderParams<Real>& params, Runtime& runtime) {
  for_each_dense_tile(params, runtime, 4, true, [&](const DenseTile<Real>& tile) {
    transform_tile(
        params, 4, tile, [](const auto& coding, const auto& box, const auto& anchors) FA_BODY {
          return encode_box<Vec<Real>>(coding, {box(0), box(1), box(2), box(3)}, anchors);
        });
  });
}

template <class Real>
void decode_points(const CoderParams<Real>& params, Runtime& runtime) {
  for_each_dense_tile(params, runtime, 2, false, [&](const DenseTile<Real>& tile) {
    const Coding<Real> coding = params.coding;
    const int64_t points = params.sets;
    const Real* __restrict deltas = tile.values;
    Real* __restrict out = params.out + 2 * tile.first_item;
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
