// Where a kept box must look for those that it suppresses.
#pragma once

#include "cpu/center_grid.h"
#include "cpu/field.h"

namespace fastanchors::FA_ISA {

// From this threshold up, the first bound is enough for boxes.
constexpr double kLowThreshold = 0.2;

// What a window must allow for in the candidates.
template <class Real>
struct Spread {
  Real size[2];   // the largest width and height
  Real drift[2];  // the farthest that a frame's centre lies from where its tube is filed
};

// Candidates filed by the middle of their frames' centres.
template <class Real>
struct Layer {
  CenterGrid<Real> grid;
  Spread<Real> spread;

  template <bool Tubes>
  void build(const Members<Real>& members, Real plus, uint32_t first_place, uint32_t* places) {
    using V = Vec<Real>;
    Scratch<Real> x(members.size), y(members.size);
    V width{}, height{}, x_drift{}, y_drift{};
    for_each_vector<Real>(members.size, [&](int64_t first, auto lane) FA_BODY {
      Box<V> centers{};
      for (int frame = 0; frame < (Tubes ? members.width / 4 : 1); ++frame) {
        const Box<V> box = load_boxes<Real>([&](int i) { return members[lane(i)] + 4 * frame; });
        width = max_of(width, side(box.x1, box.x2, plus));
        height = max_of(height, side(box.y1, box.y2, plus));
        const V cx = midpoint(box.x1, box.x2), cy = midpoint(box.y1, box.y2);
        centers = frame == 0 ? Box<V>{cx, cy, cx, cy}
                             : Box<V>{min_of(centers.x1, cx), min_of(centers.y1, cy),
                                      max_of(centers.x2, cx), max_of(centers.y2, cy)};
      }
      store(&x[first], Tubes ? midpoint(centers.x1, centers.x2) : centers.x1);
      store(&y[first], Tubes ? midpoint(centers.y1, centers.y2) : centers.y1);
      if (Tubes) {
        x_drift = max_of(x_drift, midpoint(-centers.x1, centers.x2));
        y_drift = max_of(y_drift, midpoint(-centers.y1, centers.y2));
      }
    });
    spread = {{greatest(width), greatest(height)}, {greatest(x_drift), greatest(y_drift)}};
    grid.build(x.data(), y.data(), members.size, first_place, places);
  }
};

// Where the candidates that a kept tube can suppress are filed. Every bound is widened by far more
// than the rounding of an IoU or a centre.
template <class Real>
class Windows {
 public:
  explicit Windows(const Suppression<Real>& rule) : pruning_(rule.geometry, rule.iou_threshold) {}

  // False if the tube overlaps nothing.
  FA_INLINE bool find(const Real* tube, int frames, const Spread<Real>& others,
                      Box<Real>& window) const {
    Real low[2] = {infinity<Real>(), infinity<Real>()}, high[2] = {-low[0], -low[0]};
    for (const Real* box = tube; box < tube + 4 * frames; box += 4) {
      Real reaches[2];
      if (!pruning_.reach(box_at(box), others.size, reaches)) continue;
      for (int axis = 0; axis < 2; ++axis) {
        const Real center = midpoint(box[axis], box[axis + 2]);
        const Real reach = (reaches[axis] + others.drift[axis]) * Real(1 + 1e-5) +
                           (std::abs(center) * Real(1e-6) + Real(1e-36));
        low[axis] = min_of(low[axis], center - reach);
        high[axis] = max_of(high[axis], center + reach);
      }
    }
    window = {low[0], low[1], high[0], high[1]};
    return low[0] <= high[0];
  }

 private:
  typename Upright<Real>::Pruning pruning_;
};

}  // namespace fastanchors::FA_ISA
