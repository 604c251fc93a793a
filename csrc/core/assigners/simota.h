// SimOTA: an object takes its k cheapest anchors, where k is the sum of its largest IoUs.
#pragma once

#include "core/assigners/scene.h"
#include "core/math.h"

namespace fastanchors::assigners {

// A score's probability, and its cross-entropies with 1 and with 0.
template <class V>
struct Entropies {
  V probability, present, absent;

  static FA_INLINE Entropies of(V score, bool logits) {
    using Real = ScalarOf<V>;
    if (!logits) {
      return {score, clamp(-logarithm(score), 0, 100), clamp(-logarithm(Real(1) - score), 0, 100)};
    }
    const V small = exponential(min_of(score, -score)), rest = logarithm(Real(1) + small);
    return {(score > Real(0) ? splat<V>(1) : small) / (Real(1) + small), max_of(V{}, -score) + rest,
            max_of(V{}, score) + rest};
  }
};

// YOLOX keeps an object to its centre by a large penalty. RTMDet's grows with the distance, and
// its class cost aims at the IoU in place of 1.
//
// The class cost is a sum over all classes, of which only the object's own term depends on the
// object. So an anchor holds the sum with every class absent.
template <class Team, bool Soft>
struct SimOta {
  using V = typename Team::V;
  using Real = ScalarOf<V>;
  static constexpr bool kPoints = true, kBoxes = true, kLabels = true;
  static constexpr bool kOpenClash = true, kRescales = false;
  static constexpr Real kPenalty = 1e5, kLn10 = Real(2.302585092994046);

  const Scene<Team>& scene;

  FA_INLINE void prepare(Object<V>& o, int64_t first, uint32_t lanes) const {
    if (!scene.params.overridden) return;
    o.x = scene.read(scene.params.overrides, first, lanes, 0);
    o.y = scene.read(scene.params.overrides, first, lanes, 1);
    o.label = is_finite(Box<V>{o.x, o.y, o.x, o.y}) ? o.label : splat<V>(-1);
  }

  template <class W>
  FA_INLINE auto is_central(const Object<W>& o, const Bounds<W>& b) const {
    const W x = b.stride_x * scene.params.radius, y = b.stride_y * scene.params.radius;
    return holds(Box<W>{o.x - x, o.y - y, o.x + x, o.y + y}, b.points, 0);
  }

  FA_INLINE auto reaches(const Object<V>& o, const Bounds<V>& b) const {
    if constexpr (Soft) {
      return holds(o.box, b.points, 0);
    } else {
      return holds(o.box, b.points, 0) | is_central(o, b);
    }
  }

  template <class W>
  static FA_INLINE W absent_cost(const Entropies<W>& e) {
    return Soft ? e.absent * (e.probability * e.probability) : e.absent;
  }

  // Only an anchor that some object reaches may be taken, but then by any object.
  FA_INLINE void prepare(Anchor<V>& a, int64_t first, uint32_t) const {
    const Bounds<V> each = bounds_of(a), all = Team::spread(scene.merged(each));
    const uint32_t usable = Team::bits(a.x == a.x);
    V x = splat<V>(NAN);
    for (int64_t i = 0; i < scene.object_vectors && Team::bits(x == x) != usable; ++i) {
      const auto& objects = Team::load(scene.objects, i);
      const uint32_t near = Team::bits((objects.label >= Real(0)) & reaches(objects, all));
      scene.for_each_lane(near, [&](int lane) FA_LAMBDA {
        const Object<V> o = Team::spread(Team::row(scene.objects, i * Team::kLanes + lane));
        x = reaches(o, each) ? a.x : x;
      });
    }
    if (const uint32_t lanes = Team::bits(x == x)) {
      a.own[0] = ordered_sum<V>(scene.params.classes, [&](int64_t label) FA_LAMBDA {
        const V scores = scene.read(scene.params.scores, first, lanes, label);
        return absent_cost(Entropies<V>::of(scores, scene.params.logits));
      });
    }
    a.x = a.own[0] == a.own[0] ? x : splat<V>(NAN);
  }

  template <class W>
  FA_INLINE W distance_exponent(const Object<W>& o, const Bounds<W>& b) const {
    return (square_root(squared_distance(o, b.points)) / b.stride_x - scene.params.radius) * kLn10;
  }

  template <class W>
  FA_INLINE W penalty(const Object<W>& o, const Bounds<W>& b) const {
    return holds(o.box, b.points, 0) & is_central(o, b) ? W{} : splat<W>(kPenalty);
  }

  template <class W, class Score>
  FA_INLINE W rank(const Object<W>& o, const Anchor<W>& a, Score score) const {
    const auto& params = scene.params;
    const W overlap = iou(o.box, a.box, 0);
    const auto e = Entropies<W>::of(score(), params.logits);
    const W miss = overlap - e.probability;
    const W own =
        Soft ? (overlap * e.present + (Real(1) - overlap) * e.absent) * (miss * miss) : e.present;
    const W classes = max_of(W{}, (a.own[0] - absent_cost(e)) + own);
    const W fit =
        classes * params.class_weight - logarithm(overlap + Real(1e-7)) * params.iou_weight;
    const Bounds<W> b{point_of(a), a.box, a.stride_x, a.stride_y, W{}};
    return fit + (Soft ? exponential(distance_exponent(o, b)) : penalty(o, b));
  }

  // From -log(x) >= 1 - x and exp(y) > y + y^3 / 8.
  FA_INLINE V floor(const Object<V>& o, const Bounds<V>& b) const {
    const V most = most_iou(o, b);
    const V fit = (most > Real(0) ? Real(0.999) - most : splat<V>(16)) * scene.params.iou_weight;
    if (!Soft) return fit + penalty(o, b);
    const V y = max_of(distance_exponent(o, b), V{});
    return fit + (y + y * y * y * Real(0.125));
  }

  FA_INLINE V least_rank(const Object<V>& o, const Anchor<V>& a) const {
    return floor(o, bounds_of(a));
  }

  template <class Claim>
  FA_INLINE void pick(const Object<Real>& object, Claim claim) const {
    const auto& params = scene.params;
    const Object<V> o = Team::spread(object);
    typename Team::Best largest(params.top_k, Ranked<Real>::zero());
    scene.search(
        largest, 0, params.num_anchors,
        [&](const Bounds<V>& b) FA_LAMBDA {
          const V most = most_iou(o, b);
          return most > Real(0) ? -most : splat<V>(infinity<Real>());
        },
        [&](int64_t, uint32_t&, const Anchor<V>& a) FA_LAMBDA { return -iou(o.box, a.box, 0); });
    Real sum = 0;
    for (int i = 0, count = largest.size(); i < count; ++i) sum -= largest.cost(i);

    typename Team::Best cheapest(int(clamp(sum, 1, Real(params.top_k))), Ranked<Real>::last());
    scene.search(
        cheapest, 0, params.num_anchors, [&](const Bounds<V>& b) FA_LAMBDA { return floor(o, b); },
        [&](int64_t first, uint32_t& lanes, const Anchor<V>& a) FA_LAMBDA {
          return rank(o, a, [&]() FA_LAMBDA {
            return scene.read(params.scores, first, lanes, int64_t(object.label));
          });
        });
    cheapest.for_each([&](int, uint32_t anchor) FA_LAMBDA { claim(anchor); });
  }

  template <class Score>
  FA_INLINE Outcome<Real> outcome(const Object<Real>& o, const Anchor<Real>& a, Score) const {
    return {iou(o.box, a.box, 0), 0};
  }
};

}  // namespace fastanchors::assigners
