// What all assigners do, on every device:
//
//   read objects -> read and bound anchors -> each object picks -> settle clashes -> rescale
//
// A step is a number of tasks for each image, and a team (see scene.h) runs each task. Steps follow
// each other, and the tasks of one step may run in any order or at once.
//
// A rule says what differs:
//
//   kPoints, kBoxes, kLabels   which inputs it has
//   prepare       what it works out once for an object or an anchor
//   pick          which anchors an object claims
//   rank          who wins an anchor that is claimed twice: the lowest
//   kOpenClash    whether all objects then compete, and not only those that claimed it. If so,
//                 `least_rank` is a quick floor of `rank`, and infinite where one cannot compete
//   outcome       a matched anchor's target
//   kRescales     whether an object's targets are scaled so that the largest is its best overlap
#pragma once

#include "core/assigners/atss.h"
#include "core/assigners/fcos.h"
#include "core/assigners/simota.h"
#include "core/assigners/task_aligned.h"

namespace fastanchors::assigners {

template <class Team, class Rule>
struct ReadObjects {
  using V = typename Team::V;
  using Real = ScalarOf<V>;

  static FA_INLINE void run(const Scene<Team>& scene, int64_t vector) {
    const auto& params = scene.params;
    const int64_t first = vector * Team::kLanes;
    const uint32_t lanes = scene.lanes_in(first, 0, params.num_boxes);
    const Box<V> box = scene.read_boxes(params.boxes, first, lanes);
    const V labels = Team::gather([&](int lane) FA_LAMBDA {
      if (!(lanes >> lane & 1)) return Real(-1);
      if (!Rule::kLabels) return Real(0);
      const RowView& view = params.labels;
      const int64_t at = view.offset(scene.image, first + lane);
      const double label = view.is_floating() ? view.real<double>(at) : double(view.integer(at));
      return label >= 0 && label < double(params.classes) ? Real(int32_t(label)) : Real(-1);
    });
    Object<V> object{box, box, midpoint(box.x1, box.x2), midpoint(box.y1, box.y2), {}, labels};
    if (params.rule != AssignerRule::Oriented) {  // whose `prepare` knows its solid boxes
      object.label = (is_finite(box) & Upright<Real>{1, 0}.has_area(box)) ? labels : splat<V>(-1);
    }
    Rule{scene}.prepare(object, first, lanes);
    Team::store(scene.objects, vector, object);
  }
};

template <class Team, class Rule>
struct ReadAnchors {
  using V = typename Team::V;
  using Real = ScalarOf<V>;

  static FA_INLINE void run(const Scene<Team>& scene, int64_t bundle) {
    const auto& params = scene.params;
    const int64_t first = bundle * Team::kLanes;
    Anchor<V> a{splat<V>(NAN), V{}, splat<V>(1), splat<V>(1), {}, {}};
    if (const uint32_t lanes = scene.lanes_in(first, 0, params.num_anchors)) {
      if (Rule::kBoxes) a.box = scene.read_boxes(params.anchor_boxes, first, lanes);
      a.x =
          Rule::kPoints ? scene.read(params.points, first, lanes, 0) : midpoint(a.box.x1, a.box.x2);
      a.y =
          Rule::kPoints ? scene.read(params.points, first, lanes, 1) : midpoint(a.box.y1, a.box.y2);
      if (params.has_strides) {
        a.stride_x = scene.read(params.points, first, lanes, 2);
        a.stride_y = scene.read(params.points, first, lanes, 3);
      }
      const V exists = Team::gather([&](int lane) { return Real(lanes >> lane & 1); });
      const auto usable = is_finite(a.box) & is_finite(Box<V>{a.x, a.y, a.stride_x, a.stride_y}) &
                          (min_of(min_of(a.stride_x, a.stride_y), exists) > Real(0));
      a.x = usable ? a.x : splat<V>(NAN);
      Rule{scene}.prepare(a, first, lanes);
    }
    Team::store(scene.anchors, bundle, a);
    Team::set_row(scene.bundles, bundle, scene.merged(bounds_of(a)));
    Team::for_each(Team::kLanes, [&](int lane) { scene.claims[first + lane] = 0; });
  }
};

template <class Team>
struct BoundSections {
  using Real = ScalarOf<typename Team::V>;

