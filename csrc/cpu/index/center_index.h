// The usual spatial index of an NMS. It files rows by the centres of their hulls, and the overlap
// type says how far from a kept row the centres of those that it suppresses can lie. That box of
// centres is the row's vicinity.
#pragma once

#include <numeric>
#include <utility>
#include <vector>

#include "core/runtime.h"
#include "cpu/common/rows.h"
#include "cpu/index/center_grid.h"

namespace fastanchors::FA_ISA {

// What a vicinity must allow for in the other rows.
template <class Real>
struct Spread {
  Real size[2];   // the largest width and height of a frame's hull
  Real drift[2];  // the farthest that a frame's centre lies from where its tube is filed
};

// A tube's vicinity spans those of its frames, and is widened by far more than the rounding of a
// centre. It is nowhere() if the row overlaps nothing.
template <class Real, class Overlap>
FA_INLINE Box<Real> vicinity_of(const Real* row, const Overlap& geometry,
                                const typename Overlap::Pruning& pruning,
                                const Spread<Real>& others) {
  Box<Real> vicinity = nowhere<Real>();
  for (int frame = 0; frame < geometry.frames; ++frame) {
    const Box<Real> hull = geometry.frame_hull(box_at(row + 4 * frame));
    Real reach[2];
    if (!pruning.reach(hull, others.size, reach)) continue;
    const Real center[2] = {midpoint(hull.x1, hull.x2), midpoint(hull.y1, hull.y2)};
    for (int axis = 0; axis < 2; ++axis) {
      reach[axis] = (reach[axis] + others.drift[axis]) * Real(1 + 1e-5) +
                    (std::abs(center[axis]) * Real(1e-6) + Real(1e-36));
    }
    vicinity = hull_of(vicinity, {center[0] - reach[0], center[1] - reach[1], center[0] + reach[0],
                                  center[1] + reach[1]});
  }
  return vicinity;
}

// Gives each member a place, such that those in a vicinity are a few runs of places.
template <class Real, class Overlap, bool Tubes>
class CenterIndex {
  using V = Vec<Real>;
  // From so many members, layers by size pay off where a vicinity depends on the largest row. With
  // a few giants among the members they always do.
  static constexpr int64_t kLayeredMembers = 4096;
  static constexpr int kSizeClasses = 128;

 public:
  CenterIndex(const Members<Real>& members, const Overlap& geometry, Real threshold,
              Runtime& runtime, bool has_giants = false)
      : geometry_(geometry), pruning_(geometry, threshold), places_(members.size) {
    const bool layered =
        (has_giants || members.size >= kLayeredMembers) && (Tubes || !pruning_.has_short_reach());
    if (layered) runtime.count("index: layers by size");
    if (layered || !add_layer(members, 0, places_.data(), runtime)) {
      add_layers(members, layered, runtime);
    }
  }

  const uint32_t* places() const { return places_.data(); }

  // Calls visit(begin, end) for runs of places that hold every member that `row` can suppress.
  // They come in rising order.
  template <class Visit>
  FA_INLINE void for_each_run_near(const Real* row, Visit visit) const {
    for (const Layer& layer : layers_) {
      const Box<Real> vicinity = vicinity_of(row, geometry(), pruning_, layer.spread);
      if (is_somewhere(vicinity)) layer.grid.for_each_run(vicinity, visit);
    }
  }

  // The same for a vicinity that allows for any member.
  template <class Visit>
  FA_INLINE void for_each_run_in(const Box<Real>& vicinity, Visit visit) const {
    for (const Layer& layer : layers_) layer.grid.for_each_run(vicinity, visit);
  }

 private:
  struct Layer {
    CenterGrid<Real> grid;
    Spread<Real> spread;
  };

  FA_INLINE Overlap geometry() const { return with_known_frames<Tubes>(geometry_); }

