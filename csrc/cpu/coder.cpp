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

// Whether a coding is torchvision's kind: it treats x and y alike, and adds and shifts nothing.
bool is_plain(const Coding<float>& coding) {
  const float* variances = coding.variances;
  return coding.kind == CodingKind::Delta && coding.form == AnchorForm::Corners &&
         coding.bins == 1 && !coding.swap && variances[0] == variances[1] &&
         variances[2] == variances[3] && coding.plus == 0 && coding.corner_offset == 0 &&
         coding.max_shift == infinity<float>() &&
         std::all_of(coding.means, coding.means + 4, [](float mean) { return mean == 0; });
}

// Decodes the whole vectors of a tile under a plain coding, and leaves the rest in `tile`. The
// lanes hold x and y in turn, which takes half the shuffles of a box to a lane.
template <bool Clips>
void decode_plain(const CoderParams<float>& params, DenseTile<float>& tile) {
  using V = Vec<float>;
  constexpr int lanes = kLanes<float>;
  const Coding<float>& given = params.coding;
  // The compiler drops an addition of -0, and from corners no result depends on that sign.
  constexpr float zero = -0.0f;
  const Coding<float> coding{CodingKind::Delta,
                             AnchorForm::Corners,
                             {given.variances[0], 0, given.variances[2], 0},
                             {zero, zero, zero, zero},
                             given.min_log_size,
                             given.max_log_size,
                             infinity<float>(),
                             zero,
                             zero,
                             1,
                             0};
  const ImageSize<float> size = params.clip.of<float>(tile.image);
  const V limits = gather<float>([&](int i) { return i % 2 ? size.height : size.width; });
  const int64_t items = tile.items - tile.items % (lanes / 2);
  const float *values = tile.values, *anchors = tile.anchors;
  float* out = params.out + 4 * tile.first_item;
  for (int64_t at = 0; at < 4 * items; at += 2 * lanes) {
    prefetch_ahead(values + at, 2 * lanes);
    prefetch_ahead(anchors + at, 2 * lanes);
    Pair<V> deltas{load(values + at), load(values + at + lanes)};
    V low = load(anchors + at), high = load(anchors + at + lanes);
    swap_halves(deltas.first, deltas.second);
    swap_halves(low, high);
    const auto column = [&](int i) { return i ? high : low; };
    Pair<V> ends = decode_axis<V>(coding, 0, deltas, anchor_extent<V>(coding, 0, column));
    if (Clips) {
      ends = {min_of(limits, max_of(V{}, ends.first)), min_of(limits, max_of(V{}, ends.second))};
    }
    swap_halves(ends.first, ends.second);
    store(out + at, ends.first);
    store(out + at + lanes, ends.second);
  }
  tile.first_item += items;
  tile.items -= items;
  tile.values += 4 * items;
  tile.anchors += 4 * items;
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
  for_each_dense_tile(params, runtime, width, true, [&](DenseTile<Real> tile) {
    const ImageSize<Real> size = params.clip.template of<Real>(tile.image);
    const bool clips = params.clip.given;
    if constexpr (std::is_same_v<Real, float>) {
      if (is_plain(params.coding)) (clips ? decode_plain<true> : decode_plain<false>)(params, tile);
      if (tile.items == 0) return;
    }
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
