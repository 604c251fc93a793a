// Greedy NMS over a HullTree for each frame, for the scenes that defeat a grid.
#pragma once

#include <numeric>

#include "core/runtime.h"
#include "cpu/index/hull_tree.h"

namespace fastanchors::FA_ISA {

template <class Real, class Overlap>
class TreeGreedy {
  using V = Vec<Real>;
  using Pruning = typename Overlap::Pruning;
  // A frame's search is broken off at so many hits at first, and then at four times as many.
  static constexpr int64_t kFirstHits = 32;
  // When a frame hits more than one in so many of the later members, they are all compared.
  static constexpr int64_t kCrowdedShare = 32;
  static constexpr uint32_t kGone = UINT32_MAX;

 public:
  TreeGreedy(const Members<Real>& members, const Overlap& geometry, Real threshold)
      : members_(members),
        geometry_(geometry),
        threshold_(threshold),
        trees_(frame_trees(members, geometry)),
        listed_by_(members.size),
        frames_(geometry.frames) {
    std::iota(frames_.begin(), frames_.end(), 0);
  }

  // The arguments and the result are those of greedy_nms.
  int64_t run(int64_t limit, uint32_t* kept, Runtime& runtime) {
    int64_t count = 0;
    for (uint32_t i = 0; i < members_.size && count < limit; ++i) {
      if (listed_by_[i] == kGone) continue;
      list_rivals(i);
      mark_suppressed(members_[i]);
      kept[count++] = uint32_t(members_.row(i));
    }
    runtime.count("greedy: tree");
    runtime.count("greedy: frames passed over", passed_over_);
    runtime.count("overlaps", overlaps_ * geometry_.frames);
    runtime.count("bounds", bounds_);
    return count;
  }

 private:
  // Lists the later members that `kept` may suppress. A frame in which very many tubes meet, as
  // where padding has an area, is passed over if the other frames can tell.
  void list_rivals(uint32_t kept) {
    rivals_.clear();
    // The frames that the last tube passed over are usually the ones.
    if (passed_over_ > 0 && search_the_rest(kept, kFirstHits)) return;
    passed_over_ = 0;
    const Pruning pruning(geometry_, threshold_);
    auto crowded = frames_.begin();  // the searches before it came to their end
    for (int64_t most = kFirstHits;;) {
      for (auto frame = crowded; frame != frames_.end(); ++frame) {
        if (search(kept, *frame, pruning, most)) std::iter_swap(crowded++, frame);
      }
      if (crowded == frames_.end()) return;
      const int32_t left = int32_t(frames_.end() - crowded);
      if (Pruning(geometry_, threshold_, left).is_possible()) {
        passed_over_ = left;
        search_the_rest(kept, members_.size);
        return;
      }
      most *= 4;
      if (most * kCrowdedShare > members_.size - kept) break;
    }
    for (uint32_t other = kept + 1; other < members_.size; ++other) list(kept, other);
  }

  bool search_the_rest(uint32_t kept, int64_t most) {
    const Pruning pruning(geometry_, threshold_, passed_over_);
    return std::all_of(frames_.begin(), frames_.end() - passed_over_,
                       [&](int frame) { return search(kept, frame, pruning, most); });
  }

  // False if the frame has more than `most` hits.
  bool search(uint32_t kept, int frame, const Pruning& pruning, int64_t most) {
    const Box<Real> hull = geometry_.frame_hull(box_at(members_[kept] + 4 * frame));
    if (!is_somewhere(hull)) return true;
    const Box<V> own = splat_box<V>(hull);
    return trees_[frame].search([&](const HullBounds<V>& others)
                                    FA_BODY { return pruning.may_exceed(own, others); },
                                [&](uint32_t other) {
                                  if (other > kept) list(kept, other);
                                  return --most >= 0;
                                },
                                bounds_);
  }

  FA_INLINE void list(uint32_t kept, uint32_t other) {
    if (listed_by_[other] > kept) return;
    listed_by_[other] = kept + 1;
    rivals_.push_back(other);
  }

  void mark_suppressed(const Real* row) {
    const auto own = splat_frames_of(row);
    overlaps_ += int64_t(rivals_.size());
    for_each_vector<Real>(rivals_.size(), [&](int64_t, auto lane) {
      const Real* rows[kLanes<Real>];
      for (int i = 0; i < kLanes<Real>; ++i) rows[i] = members_[rivals_[lane(i)]];
      const V overlap = geometry_.template overlap<V>(own, [&](int frame) FA_BODY {
        return load_boxes<Real>([&](int i) { return rows[i] + 4 * frame; });
      });
      for_each_bit(mask_bits(overlap > threshold_),
                   [&](int i) { listed_by_[rivals_[lane(i)]] = kGone; });
    });
  }

  const Members<Real> members_;
  const Overlap geometry_;
  const Real threshold_;
  const std::vector<HullTree<Real>> trees_;
  std::vector<uint32_t> listed_by_;  // 1 + the last kept member that listed each, or kGone
  std::vector<uint32_t> rivals_;
  std::vector<int> frames_;  // in any order, but those that are passed over come last
  int32_t passed_over_ = 0;
  int64_t overlaps_ = 0, bounds_ = 0;
};

}  // namespace fastanchors::FA_ISA
