// FCOS: an object takes every point near its centre whose range fits it, and the smallest wins.
#pragma once

#include "core/assigners/scene.h"

namespace fastanchors::assigners {

template <class Team>
struct Fcos {
  using V = typename Team::V;
  using Real = ScalarOf<V>;
  static constexpr bool kPoints = true, kBoxes = false, kLabels = false;
  static constexpr bool kOpenClash = false, kRescales = false;

  const Scene<Team>& scene;

  FA_INLINE void prepare(Object<V>& o, int64_t first, uint32_t lanes) const {
    const auto& params = scene.params;
    o.own[0] = params.overridden ? scene.read(params.overrides, first, lanes, 0) : area(o.box, 0);
    o.label = o.own[0] == o.own[0] ? o.label : splat<V>(-1);
  }

  FA_INLINE void prepare(Anchor<V>& a, int64_t first, uint32_t lanes) const {
    a.own[0] = scene.read(scene.params.ranges, first, lanes, 0);
    a.own[1] = scene.read(scene.params.ranges, first, lanes, 1);
  }

  FA_INLINE auto reaches(const Object<V>& o, const Bounds<V>& b) const {
    return holds(o.box, b.points, 0) &
           (gap(o.x, b.points.x1, b.points.x2) < b.stride_x * scene.params.radius) &
           (gap(o.y, b.points.y1, b.points.y2) < b.stride_y * scene.params.radius);
  }

  template <class W>
  static FA_INLINE Box<W> distances(const Object<W>& o, const Anchor<W>& a) {
    return {a.x - o.box.x1, a.y - o.box.y1, o.box.x2 - a.x, o.box.y2 - a.y};
  }

  template <class Claim>
  FA_INLINE void pick(const Object<Real>& object, Claim claim) const {
    const Object<V> o = Team::spread(object);
    scene.walk(
        0, scene.params.num_anchors,
        [&](const Bounds<V>& b) FA_LAMBDA { return open_if<V>(reaches(o, b)); },
        [] { return Real(0); },
        [&](int64_t first, uint32_t lanes, const Anchor<V>& a) FA_LAMBDA {
          const Box<V> d = distances(o, a);
          const V most = max_of(max_of(d.x1, d.y1), max_of(d.x2, d.y2));
          lanes &= Team::bits(reaches(o, bounds_of(a)) & (most > a.own[0]) & (most < a.own[1]));
          Team::for_each(Team::kLanes, [&](int lane) FA_LAMBDA {
            if (lanes >> lane & 1) claim(uint32_t(first + lane));
          });
        });
  }

  template <class Score>
  FA_INLINE Real rank(const Object<Real>& o, const Anchor<Real>&, Score) const {
    return o.own[0];
  }

  // The centreness.
  template <class Score>
  FA_INLINE Outcome<Real> outcome(const Object<Real>& o, const Anchor<Real>& a, Score) const {
    const Box<Real> d = distances(o, a);
    return {square_root((min_of(d.x1, d.x2) / max_of(d.x1, d.x2)) *
                        (min_of(d.y1, d.y2) / max_of(d.y1, d.y2))),
            0};
  }
};

}  // namespace fastanchors::assigners
