// Rotated anchors and boxes for the matcher. Its searches see their upright hulls, and only a tile
// sees the boxes themselves.
#pragma once

#include "core/geometry/polygon.h"
#include "cpu/common/fives.h"
#include "cpu/match/anchor_tile.h"

namespace fastanchors::FA_ISA {

// A truth's row is its hull, and then its two quads.
template <class Real>
struct RotatedHulls : Upright<Real> {
  Rotation rotation;

  static constexpr Polygon<Real> kPolygon{{}, Measure::IoU};
};

template <class Real>
void append_truth(const RotatedHulls<Real>& geometry, const RowView& boxes, int64_t image,
                  int64_t number, std::vector<Box<Real>>& rows) {
  const RotatedBox<Real> box = read_rotated<Real>(boxes, image, number, geometry.rotation);
  rows.push_back(geometry.kPolygon.template hull<Real>([&](int i) { return box.quad(i); }));
  for (int i = 0; i < kRotatedQuads; ++i) rows.push_back(box.quad(i));
}

template <class Real>
class AnchorTile<Real, RotatedHulls<Real>> : public TileOverlaps<Real> {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;
  static constexpr Polygon<Real> kPolygon = RotatedHulls<Real>::kPolygon;

 public:
  AnchorTile(const RowView& anchors, int64_t image, int64_t num_anchors,
             const RotatedHulls<Real>& geometry)
      : anchors_(anchors), image_(image), num_anchors_(num_anchors), rotation_(geometry.rotation) {}

  void load(int64_t tile) {
    this->place(tile, num_anchors_);
    const int64_t last = this->size - 1;
    const Real* rows =
        read_rows(anchors_, image_, this->first, this->size, kRotatedColumns, spare_);
    Box<V> span = nowhere<V>();
    uint64_t bits = 0;
    for (int v = 0; v < kTileAnchors / lanes; ++v) {
      const RotatedRow<V> row = load_fives<Real>(
          [&](int i) { return rows + kRotatedColumns * std::min<int64_t>(v * lanes + i, last); });
      boxes_[v] = rotated_box(row, rotation_);
      hulls_[v] = kPolygon.template hull<V>(quads_of(v));
      bits |= uint64_t(mask_bits(is_finite(boxes_[v]))) << v * lanes;
      span = hull_of(span, hulls_[v]);
    }
    this->finite = bits & this->present();
    this->hull = hull_of_lanes(span);
  }

  Box<V> frame_hulls(int vector, int) const { return hulls_[vector]; }

  // The formula is long, so a vector whose hulls all miss the box's is passed over.
  V compare(const Real* row) {
    const Box<V> own_hull = splat_box<V>(box_at(row));
    const auto own = [row](int i) { return splat_box<V>(box_at(row + 4 * (i + 1))); };
    V peak{};
    for (int v = 0; v < kTileAnchors / lanes; ++v) {
      const bool near = mask_bits(meet(own_hull, hulls_[v])) != 0;
      this->overlaps[v] = near ? kPolygon.template overlap<V>(quads_of(v), own) : V{};
      peak = max_of(peak, this->overlaps[v]);
    }
    return peak;
  }

 private:
  FA_INLINE auto quads_of(int vector) const {
    return [&box = boxes_[vector]](int i) { return box.quad(i); };
  }

  const RowView& anchors_;
  const int64_t image_, num_anchors_;
  const Rotation rotation_;
  RotatedBox<V> boxes_[kTileAnchors / lanes];
  Box<V> hulls_[kTileAnchors / lanes];
  Scratch<Real> spare_;
};

}  // namespace fastanchors::FA_ISA
