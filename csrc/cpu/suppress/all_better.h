// NMS that is not greedy, within one group: a member goes if any better one overlaps it too much.
//
// Each member sweeps those near it, whether it stays or not. In a crowd that would take quadratic
// time, so once the budget is spent, each of the rest looks in a tree for one that suppresses it.
#pragma once

#include <utility>

#include "cpu/index/hull_tree.h"
#include "cpu/suppress/greedy_grid.h"

namespace fastanchors::FA_ISA {

template <class Real, class Overlap>
class AllBetter {
  using V = Vec<Real>;
  static constexpr bool kTubes = !kIsHulled<Overlap>;

 public:
  AllBetter(const Members<Real>& members, const Overlap& geometry, Real threshold, Runtime& runtime)
      : members_(members), geometry_(geometry), threshold_(threshold), runtime_(runtime) {}

  // The numbers of the members that stay: at most `limit`.
  std::vector<uint32_t> run(size_t limit) {
    const CenterIndex<Real, Overlap, kTubes> index(members_, geometry_, threshold_, runtime_);
    const auto place = [of = index.places()](int64_t i) { return of[i]; };
    const RowBlocks<Real, Overlap, kTubes> blocks(members_, geometry_, threshold_, place);
    const Marks<Real> gone(members_.size);
    SweepBudget budget(members_.size);
    std::vector<uint32_t> kept;
    uint32_t next = 0;
    for (; next < members_.size && kept.size() < limit && !budget.is_spent(); ++next) {
      if (!gone.has(place(next))) kept.push_back(next);
      gone.add(place(next));
      const Real* row = members_[next];
      const int64_t cost =
          blocks.sweep(row, gone, [&](auto sweep) FA_BODY { index.for_each_run_near(row, sweep); });
      overlaps_ += cost * kLanes<Real>;
      budget.spend(cost);
    }
    runtime_.count("all better: grid");

    if (next < members_.size && kept.size() < limit) {
      const std::vector<HullTree<Real>> trees = frame_trees(members_, geometry_);
      for (; next < members_.size && kept.size() < limit; ++next) {
        if (!gone.has(place(next)) && !is_suppressed(next, trees)) kept.push_back(next);
      }
      runtime_.count("all better: tree");
      runtime_.count("bounds", bounds_);
    }
    runtime_.count("overlaps", overlaps_ * geometry_.frames);
    return kept;
  }

 private:
  bool is_suppressed(uint32_t member, const std::vector<HullTree<Real>>& trees) {
    const typename Overlap::Pruning pruning(geometry_, threshold_);
    const Real* rivals[kLanes<Real>];
    int count = 0;
    for (int frame = 0; frame < geometry_.frames; ++frame) {
      const Box<Real> hull = geometry_.frame_hull(box_at(members_[member] + 4 * frame));
      if (!is_somewhere(hull)) continue;
      const Box<V> own = splat_box<V>(hull);
      const bool stays = trees[frame].search(
          [&](const HullBounds<V>& others) FA_BODY { return pruning.may_exceed(own, others); },
          [&](uint32_t other) {
            if (other < member) rivals[count++] = members_[other];
            return count < kLanes<Real> || !any_suppresses(rivals, std::exchange(count, 0), member);
          },
          bounds_);
      if (!stays) return true;
    }
    return count > 0 && any_suppresses(rivals, count, member);
  }

  __attribute__((noinline)) bool any_suppresses(const Real* const* rivals, int count,
                                                uint32_t member) {
    overlaps_ += count;
    const auto others = [&](int quad) FA_BODY {
      return load_boxes<Real>([&](int i) { return rivals[i < count ? i : 0] + 4 * quad; });
    };
    const V overlap = geometry_.template overlap<V>(others, splat_frames_of(members_[member]));
    return mask_bits(overlap > threshold_) != 0;
  }

  const Members<Real> members_;
  const Overlap geometry_;
  const Real threshold_;
  Runtime& runtime_;
  int64_t overlaps_ = 0, bounds_ = 0;
};

}  // namespace fastanchors::FA_ISA
