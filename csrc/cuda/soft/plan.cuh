// The memory in which soft-NMS works, and the steps that its phases share.
#pragma once

#include "core/soft_nms.h"
#include "cuda/box_table.cuh"
#include "cuda/phases.cuh"

namespace fastanchors::cuda::soft {

// A window has a thread for each candidate.
constexpr uint32_t kWindow = kPhasedThreads;

// The key of a candidate that has been picked or dropped. It is worse than any other.
template <class Real>
constexpr Key<Real> kGone = ~Key<Real>(0);

// Where an image stands.
struct Progress {
  uint32_t candidates;
  uint32_t picked;
  uint32_t swept;  // how many of the picks have decayed the other candidates
  uint32_t done;
};

// The candidates and the picks.
template <class Real>
struct Lists {
  ScoredBoxes<Real> given;
  uint32_t top_k, cap;

  Progress* progress{};
  Key<Real>* keys{};   // [image, count]: the candidates with their current scores, in any order
  Key<Real>* spare{};  // the same size, if there is a top-k
  Key<Real>* bests{};  // [image, words()]: the least of each 32 keys
  Key<Real>* picks{};  // [image, cap]

  FA_INLINE int64_t words() const { return ceil_div(given.count, kWarp); }
};

// The boxes that a block compares its threads' own with.
template <class Real>
struct Staged {
  AlignedBox<Real> footprints[kWindow];
  int64_t groups[kWindow];
};

// What a thread knows of its own box.
template <class Real>
struct Own {
  Box<Real> footprint;
  int64_t group;

  FA_DEVICE void stage(Staged<Real>& staged) const {
    staged.footprints[thread_id()] = {footprint};
    staged.groups[thread_id()] = group;
  }

  // Calls visit(i) in order for the staged boxes that it may overlap, while that returns true. The
  // first `count` are real, and the rest nowhere.
  template <class Visit>
  FA_DEVICE void for_each_near(const Staged<Real>& staged, uint32_t count, Visit visit) const {
    for (uint32_t first = 0; first < count; first += kWarp) {
      for (uint32_t bits = boxes_met(footprint, staged.footprints + first); bits != 0;) {
        const uint32_t i = first + pop_bit(bits);
        if (i < count && staged.groups[i] == group && !visit(i)) return;
      }
    }
  }
};

template <class Real>
struct Plan : Lists<Real> {
  BoxTable<Real> table;
  Decay<Real> decay;
  AlignedBox<Real>* footprints{};  // [image, count]

  FA_DEVICE Own<Real> own(int64_t image, Key<Real> key) const {
    if (key == kGone<Real>) return {nowhere<Real>(), 0};
    return {load_box(footprints + image * this->given.count + key_index(key)),
            this->given.group(image, key_index(key))};
  }

  // A candidate's key after the pick of a box of its group.
  FA_DEVICE Key<Real> decayed(int64_t image, Key<Real> key, uint32_t pick) const {
    const int64_t first = image * this->given.count;
    const Real overlap = table.overlap(first + pick, first + key_index(key));
    if (!(overlap > decay.threshold)) return key;
    const Real score = key_value<Real>(key) * decay.weight(overlap);
    return score >= this->given.min_score ? make_key(score, key_index(key)) : kGone<Real>;
  }
};

template <class AnyKey>
FA_DEVICE AnyKey least_of_lanes(AnyKey key, int width = kWarp) {
  return across_lanes(key, [](AnyKey a, AnyKey b) { return lesser(a, b); }, width);
}

}  // namespace fastanchors::cuda::soft
