// One image's anchors and objects, and the search for the anchors that can matter to an object.
//
// Teams
//
// The code in this folder is run by a `Team`: one thread with a SIMD vector, or one warp. All its
// lanes take the same branches. `Team::V` holds a value for each lane, and a set of lanes is a
// word of bits. cpu/assigners.cpp and cuda/assigners.cu define the two teams.
//
// A *bundle* is one vector of consecutive anchors, and a *section* is one vector of bundles. Each
// has bounds, from which a rule tells the least cost that any anchor in it can have. Anchors come
// row by row, so the bounds are tight; in any other order the result is the same, only slower.
#pragma once

#include "core/assigners.h"

namespace fastanchors::assigners {

template <class V>
struct Anchor {
  V x, y;  // x is NaN for an anchor that no object may take
  V stride_x, stride_y;
  Box<V> box;
  V own[2];  // what the rule works out once for an anchor
};

template <class V>
struct Object {
  Box<V> box;
  Box<V> zone;  // where a point counts as inside
  V x, y;       // the centre
  V own[4];
  V label;  // -1 for an object that is absent
};

template <class V>
struct Bounds {
  Box<V> points, boxes;
  V stride_x, stride_y;  // the largest
  V least_area;
};

// The bounds of each anchor alone.
template <class V>
FA_INLINE Bounds<V> bounds_of(const Anchor<V>& a) {
  const auto usable = a.x == a.x;
  const V far = splat<V>(infinity<ScalarOf<V>>());
  return {only_if(usable, Box<V>{a.x, a.y, a.x, a.y}), only_if(usable, a.box),
          usable ? a.stride_x : V{}, usable ? a.stride_y : V{},
          usable ? min_of(area(a.box, 0), far) : far};
}

// A lower cost is better, and then a lower index.
template <class Real>
struct Ranked {
  Real cost;
  uint32_t index;

  FA_INLINE bool before(const Ranked& other) const {
    return cost < other.cost || (cost == other.cost && index < other.index);
  }

  // All but NaN comes before the first, and only what is below 0 before the second.
  static FA_INLINE Ranked last() { return {infinity<Real>(), UINT32_MAX}; }
  static FA_INLINE Ranked zero() { return {0, 0}; }
};

template <class Real>
struct Outcome {
  Real target, overlap;
};

// An anchor's claim is 0, or one more than an object's number, perhaps with this bit.
constexpr uint32_t kContested = 1u << 31;

template <class Team>
struct Tables {
  using V = typename Team::V;
  static constexpr int kLanes = Team::kLanes;

  int64_t num_bundles, num_sections, section_vectors, object_vectors;
  Anchor<V>* anchors;
  Object<V>* objects;
  Bounds<V>*bundles, *sections;
  uint32_t* claims;
  Outcome<ScalarOf<V>>* outcomes;

  explicit Tables(const AssignerParams<ScalarOf<V>>& params) {
    const auto vectors = [](int64_t count) { return (count + kLanes - 1) / kLanes; };
    num_sections = vectors(vectors(params.num_anchors));
    num_bundles = num_sections * kLanes;
    section_vectors = vectors(num_sections);
    object_vectors = vectors(params.num_boxes);
  }

  // Calls visit(pointer, elements for one image).
  template <class Visit>
  FA_INLINE void for_each_table(Visit visit) {
    visit(anchors, num_bundles * Team::kThreads);
    visit(objects, object_vectors * Team::kThreads);
    visit(bundles, num_sections * Team::kThreads);
    visit(sections, section_vectors * Team::kThreads);
    visit(claims, num_bundles * kLanes);
    visit(outcomes, num_bundles * kLanes);
  }
};

template <class Team>
struct Scene : Tables<Team> {
  using V = typename Team::V;
  using Real = ScalarOf<V>;
  using Best = typename Team::Best;
  static constexpr int kLanes = Team::kLanes;

  const AssignerParams<Real>& params;
  const int64_t image;

  // The lanes of the vector from `first` on whose numbers lie in [begin, end).
  static FA_INLINE uint32_t lanes_in(int64_t first, int64_t begin, int64_t end) {
    const auto below = [&](int64_t limit) {
      const int64_t count = limit - first;
      return uint32_t((uint64_t(1) << (count < 0 ? 0 : count < kLanes ? count : kLanes)) - 1);
    };
    return below(end) & ~below(begin);
  }

  template <class Visit>
  static FA_INLINE void for_each_lane(uint32_t lanes, Visit visit) {
    for (; lanes != 0; lanes &= lanes - 1) visit(Team::first_of(lanes));
  }

  // A column of the rows from `first` on. `lanes` is not empty; the others get any value.
  FA_INLINE V read(const RowView& view, int64_t first, uint32_t lanes, int64_t column) const {
    const int64_t start = view.offset(image, first, column), step = view.row_stride;
    return Team::read(view, lanes, [&](int lane) { return start + lane * step; });
  }

  FA_INLINE Box<V> read_boxes(const RowView& view, int64_t first, uint32_t lanes) const {
    return {read(view, first, lanes, 0), read(view, first, lanes, 1), read(view, first, lanes, 2),
            read(view, first, lanes, 3)};
  }

  FA_INLINE Real score(int64_t anchor, Real label) const {
    return params.scores.template real<Real>(params.scores.offset(image, anchor, int64_t(label)));
  }

  static FA_INLINE Bounds<Real> merged(const Bounds<V>& b) {
    const auto hull = [](const Box<V>& box) FA_LAMBDA {
      return Box<Real>{Team::least(box.x1), Team::least(box.y1), -Team::least(-box.x2),
                       -Team::least(-box.y2)};
    };
    return {hull(b.points), hull(b.boxes), -Team::least(-b.stride_x), -Team::least(-b.stride_y),
            Team::least(b.least_area)};
  }

