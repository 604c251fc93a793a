// Task-aligned assignment: an object takes the anchors with the largest score^alpha * IoU^beta.
#pragma once

#include "core/assigners/scene.h"
#include "core/math.h"

namespace fastanchors::assigners {

template <class V>
FA_INLINE V power(V base, const Exponent<ScalarOf<V>>& exponent) {
  if (exponent.halves < 0) return exponential(logarithm(base) * exponent.value);
  V result = exponent.halves % 2 ? square_root(base) : splat<V>(1);
  for (int i = 1; i < exponent.halves; i += 2) result = result * base;
  return result;
}

// ultralytics' complete IoU, with its epsilons, and at least 0.
struct CompleteIou {
  static constexpr double kEpsilon = 1e-7;

  template <class V>
  static FA_INLINE V height(const Box<V>& box) {
    return (box.y2 - box.y1) + ScalarOf<V>(kEpsilon);
  }

  template <class V>
  static FA_INLINE V angle(const Box<V>& box) {
    return arctangent((box.x2 - box.x1) / height(box));
  }

  template <class V>
  static FA_INLINE V of(const Box<V>& a, V a_angle, const Box<V>& b, V b_angle) {
    using Real = ScalarOf<V>;
    constexpr Real epsilon = Real(kEpsilon);
    const V shared = shared_area(a, b);
    const V areas = (a.x2 - a.x1) * height(a) + (b.x2 - b.x1) * height(b);
    const V plain = shared / ((areas - shared) + epsilon);
    const Box<V> hull = hull_of(a, b);
    const V w = hull.x2 - hull.x1, h = hull.y2 - hull.y1;
    const V x = ((b.x1 + b.x2) - a.x1) - a.x2, y = ((b.y1 + b.y2) - a.y1) - a.y2;
    const V apart = (x * x + y * y) * Real(0.25) / ((w * w + h * h) + epsilon);
    const V turn = b_angle - a_angle, shape = turn * turn * Real(0.4052847345693511);  // 4 / pi^2
    const V weight = shape / (((Real(1) - plain) + shape) + epsilon);
    return shared > Real(0) ? max_of(plain - (apart + shape * weight), V{}) : V{};
  }
};

// ultralytics ranks the anchors inside an object. TOOD ranks all, and then drops those outside.
template <class Team, bool Ultralytics>
struct TaskAligned {
  using V = typename Team::V;
  using Real = ScalarOf<V>;
  static constexpr bool kPoints = true, kStrides = false, kBoxes = true, kLabels = true;
  static constexpr bool kOpenClash = Ultralytics, kRescales = true;
  static constexpr Real kMargin = Real(Ultralytics ? 1e-9 : 0.01);
  static constexpr Real kEpsilon = Real(Ultralytics ? 1e-9 : 1e-7);

  const Scene<Team>& scene;

  FA_INLINE void prepare(Object<V>& o, int64_t, uint32_t) const {
    if (Ultralytics) o.own = CompleteIou::angle(o.box);
    if (!(scene.params.min_size > 0)) return;
    const V least = splat<V>(scene.params.min_size);
    const V x = max_of(o.box.x2 - o.box.x1, least) * Real(0.5);
    const V y = max_of(o.box.y2 - o.box.y1, least) * Real(0.5);
    o.zone = {o.x - x, o.y - y, o.x + x, o.y + y};
  }

  FA_INLINE void prepare(Anchor<V>& a, int64_t, uint32_t) const {
    if (Ultralytics) a.own[0] = CompleteIou::angle(a.box);
  }

  template <class W>
  static FA_INLINE W overlap(const Object<W>& o, const Anchor<W>& a) {
    return Ultralytics ? CompleteIou::of(o.box, o.own, a.box, a.own[0]) : iou(o.box, a.box, 0);
  }

  // At most 1, so a poor overlap rules an anchor out before its score is fetched.
  template <class W>
  FA_INLINE W score_factor(W score) const {
    const auto& params = scene.params;
    return power(params.logits ? sigmoid(score) : clamp(score, 0, 1), params.alpha);
  }

  template <class Claim>
  FA_INLINE void pick(const Object<Real>& object, Claim claim) const {
    const Object<V> o = Team::spread(object);
    typename Team::Best best(scene.params.top_k, Ranked<Real>::zero());
    scene.search(
        best, 0, scene.params.num_anchors,
        [&](const Bounds<V>& b) FA_LAMBDA {
          if (Ultralytics) return open_if<V>(holds(o.zone, b.points, kMargin));
          return open_if<V>(shared_area(o.box, b.boxes) > Real(0));
        },
        [&](int64_t first, uint32_t& lanes, const Anchor<V>& a) FA_LAMBDA {
          if (Ultralytics) lanes &= Team::bits(holds(o.zone, point_of(a), kMargin));
          if (lanes == 0) return V{};
          const V overlaps = overlap(o, a), floors = -power(overlaps, scene.params.beta);
          lanes &= Team::bits((overlaps > Real(0)) & (floors <= best.worst()));
          if (lanes == 0) return V{};
          return floors *
                 score_factor(scene.read(scene.params.scores, first, lanes, int64_t(object.label)));
        });
    best.for_each([&](int, uint32_t anchor) FA_LAMBDA {
      if (holds(object.zone, point_of(Team::row(scene.anchors, anchor)), kMargin)) claim(anchor);
    });
  }

  FA_INLINE V least_rank(const Object<V>& o, const Anchor<V>& a) const {
    return open_if<V>(holds(o.zone, point_of(a), kMargin));
  }

  template <class W, class Score>
  FA_INLINE W rank(const Object<W>& o, const Anchor<W>& a, Score) const {
    return -overlap(o, a);
  }

  template <class Score>
  FA_INLINE Outcome<Real> outcome(const Object<Real>& o, const Anchor<Real>& a, Score score) const {
    const Real value = overlap(o, a);
    return {score_factor(score()) * power(value, scene.params.beta), value};
  }
};

}  // namespace fastanchors::assigners
