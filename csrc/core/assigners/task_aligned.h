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

// An object's places in `own` for the least that a side counts as, and the least stride it takes.
constexpr int kLeastSize = 2, kLeastStride = 3;

// Each of the next types says how a form of the rule measures: what it works out once for an object
// and an anchor, their overlap, and whether the anchor's point is inside.

template <bool Ultralytics>
struct ByUprightBoxes {
  static constexpr bool kUltralytics = Ultralytics;
  static constexpr double kMargin = Ultralytics ? 1e-9 : 0.01;

  template <class Team, class V>
  static FA_INLINE void prepare(const Scene<Team>&, Object<V>& o, int64_t, uint32_t) {
    using Real = ScalarOf<V>;
    if (Ultralytics) o.own[0] = CompleteIou::angle(o.box);
    const V least = o.own[kLeastSize];
    const V x = max_of(o.box.x2 - o.box.x1, least) * Real(0.5);
    const V y = max_of(o.box.y2 - o.box.y1, least) * Real(0.5);
    const auto widened = least > Real(0);
    o.zone = {widened ? o.x - x : o.box.x1, widened ? o.y - y : o.box.y1,
              widened ? o.x + x : o.box.x2, widened ? o.y + y : o.box.y2};
  }

  template <class Team, class V>
  static FA_INLINE void prepare(const Scene<Team>&, Anchor<V>& a, int64_t, uint32_t) {
    if (Ultralytics) a.own[0] = CompleteIou::angle(a.box);
  }

  template <class V>
  static FA_INLINE V overlap(const Object<V>& o, const Anchor<V>& a) {
    return Ultralytics ? CompleteIou::of(o.box, o.own[0], a.box, a.own[0]) : iou(o.box, a.box, 0);
  }

  template <class V>
  static FA_INLINE auto is_inside(const Object<V>& o, const Anchor<V>& a) {
    return holds(o.zone, point_of(a), kMargin);
  }
};

using ByCompleteIou = ByUprightBoxes<true>;
using ByIou = ByUprightBoxes<false>;

// Here a `box` is (cx, cy, w, h), with a width of 0 if it overlaps nothing, and `own` is the
// direction of that width. An object's zone is the hull of the points that are inside.
struct ByProbIou {
  static constexpr bool kUltralytics = true;
  static constexpr double kMargin = 0;

  template <class Team, class V>
  static FA_INLINE void prepare(const Scene<Team>& scene, Object<V>& o, int64_t first,
                                uint32_t lanes) {
    using Real = ScalarOf<V>;
    RotatedBox<V> box = turn(o, scene.read(scene.params.boxes, first, lanes, 4), scene.params);
    o.label = box.area > Real(0) ? o.label : splat<V>(-1);
    box.width = max_of(box.width, o.own[kLeastSize]);
    box.height = max_of(box.height, o.own[kLeastSize]);
    o.zone = Polygon<Real>{{}, Measure::IoU}.template hull<V>(
        [&](int i) FA_LAMBDA { return box.quad(i); });
  }

  // A head without bins can predict negative sides, and a Gaussian has only their squares.
  template <class Team, class V>
  static FA_INLINE void prepare(const Scene<Team>& scene, Anchor<V>& a, int64_t first,
                                uint32_t lanes) {
    a.box = {a.box.x1, a.box.y1, absolute(a.box.x2), absolute(a.box.y2)};
    const V angle = scene.read(scene.params.anchor_boxes, first, lanes, 4);
    a.x = is_finite(turn(a, angle, scene.params)) ? a.x : splat<V>(NAN);
  }

  template <class V>
  static FA_INLINE V overlap(const Object<V>& o, const Anchor<V>& a) {
    return Gaussian<ScalarOf<V>>{}.template overlap<V>(quads_of(o), quads_of(a));
  }

  // A point on a side is inside.
  template <class V>
  static FA_INLINE auto is_inside(const Object<V>& o, const Anchor<V>& a) {
    const V x = a.x - o.box.x1, y = a.y - o.box.y1, least = o.own[kLeastSize];
    const V along = x * o.own[0] + y * o.own[1], across = y * o.own[0] - x * o.own[1];
    return (absolute(along) <= ScalarOf<V>(0.5) * max_of(o.box.x2, least)) &
           (absolute(across) <= ScalarOf<V>(0.5) * max_of(o.box.y2, least));
  }