  // Calls visit(first anchor, lanes, anchors) for each bundle of [begin, end) but those whose
  // `floor(bounds)` is above `limit()`, which may fall on the way.
  template <class Floor, class Limit, class Visit>
  FA_INLINE void walk(int64_t begin, int64_t end, Floor floor, Limit limit, Visit visit) const {
    if (begin >= end) return;
    const auto descend = [&](const Bounds<V>* table, int64_t vector, int64_t span,
                             auto next) FA_LAMBDA {
      const auto& bounds = Team::load(table, vector);
      const V floors = floor(bounds);
      uint32_t lanes = Team::bits((bounds.points.x1 <= bounds.points.x2) & !(floors > limit()));
      if (lanes == 0) return;
      lanes &= lanes_in(vector * kLanes, begin / span, (end - 1) / span + 1);
      for_each_lane(lanes, [&](int lane) FA_LAMBDA {
        if (!(Team::lane(floors, lane) > limit())) next(vector * kLanes + lane);
      });
    };
    constexpr int64_t span = kLanes * kLanes;
    for (int64_t vector = begin / (span * kLanes); vector * span * kLanes < end; ++vector) {
      descend(this->sections, vector, span, [&](int64_t section) FA_LAMBDA {
        descend(this->bundles, section, kLanes, [&](int64_t bundle) FA_LAMBDA {
          const auto& anchor = Team::load(this->anchors, bundle);
          const int64_t first = bundle * kLanes;
          visit(first, lanes_in(first, begin, end) & Team::bits(anchor.x == anchor.x), anchor);
        });
      });
    }
  }

  // The first anchor of a bundle in [begin, end) with a low floor.
  template <class Floor>
  FA_INLINE int64_t promising(int64_t begin, int64_t end, Floor floor) const {
    int64_t span = kLanes * kLanes, from = begin / (span * kLanes);
    int64_t to = (end + span * kLanes - 1) / (span * kLanes), found = from * kLanes;
    for (const Bounds<V>* table = this->sections;; table = this->bundles, span = kLanes) {
      Real lowest = infinity<Real>();
      for (int64_t vector = from; vector < to; ++vector) {
        const V floors = floor(Team::load(table, vector));
        const uint32_t lanes = lanes_in(vector * kLanes, begin / span, (end - 1) / span + 1);
        for_each_lane(lanes & Team::bits(floors < lowest), [&](int lane) FA_LAMBDA {
          const Real value = Team::lane(floors, lane);
          if (value < lowest) lowest = value, found = vector * kLanes + lane;
        });
      }
      if (span == kLanes) return found * kLanes < begin ? begin : found * kLanes;
      from = found, to = found + 1, found *= kLanes;
    }
  }

  // Offers `best` the anchors of [begin, end). `cost(first, lanes, anchors)` may take lanes out of
  // its second argument. Starting near the best anchors rules the rest out sooner.
  template <class Floor, class Cost>
  FA_INLINE void search(Best& best, int64_t begin, int64_t end, Floor floor, Cost cost) const {
    if (begin >= end) return;
    const int64_t start = promising(begin, end, floor);
    for (int64_t from = start, to = end; to > begin; to = from, from = begin) {
      walk(
          from, to, floor, [&] { return best.worst(); },
          [&](int64_t first, uint32_t lanes, const Anchor<V>& anchor) FA_LAMBDA {
            if (lanes == 0) return;
            const V costs = cost(first, lanes, anchor);
            for_each_lane(lanes & Team::bits(costs <= best.worst()), [&](int lane) FA_LAMBDA {
              best.offer({Team::lane(costs, lane), uint32_t(first + lane)});
            });
          });
    }
  }
};

// The floor where a test of the bounds decides alone.
template <class V, class Mask>
FA_INLINE V open_if(Mask possible) {
  const V far = splat<V>(infinity<ScalarOf<V>>());
  return possible ? -far : far;
}

// Whether a point in `points` may lie in `zone`, further than `margin` from its sides.
template <class V>
FA_INLINE auto holds(const Box<V>& zone, const Box<V>& points, ScalarOf<V> margin) {
  return (points.x2 - zone.x1 > margin) & (points.y2 - zone.y1 > margin) &
         (zone.x2 - points.x1 > margin) & (zone.y2 - points.y1 > margin);
}

template <class V>
FA_INLINE Box<V> point_of(const Anchor<V>& a) {
  return {a.x, a.y, a.x, a.y};
}

template <class V>
FA_INLINE V gap(V value, V low, V high) {
  return max_of(max_of(low - value, value - high), V{});
}

// From an object's centre to the nearest of `points`.
template <class V>
FA_INLINE V squared_distance(const Object<V>& o, const Box<V>& points) {
  const V x = gap(o.x, points.x1, points.x2), y = gap(o.y, points.y1, points.y2);
  return x * x + y * y;
}

template <class V>
FA_INLINE V shared_area(const Box<V>& a, const Box<V>& b) {
  return max_of(min_of(a.x2, b.x2) - max_of(a.x1, b.x1), V{}) *
         max_of(min_of(a.y2, b.y2) - max_of(a.y1, b.y1), V{});
}

// No box within the bounds has a larger IoU with the object. Where it is NaN, every IoU is 0.
template <class V>
FA_INLINE V most_iou(const Object<V>& o, const Bounds<V>& b) {
  return shared_area(o.box, b.boxes) / (max_of(area(o.box, 0), b.least_area) * ScalarOf<V>(0.9999));
}

}  // namespace fastanchors::assigners
