// One block finds an image's next picks. Its window is every candidate whose key is at most some
// bound. No score rises, so until the window's best falls beyond that bound, no other can be
// picked.
//
// Picks are made in rounds. A candidate is picked when it is the best among its own neighbours and
// among those of each of them. So a score decays at most once in a round, and by the picks in their
// serial order, which keeps its bits.
#pragma once

#include "cuda/soft/plan.cuh"

namespace fastanchors::cuda::soft {

template <class Real>
struct WindowMemory {
  // A candidate with more neighbours counts all the window as such.
  static constexpr uint32_t kListed = sizeof(Real) == 4 ? 28 : 16;

  struct Rounds {
    Key<Real> keys[kWindow];
    Key<Real> warp_bests[kPhasedWarps];
    Key<Real> bound;
    uint32_t best_near[kWindow];  // the box that is best among each one's neighbours and itself
    uint32_t size;
    bool picked[kWindow];
  };

  union {
    Staged<Real> staged;
    Rounds rounds;
  };
  uint32_t slots[kWindow];  // in the image's keys
  uint16_t neighbors[kListed][kWindow];
};

template <class Real>
class Window {
  using K = Key<Real>;
  using Memory = WindowMemory<Real>;
  // The rank, among the threads' best keys, of a bound that takes about 450.
  static constexpr uint32_t kUsualRank = 300;
  // Beyond so many candidates, only the words with a good key are read.
  static constexpr uint32_t kFewCandidates = kWarp * kWindow;

 public:
  FA_DEVICE Window(const Plan<Real>& plan, int64_t image)
      : plan_(plan),
        image_(image),
        progress_(plan.progress[image]),
        keys_(plan.keys + image * plan.given.count),
        memory_(block_shared<Memory>()),
        rounds_(memory_.rounds) {}

  // Tells whether the image needs another window. It ends with a barrier.
  FA_DEVICE bool run() {
    const K bound = choose();
    const K pick = resolve(bound);
    const uint32_t rank = rank_of(pick, size_);
    if (pick != kGone<Real>) {
      keys_[memory_.slots[thread_id()]] = kGone<Real>;
      const uint32_t place = progress_.picked + rank;
      if (place < plan_.cap) plan_.picks[image_ * plan_.cap + place] = pick;
    }
    const uint32_t picked =
        lesser(progress_.picked + __syncthreads_count(pick != kGone<Real>), plan_.cap);
    const bool done = picked == plan_.cap || bound == kGone<Real> - 1;
    if (thread_id() == 0) {
      plan_.progress[image_] = {progress_.candidates, picked, progress_.picked, done};
    }
    return !done;
  }

 private:
  // How many of the first `count` threads have a lesser key.
  FA_DEVICE uint32_t rank_of(K key, uint32_t count) {
    __syncthreads();
    rounds_.keys[thread_id()] = key;
    __syncthreads();
    uint32_t rank = 0;
    if (key == kGone<Real>) return kWindow;
#pragma unroll 8
    for (uint32_t i = 0; i < count; ++i) rank += rounds_.keys[i] < key;
    return rank;
  }

