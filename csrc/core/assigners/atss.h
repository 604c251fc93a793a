// ATSS: of the anchors nearest to an object on each level, it takes those whose IoU stands out.
#pragma once

#include "core/assigners/scene.h"

namespace fastanchors::assigners {

template <class Team>
struct Atss {
  using V = typename Team::V;
  using Real = ScalarOf<V>;
  static constexpr bool kPoints = false, kBoxes = true, kLabels = false;
  static constexpr bool kOpenClash = false, kRescales = false;

  const Scene<Team>& scene;

  FA_INLINE void prepare(Object<V>&, int64_t, uint32_t) const {}
  FA_INLINE void prepare(Anchor<V>&, int64_t, uint32_t) const {}

  template <class Claim>
  FA_INLINE void pick(const Object<Real>& object, Claim claim) const {
    const auto& params = scene.params;
    const Object<V> o = Team::spread(object);
    typename Team::template Notes<Ranked<Real>, kMaxAssignerLevels * kMaxPicks> notes;
    Ranked<Real>* const candidates = notes.data();  // with their IoUs as the costs
    int count = 0;
    // Strides usually double, so each level tells how far to look on the next. If that finds too
    // few, the level is searched again without a limit.
    Real limit = infinity<Real>();
    for (int level = 0; level < params.num_levels;) {
      typename Team::Best nearest(params.top_k, {limit, UINT32_MAX});
      scene.search(
          nearest, params.level_starts[level], params.level_starts[level + 1],
          [&](const Bounds<V>& b) FA_LAMBDA { return squared_distance(o, b.points); },
          [&](int64_t, uint32_t&, const Anchor<V>& a)
              FA_LAMBDA { return squared_distance(o, point_of(a)); });
      if (nearest.size() < params.top_k && limit < infinity<Real>()) {
        limit = infinity<Real>();
        continue;
      }
      limit = 6 * nearest.worst();
      ++level;
      nearest.for_each([&](int place, uint32_t anchor) FA_LAMBDA {
        candidates[count + place] = {iou(object.box, Team::row(scene.anchors, anchor).box, 0),
                                     anchor};
      });
      count += nearest.size();
    }

    // In double, the mean of equal floats is exact. One candidate has no deviation, and fails.
    double sum = 0, squares = 0;
    for (int i = 0; i < count; ++i) sum += candidates[i].cost;
    const double mean = sum / count;
    for (int i = 0; i < count; ++i) {
      squares += (candidates[i].cost - mean) * (candidates[i].cost - mean);
    }
    const Real threshold = Real(mean + square_root(squares / (count - 1)));
    Team::for_each(count, [&](int i) FA_LAMBDA {
      const Ranked<Real> candidate = candidates[i];
      const Box<Real> point = point_of(Team::row(scene.anchors, candidate.index));
      if (candidate.cost >= threshold && holds(object.box, point, Real(0.01))) {
        claim(candidate.index);
      }
    });
  }

  template <class Score>
  FA_INLINE Real rank(const Object<Real>& o, const Anchor<Real>& a, Score) const {
    return -iou(o.box, a.box, 0);
  }

  template <class Score>
  FA_INLINE Outcome<Real> outcome(const Object<Real>& o, const Anchor<Real>& a, Score) const {
    return {iou(o.box, a.box, 0), 0};
  }
};

}  // namespace fastanchors::assigners
