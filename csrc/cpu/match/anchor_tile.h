// Some consecutive anchors, laid out to be compared with one ground-truth box after another.
#pragma once

#include <vector>

#include "core/geometry/upright.h"
#include "cpu/common/read.h"
#include "cpu/common/rows.h"

namespace fastanchors::FA_ISA {

constexpr int64_t kTileAnchors = 64;

// What a tile of any geometry tells the matcher.
template <class Real>
struct TileOverlaps {
  static constexpr int lanes = kLanes<Real>, kVectors = kTileAnchors / lanes;

  int64_t first, size;
  uint64_t finite;  // a bit for each anchor; the others overlap nothing
  Box<Real> hull;
  Vec<Real> overlaps[kVectors];  // with the box that was last compared

  void place(int64_t tile, int64_t num_anchors) {
    first = tile * kTileAnchors;
    size = std::min(kTileAnchors, num_anchors - first);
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
};

// Appends a ground-truth box's row, as a tile compares it. It starts with the frames.
template <class Real>
void append_truth(const Upright<Real>& geometry, const RowView& boxes, int64_t image,
                  int64_t number, std::vector<Box<Real>>& rows) {
  for (int frame = 0; frame < geometry.frames; ++frame) {
    rows.push_back(read_box<Real>(boxes, image, number, frame));
  }
}

template <class Real, class Overlap>
class AnchorTile : public TileOverlaps<Real> {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;

 public:
  static constexpr int kVectors = TileOverlaps<Real>::kVectors;

  AnchorTile(const RowView& anchors, int64_t image, int64_t num_anchors, const Overlap& geometry)
      : anchors_(anchors),
        image_(image),
        num_anchors_(num_anchors),
        geometry_(geometry),
        boxes_(kVectors * geometry.frames) {}

  void load(int64_t tile) {
    this->place(tile, num_anchors_);
    const Real* rows =
        read_rows(anchors_, image_, this->first, this->size, 4 * geometry_.frames, spare_);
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

 private:
  template <bool Tubes>
  void transpose(const Real* rows) {
    const Overlap geometry = with_known_frames<Tubes>(geometry_);
    const int frames = geometry.frames;
    const int64_t last = this->size - 1;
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
    this->finite = bits & this->present();
    this->hull = hull_of_lanes(span);
  }

  template <bool Tubes>
  FA_INLINE V compare_frames(const Real* row) {
    const Overlap geometry = with_known_frames<Tubes>(geometry_);
    const auto own = splat_frames_of(row);
    const Box<V>* boxes = boxes_.data();
    V peak{};
    for (int v = 0; v < kVectors; ++v) {
      this->overlaps[v] = geometry.template overlap<V>(
          own, [&](int frame) { return boxes[v * geometry.frames + frame]; });
      peak = max_of(peak, this->overlaps[v]);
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