  static FA_INLINE void run(const Scene<Team>& scene, int64_t section) {
    Bounds<Real> bounds{nowhere<Real>(), nowhere<Real>(), 0, 0, 0};
    if (section < scene.num_sections) bounds = scene.merged(Team::load(scene.bundles, section));
    Team::set_row(scene.sections, section, bounds);
  }
};

template <class Team, class Rule, class Real = ScalarOf<typename Team::V>>
FA_INLINE Ranked<Real> ranked(const Scene<Team>& scene, uint32_t object, int64_t anchor) {
  const Object<Real> o = Team::row(scene.objects, object);
  const auto score = [&]() FA_LAMBDA { return scene.score(anchor, o.label); };
  return {Rule{scene}.rank(o, Team::row(scene.anchors, anchor), score), object};
}

template <class Team, class Rule>
struct Pick {
  static FA_INLINE void run(const Scene<Team>& scene, int64_t number) {
    const auto object = Team::row(scene.objects, number);
    if (object.label < 0) return;
    // The claim that stands at the end does not depend on the order in which they come.
    Rule{scene}.pick(object, [&](uint32_t anchor) FA_LAMBDA {
      uint32_t expected = 0, next = uint32_t(number) + 1;
      for (uint32_t held;
           (held = Team::exchange_if(scene.claims + anchor, expected, next)) != expected;
           expected = held) {
        if constexpr (Rule::kOpenClash) {
          if (held & kContested) return;
          next = held | kContested;
        } else {
          const auto rival = ranked<Team, Rule>(scene, held - 1, anchor);
          if (rival.before(ranked<Team, Rule>(scene, next - 1, anchor))) return;
        }
      }
    });
  }
};

template <class Team, class Rule>
struct Settle {
  using V = typename Team::V;
  using Real = ScalarOf<V>;

  static FA_INLINE uint32_t winner(const Scene<Team>& scene, int64_t anchor, uint32_t claimant) {
    const Rule rule{scene};
    const RowView& scores = scene.params.scores;
    const Anchor<V> a = Team::spread(Team::row(scene.anchors, anchor));
    Ranked<Real> best = ranked<Team, Rule>(scene, claimant, anchor);
    for (int64_t vector = 0; vector < scene.object_vectors; ++vector) {
      const auto& o = Team::load(scene.objects, vector);
      const uint32_t lanes =
          Team::bits((o.label >= Real(0)) & !(rule.least_rank(o, a) > best.cost));
      if (lanes == 0) continue;
      const V ranks = rule.rank(o, a, [&]() FA_LAMBDA {
        return Team::read(scores, lanes, [&](int lane) FA_LAMBDA {
          return scores.offset(scene.image, anchor, int64_t(Team::own(o.label, lane)));
        });
      });
      scene.for_each_lane(lanes & Team::bits(ranks <= best.cost), [&](int lane) FA_LAMBDA {
        const Ranked<Real> rival{Team::lane(ranks, lane), uint32_t(vector * Team::kLanes + lane)};
        if (rival.before(best)) best = rival;
      });
    }
    return best.index;
  }

  static FA_INLINE void run(const Scene<Team>& scene, int64_t bundle) {
    const auto& params = scene.params;
    const int64_t first = bundle * Team::kLanes;
    uint32_t* const claims = scene.claims + first;
    if constexpr (Rule::kOpenClash) {
      const uint32_t contested = Team::vote([&](int lane) { return claims[lane] >= kContested; });
      scene.for_each_lane(contested, [&](int lane) FA_LAMBDA {
        const uint32_t object = winner(scene, first + lane, claims[lane] - kContested - 1);
        Team::for_each(1, [&](int) { claims[lane] = object + 1; });
      });
    }
    Team::for_each(Team::kLanes, [&](int lane) FA_LAMBDA {
      const int64_t anchor = first + lane, at = scene.image * params.num_anchors + anchor;
      if (anchor >= params.num_anchors) return;
      params.matches[at] = kBackground;
      params.targets[at] = 0;
      if (claims[lane] == 0) return;
      const Object<Real> o = Team::row(scene.objects, claims[lane] - 1);
      const auto score = [&]() FA_LAMBDA { return scene.score(anchor, o.label); };
      const Outcome<Real> outcome = Rule{scene}.outcome(o, Team::row(scene.anchors, anchor), score);
      if (Rule::kRescales) {
        scene.outcomes[anchor] = outcome;
      } else {
        params.matches[at] = claims[lane] - 1;
        params.targets[at] = outcome.target;
      }
    });
  }
};

// An object finds its anchors again, as a clash may have given it some that it never picked.
template <class Team, class Rule>
struct Rescale {
  using V = typename Team::V;
  using Real = ScalarOf<V>;