  // Fills the slots, and returns the bound.
  FA_DEVICE K choose() {
    const uint32_t count = progress_.candidates;
    const bool by_words = count > kFewCandidates;
    if (by_words) announce_path("soft-NMS by words");
    const K* const bests = by_words ? plan_.bests + image_ * plan_.words() : keys_;
    const uint32_t items = by_words ? ceil_div(count, kWarp) : count;
    K best = kGone<Real>;
#pragma unroll 4
    for (uint32_t i = thread_id(); i < items; i += kWindow) best = lesser(best, bests[i]);
    uint32_t wanted = 4 * lesser(plan_.cap - progress_.picked, kWindow) + kWarp;
    wanted = lesser(wanted, count <= kWindow ? kWindow : kUsualRank);
    const uint32_t rank = wanted == kWindow ? 0 : rank_of(best, lesser(items, kWindow));

    for (;;) {
      if (thread_id() == 0) rounds_.size = 0;
      const bool gives_bound = rank == wanted && wanted < kWindow;
      if (gives_bound) rounds_.bound = best;
      const K bound = __syncthreads_or(gives_bound) ? rounds_.bound : kGone<Real> - 1;
      const auto offer = [&](uint32_t slot) {
        if (keys_[slot] > bound) return;
        const uint32_t place = atomicAdd(&rounds_.size, 1u);
        if (place < kWindow) memory_.slots[place] = slot;
      };
      for (uint32_t i = thread_id(); i < (best <= bound ? items : 0); i += kWindow) {
        if (!by_words) {
          offer(i);
        } else if (bests[i] <= bound) {
          for (uint32_t slot = i * kWarp; slot < lesser(i * kWarp + kWarp, count); ++slot)
            offer(slot);
        }
      }
      __syncthreads();
      size_ = rounds_.size;
      __syncthreads();
      if (size_ <= kWindow) return bound;
      announce_path("soft-NMS window overflows");
      wanted = greater(wanted * (kWindow * 3 / 4) / size_, wanted / 4);
    }
  }

  // Returns the key with which the thread's candidate is picked, or else kGone.
  FA_DEVICE K resolve(K bound) {
    const uint32_t me = thread_id();
    K key = me < size_ ? keys_[memory_.slots[me]] : kGone<Real>, pick = kGone<Real>;
    const Own<Real> own = plan_.own(image_, key);
    own.stage(memory_.staged);
    __syncthreads();
    uint32_t listed = 0;
    if (me < size_) {
      own.for_each_near(memory_.staged, size_, [&](uint32_t other) {
        if (other == me) return true;
        if (listed < Memory::kListed) memory_.neighbors[listed][me] = uint16_t(other);
        return ++listed <= Memory::kListed;
      });
    }
    const bool crowded = listed > Memory::kListed;
    if (crowded) announce_path("soft-NMS crowd");
    if (crowded) listed = 0;

    for (;;) {
      const K warp_best = least_of_lanes(key);
      __syncthreads();
      rounds_.keys[me] = key;
      if (lane_id() == 0) rounds_.warp_bests[warp_id()] = warp_best;
      __syncthreads();
      const K front = least_of_lanes(rounds_.warp_bests[lane_id() % kPhasedWarps], kPhasedWarps);
      if (front == kGone<Real>) return pick;
      const bool alive = key != kGone<Real>;
      if (!alive) listed = 0;

      K best = crowded ? front : key;
      uint32_t holder = me;
#pragma unroll 4
      for (uint32_t i = 0; i < listed; ++i) {
        const uint32_t other = memory_.neighbors[i][me];
        if (rounds_.keys[other] < best) best = rounds_.keys[holder = other];
      }
      rounds_.best_near[me] = alive ? key_index(best) : UINT32_MAX;
      __syncthreads();
      bool picked = alive && best == key;
#pragma unroll 4
      for (uint32_t i = 0; i < (best == key ? listed : 0); ++i) {
        const uint32_t theirs = rounds_.best_near[memory_.neighbors[i][me]];
        picked &= theirs == key_index(key) || theirs == UINT32_MAX;
      }
      rounds_.picked[me] = picked;
      __syncthreads();

      if (picked) {
        pick = key;
        key = kGone<Real>;
      } else if (alive && (crowded ? plan_.given.group(image_, key_index(best)) == own.group
                                   : rounds_.picked[holder])) {
        key = plan_.decayed(image_, key, key_index(best));
        if (key > bound) key = kGone<Real>;
      }
    }
  }

  const Plan<Real>& plan_;
  const int64_t image_;
  const Progress progress_;
  K* const keys_;
  Memory& memory_;
  typename Memory::Rounds& rounds_;
  uint32_t size_;
};

}  // namespace fastanchors::cuda::soft