 private:
  template <class Row, class V>
  static FA_INLINE RotatedBox<V> turn(Row& row, V angle,
                                      const AssignerParams<ScalarOf<V>>& params) {
    const auto box =
        rotated_box(row.box.x1, row.box.y1, row.box.x2, row.box.y2, angle, params.rotation);
    row.box.x2 = box.area > ScalarOf<V>(0) ? box.width : V{};
    row.own[0] = box.cos;
    row.own[1] = box.sin;
    return box;
  }

  template <template <class> class Row, class V>
  static FA_INLINE auto quads_of(const Row<V>& row) {
    return [&row](int i) FA_LAMBDA {
      return i == 0 ? row.box : Box<V>{V{}, row.own[0], row.own[1], row.box.x2 * row.box.y2};
    };
  }
};

// ultralytics ranks the anchors inside an object. TOOD ranks all, and then drops those outside.
template <class Team, class By>
struct TaskAligned {
  using V = typename Team::V;
  using Real = ScalarOf<V>;
  static constexpr bool kPoints = true, kBoxes = true, kLabels = true;
  static constexpr bool kOpenClash = By::kUltralytics, kRescales = true;
  static constexpr Real kEpsilon = Real(By::kUltralytics ? 1e-9 : 1e-7);

  const Scene<Team>& scene;

  FA_INLINE void prepare(Object<V>& o, int64_t first, uint32_t lanes) const {
    const auto& params = scene.params;
    o.own[kLeastSize] = splat<V>(params.min_size);
    if (params.overridden) {
      const V size = max_of(scene.read(params.overrides, first, lanes, 0), o.own[kLeastSize]);
      o.own[kLeastSize] = min_of(size, splat<V>(kMaxSetting));
      o.own[kLeastStride] = scene.read(params.overrides, first, lanes, 1);
    }
    By::prepare(scene, o, first, lanes);
  }

  FA_INLINE void prepare(Anchor<V>& a, int64_t first, uint32_t lanes) const {
    By::prepare(scene, a, first, lanes);
  }

  template <class W>
  FA_INLINE auto is_inside(const Object<W>& o, const Anchor<W>& a) const {
    return By::is_inside(o, a) & (min_of(a.stride_x, a.stride_y) >= o.own[kLeastStride]);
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
          if (By::kUltralytics) return open_if<V>(holds(o.zone, b.points, By::kMargin));
          return open_if<V>(shared_area(o.box, b.boxes) > Real(0));
        },
        [&](int64_t first, uint32_t& lanes, const Anchor<V>& a) FA_LAMBDA {
          if (By::kUltralytics) lanes &= Team::bits(is_inside(o, a));
          if (lanes == 0) return V{};
          const V overlaps = By::overlap(o, a), floors = -power(overlaps, scene.params.beta);
          lanes &= Team::bits((overlaps > Real(0)) & (floors <= best.worst()));
          if (lanes == 0) return V{};
          return floors *
                 score_factor(scene.read(scene.params.scores, first, lanes, int64_t(object.label)));
        });
    best.for_each([&](int, uint32_t anchor) FA_LAMBDA {
      if (is_inside(object, Team::row(scene.anchors, anchor))) claim(anchor);
    });
  }

  FA_INLINE V least_rank(const Object<V>& o, const Anchor<V>& a) const {
    return open_if<V>(is_inside(o, a));
  }

  template <class W, class Score>
  FA_INLINE W rank(const Object<W>& o, const Anchor<W>& a, Score) const {
    return -By::overlap(o, a);
  }

  template <class Score>
  FA_INLINE Outcome<Real> outcome(const Object<Real>& o, const Anchor<Real>& a, Score score) const {
    const Real value = By::overlap(o, a);
    return {score_factor(score()) * power(value, scene.params.beta), value};
  }
};

}  // namespace fastanchors::assigners
