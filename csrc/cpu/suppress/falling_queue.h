// A priority queue of scores that fall without its being told.
//
// Items lie in buckets by the score that they had when last seen. The best bucket is opened into a
// small heap, and an item that turns out to have fallen moves to a later bucket in constant time.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "core/key.h"
#include "cpu/common/scratch.h"

namespace fastanchors::FA_ISA {

template <class Real>
class FallingQueue {
  static constexpr uint32_t kNone = UINT32_MAX;

 public:
  // `scores` lie in [least, most], and `least` is not negative. A NaN leaves the queue.
  FallingQueue(const Real* scores, int64_t size, Real least, Real most)
      : scores_(scores), top_(bits_of(most)), next_(size) {
    // Buckets are even in the logarithm. Scores far below the best share the last one.
    const uint32_t span = top_ - bits_of(max_of(least, most * Real(0x1p-24)));
    while (span >> shift_ > size) ++shift_;
    heads_.assign((span >> shift_) + 1, kNone);
    for (int64_t item = 0; item < size; ++item) file(uint32_t(item), bucket_of(scores[item]));
  }

  // Calls take(key) for the best item each time, until that returns false. `name_of(item)` is the
  // index in its key, and `item_of` the inverse.
  template <class NameOf, class ItemOf, class Take>
  FA_INLINE void drain(NameOf name_of, ItemOf item_of, Take take) {
    std::vector<Key<Real>> heap;
    for (uint32_t open = 0; open < heads_.size(); ++open) {
      const auto put = [&](uint32_t item) FA_BODY {
        const Real score = scores_[item];
        if (score != score) return;
        if (const uint32_t bucket = bucket_of(score); bucket > open) return file(item, bucket);
        heap.push_back(make_key(score, name_of(item)));
        std::push_heap(heap.begin(), heap.end(), std::greater<>());
      };
      for (uint32_t item = heads_[open]; item != kNone;) put(std::exchange(item, next_[item]));
      while (!heap.empty()) {
        std::pop_heap(heap.begin(), heap.end(), std::greater<>());
        const Key<Real> key = heap.back();
        heap.pop_back();
        const uint32_t item = item_of(key_index(key));
        if (scores_[item] != key_value<Real>(key)) {
          put(item);
        } else if (!take(key)) {
          return;
        }
      }
    }
  }

 private:
  static FA_INLINE uint32_t bits_of(Real score) { return bit_cast<uint32_t>(float(score) + 0.0f); }

  FA_INLINE uint32_t bucket_of(Real score) const {
    return std::min((top_ - bits_of(score)) >> shift_, uint32_t(heads_.size() - 1));
  }

  FA_INLINE void file(uint32_t item, uint32_t bucket) {
    next_[item] = std::exchange(heads_[bucket], item);
  }

  const Real* scores_;
  uint32_t top_, shift_ = 0;
  std::vector<uint32_t> heads_;  // each bucket's first item
  Scratch<uint32_t> next_;
};

}  // namespace fastanchors::FA_ISA