  // Files members by the middle of their frames' centres. Declines if one has no hull.
  bool add_layer(const Members<Real>& members, uint32_t first_place, uint32_t* places,
                 Runtime& runtime) {
    const Overlap own = geometry();
    Scratch<Real> x(members.size), y(members.size);
    V width{}, height{}, x_drift{}, y_drift{};
    auto all_somewhere = V{} == V{};
    for_each_vector<Real>(members.size, [&](int64_t first, auto lane) FA_BODY {
      Box<V> centers = nowhere<V>();
      for (int frame = 0; frame < own.frames; ++frame) {
        const Box<V> hull =
            own.frame_hull(load_boxes<Real>([&](int i) { return members[lane(i)] + 4 * frame; }));
        width = max_of(width, side(hull.x1, hull.x2, own.plus));
        height = max_of(height, side(hull.y1, hull.y2, own.plus));
        // The centre of nowhere is NaN, which adds nothing to `centers`.
        const V cx = midpoint(hull.x1, hull.x2), cy = midpoint(hull.y1, hull.y2);
        centers = Tubes ? hull_of({cx, cy, cx, cy}, centers) : Box<V>{cx, cy, cx, cy};
      }
      all_somewhere &= is_somewhere(centers);
      store(&x[first], Tubes ? midpoint(centers.x1, centers.x2) : centers.x1);
      store(&y[first], Tubes ? midpoint(centers.y1, centers.y2) : centers.y1);
      if (Tubes) {
        x_drift = max_of(x_drift, midpoint(-centers.x1, centers.x2));
        y_drift = max_of(y_drift, midpoint(-centers.y1, centers.y2));
      }
    });
    if (mask_bits(all_somewhere) != first_lanes<Real>(kLanes<Real>)) return false;
    Layer& layer = layers_.emplace_back();
    layer.spread = {{greatest(width), greatest(height)}, {greatest(x_drift), greatest(y_drift)}};
    layer.grid.build(x.data(), y.data(), members.size, first_place, places);
    if (layer.grid.has_uneven_cells()) runtime.count("index: cells by quantiles");
    return true;
  }

  // Hulls whose longer sides are within a factor of 4 share a layer, or else all do. Rows without
  // a hull, such as padding, get the last places and are in no run.
  void add_layers(const Members<Real>& members, bool by_size, Runtime& runtime) {
    const Overlap own = geometry();
    Scratch<Real> spans(members.size);
    for_each_vector<Real>(members.size, [&](int64_t first, auto lane) FA_BODY {
      const Box<V> hull = own.template hull<V>([&](int frame) FA_BODY {
        return load_boxes<Real>([&](int i) { return members[lane(i)] + 4 * frame; });
      });
      const V span = max_of(side(hull.x1, hull.x2, own.plus), side(hull.y1, hull.y2, own.plus));
      store(&spans[first], is_somewhere(hull) ? (by_size ? max_of(span, V{}) : V{}) : splat<V>(-1));
    });
    const auto class_of = [&](int64_t i) {
      return std::min<uint32_t>(bit_cast<uint32_t>(float(spans[i])) >> 24, kSizeClasses);
    };

    // A counting sort by class.
    uint32_t ends[kSizeClasses + 1] = {}, total = 0;
    for (int64_t i = 0; i < members.size; ++i) ++ends[class_of(i)];
    for (uint32_t& end : ends) total += std::exchange(end, total);
    Scratch<uint32_t> rows(members.size), places(members.size);
    for (int64_t i = 0; i < members.size; ++i) {
      const uint32_t at = places_[i] = ends[class_of(i)]++;
      rows[at] = uint32_t(members.row(i));
    }
    uint32_t begin = 0;
    for (int size_class = 0; size_class < kSizeClasses; ++size_class) {
      if (const uint32_t size = ends[size_class] - begin; size > 0) {
        add_layer({members.table, &rows[begin], size, members.width}, begin, &places[begin],
                  runtime);
        begin += size;
      }
    }
    std::iota(&places[begin], &places[members.size], begin);
    for (int64_t i = 0; i < members.size; ++i) places_[i] = places[places_[i]];
  }

  Overlap geometry_;
  typename Overlap::Pruning pruning_;
  Scratch<uint32_t> places_;
  std::vector<Layer> layers_;
};

}  // namespace fastanchors::FA_ISA