  static FA_INLINE void run(const Scene<Team>& scene, int64_t number) {
    const auto& params = scene.params;
    const Object<Real> object = Team::row(scene.objects, number);
    if (object.label < 0) return;
    const Box<V> zone = splat_box<V>(object.zone);
    const auto for_each_won = [&](auto visit) FA_LAMBDA {
      scene.walk(
          0, params.num_anchors,
          [&](const Bounds<V>& b) FA_LAMBDA { return open_if<V>(holds(zone, b.points, 0)); },
          [] { return Real(0); },
          [&](int64_t first, uint32_t, const Anchor<V>&) FA_LAMBDA {
            const uint32_t won = Team::vote(
                [&](int lane) { return scene.claims[first + lane] == uint32_t(number) + 1; });
            scene.for_each_lane(won, [&](int lane) FA_LAMBDA {
              const Outcome<Real> outcome = scene.outcomes[first + lane];
              if (outcome.target >= 0) visit(uint32_t(first + lane), outcome);
            });
          });
    };
    Outcome<Real> most{0, 0};
    const auto note = [&](uint32_t, Outcome<Real> outcome) FA_LAMBDA {
      most = {max_of(most.target, outcome.target), max_of(most.overlap, outcome.overlap)};
    };
    const auto write = [&](uint32_t anchor, Outcome<Real> outcome) FA_LAMBDA {
      const int64_t at = scene.image * params.num_anchors + anchor;
      params.matches[at] = number;
      params.targets[at] = outcome.target * most.overlap / (most.target + Rule::kEpsilon);
    };

    if (params.max_per_object == 0) {
      for_each_won(note);
      return for_each_won([&](uint32_t anchor, Outcome<Real> outcome) FA_LAMBDA {
        Team::for_each(1, [&](int) { write(anchor, outcome); });
      });
    }
    typename Team::Best best(params.max_per_object, Ranked<Real>::zero());
    for_each_won([&](uint32_t anchor, Outcome<Real> outcome)
                     FA_LAMBDA { best.offer({-outcome.target, anchor}); });
    for (int i = best.size(); i-- > 0;) note(0, scene.outcomes[best.index(i)]);
    best.for_each([&](int, uint32_t anchor) FA_LAMBDA { write(anchor, scene.outcomes[anchor]); });
  }
};

template <class Team, class Rule, class Real, class Run>
void run_rule(const AssignerParams<Real>& params, const Tables<Team>& tables, Run run) {
  run(ReadObjects<Team, Rule>{}, tables.object_vectors);
  run(ReadAnchors<Team, Rule>{}, tables.num_bundles);
  run(BoundSections<Team>{}, tables.section_vectors * Team::kLanes);
  run(Pick<Team, Rule>{}, params.num_boxes);
  run(Settle<Team, Rule>{}, tables.num_bundles);
  if constexpr (Rule::kRescales) run(Rescale<Team, Rule>{}, params.num_boxes);
}

// Calls run(step, tasks for each image) for each step.
template <class Team, class Real, class Run>
void run_steps(const AssignerParams<Real>& params, const Tables<Team>& tables, Run run) {
  switch (params.rule) {
    case AssignerRule::Ultralytics:
      return run_rule<Team, TaskAligned<Team, ByCompleteIou>>(params, tables, run);
    case AssignerRule::Tood:
      return run_rule<Team, TaskAligned<Team, ByIou>>(params, tables, run);
    case AssignerRule::Oriented:
      return run_rule<Team, TaskAligned<Team, ByProbIou>>(params, tables, run);
    case AssignerRule::Yolox:
      return run_rule<Team, SimOta<Team, false>>(params, tables, run);
    case AssignerRule::Rtmdet:
      return run_rule<Team, SimOta<Team, true>>(params, tables, run);
    case AssignerRule::Atss:
      return run_rule<Team, Atss<Team>>(params, tables, run);
    case AssignerRule::Fcos:
      return run_rule<Team, Fcos<Team>>(params, tables, run);
  }
}

}  // namespace fastanchors::assigners
