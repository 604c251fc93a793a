// Some consecutive anchors, laid out to be compared with one ground-truth box after another.
#pragma once

#include "cpu/common/read.h"
#include "cpu/common/rows.h"

namespace fastanchors::FA_ISA {

constexpr int64_t kTileAnchors = 64;

template <class Real, class Overlap>
class AnchorTile {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;

 public:
  static constexpr int kVectors = kTileAnchors / lanes;

  int64_t first, size;
  uint64_t finite;  // a bit for each anchor; the others overlap nothing
  Box<Real> hull;
  V overlaps[kVectors];  // with the box that was last compared

  AnchorTile(const RowView& anchors, int64_t image, int64_t num_anchors, const Overlap& geometry)
      : anchors_(anchors),
        image_(image),
        num_anchors_(num_anchors),
        geometry_(geometry),
        boxes_(kVectors * geometry.frames) {}

  void load(int64_t tile) {
    first = tile * kTileAnchors;
    size = std::min(kTileAnchors, num_anchors_ - first);
    const Real* rows = read_rows(anchors_, image_, first, size, 4 * geometry_.frames, spare_);
    geometry_.frames > 1 ? transpose<true>(rows) : transpose<false>(rows);
  }

  // The hulls of one frame of a vector of anchors. Spare lanes repeat the last anchor.
  Box<V> frame_hulls(int vector, int frame) const {
    return geometry_.frame_hull(boxes_[vector * geometry_.frames + frame]);
  }

  // Fills `overlaps`, and returns their lane-wise maximum.
  FA_INLINE V compare(const Real* row) {
    return geometry_.frames > 1 ? compare_frames<true>(row) : compare_frames<false>(row);
  }

  // The anchors whose overlap equals `value`.
  uint64_t reaching(Real value) const {
    uint64_t bits = 0;
    for (int v = 0; v < kVectors; ++v) {
      bits |= uint64_t(mask_bits(overlaps[v] == value)) << v * lanes;
    }
    return bits & present();
  }

  uint64_t present() const { return ~uint64_t(0) >> (kTileAnchors - size); }

 private:
  template <bool Tubes>
  void transpose(const Real* rows) {
    const Overlap geometry = with_known_frames<Tubes>(geometry_);
    const int frames = geometry.frames;
    const int64_t last = size - 1;
    Box<V> span = nowhere<V>();
    uint64_t bits = 0;
    for (int v = 0; v < kVectors; ++v) {
      Box<V>* tube = &boxes_[v * frames];
      auto all_finite = V{} == V{};
      for (int frame = 0; frame < frames; ++frame) {
        const auto row = [&](int64_t i) { return rows + 4 * (i * frames + frame); };
        tube[frame] = last == kTileAnchors - 1
                          ? load_boxes<Real>([&](int i) { return row(v * lanes + i); })
                          : load_boxes<Real>(
                                [&](int i) { return row(std::min<int64_t>(v * lanes + i, last)); });
        all_finite &= is_finite(tube[frame]);
      }
      const uint32_t own = mask_bits(all_finite);
      for (int frame = 0; own != first_lanes<Real>(lanes) && frame < frames; ++frame) {
        tube[frame] = only_if(all_finite, tube[frame]);
      }
      bits |= uint64_t(own) << v * lanes;
      span = hull_of(span, geometry.template hull<V>([&](int frame) { return tube[frame]; }));
    }
    finite = bits & present();
    hull = hull_of_lanes(span);
  }

  template <bool Tubes>
  FA_INLINE V compare_frames(const Real* row) {
    const Overlap geometry = with_known_frames<Tubes>(geometry_);
    const auto own = splat_frames_of(row);
    const Box<V>* boxes = boxes_.data();
    V peak{};
    for (int v = 0; v < kVectors; ++v) {
      overlaps[v] = geometry.template overlap<V>(
          own, [&](int frame) { return boxes[v * geometry.frames + frame]; });
      peak = max_of(peak, overlaps[v]);
    }
    return peak;
  }

  const RowView& anchors_;
  const int64_t image_, num_anchors_;
  const Overlap geometry_;
  Scratch<Box<V>> boxes_;  // [vector, frame]
  Scratch<Real> spare_;
};

}  // namespace fastanchors::FA_ISA
