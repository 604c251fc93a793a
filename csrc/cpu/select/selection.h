#pragma once

#include <vector>

#include "core/key.h"
#include "cpu/common/scratch.h"
#include "cpu/select/sort.h"

namespace fastanchors::FA_ISA {

// The best k of the keys that it is offered, in memory proportional to k. Whenever it fills, it
// drops all but the best k, and from then on refuses anything worse than those.
template <class Real>
class Selection {
 public:
  explicit Selection(int64_t k = kNoLimit) : k_(std::min(k, kMaxCandidates)) {}

  int64_t k() const { return k_; }
  int64_t size() const { return size_; }
  Key<Real>* keys() const { return keys_.data(); }
  Key<Real> worst() const { return size_ ? *std::max_element(keys(), keys() + size_) : 0; }

  // No value below this can still get in at `index` or beyond.
  Real floor(uint32_t index) const {
    if (cutoff_ == kOpen) return -infinity<Real>();
    const Real value = key_value<Real>(cutoff_);
    return index > key_index(cutoff_) ? std::nextafter(value, infinity<Real>()) : value;
  }

  // Runs fill(offer), where offer(key) may be called up to `most` times.
  template <class Fill>
  FA_INLINE void offer(int64_t most, Fill fill) {
    if (size_ + most > room_) make_room(most);
    Key<Real>* end = keys() + size_;
    const Key<Real> cutoff = cutoff_;
    fill([&](Key<Real> key) {
      *end = key;
      end += key < cutoff;
    });
    size_ = end - keys();
  }

  // Takes key(0) ... key(count - 1), in a loop that the compiler vectorises. Any that are worse
  // than the cutoff go with the next cut.
  template <class KeyAt>
  FA_INLINE void take(int64_t count, KeyAt key) {
    if (size_ + count > room_) make_room(count);
    Key<Real>* end = keys() + size_;
    for (int64_t i = 0; i < count; ++i) end[i] = key(i);
    size_ += count;
  }

  FA_INLINE void offer(Key<Real> key) {
    offer(1, [&](auto add) { add(key); });
  }

  void offer_all(const Selection& other) {
    offer(other.size(), [&](auto add) { std::for_each_n(other.keys(), other.size(), add); });
  }

  void reserve(int64_t room) {
    keys_.reserve(room, size_);
    room_ = std::max(room_, room);
  }

  // Leaves just the best k, in no particular order.
  void finish() {
    partition_best(keys(), size_, k_);
    size_ = std::min(size_, k_);
  }

 private:
  static constexpr Key<Real> kOpen = ~Key<Real>(0);
  static constexpr int64_t kLeastRoom = 64;

  __attribute__((noinline)) void make_room(int64_t more) {
    if (size_ > 3 * k_) {
      finish();
      cutoff_ = worst();
    }
    if (size_ + more > room_) reserve(std::max({2 * room_, size_ + more, kLeastRoom}));
  }

  int64_t k_, size_ = 0, room_ = 0;
  Key<Real> cutoff_ = kOpen;
  Scratch<Key<Real>> keys_;
};

// What a scan fills: one selection for all classes, or an array with one for each.
template <class Real>
struct Selections {
  Selection<Real>* first;
  bool by_class = false;

  FA_INLINE Selection<Real>& of(int64_t label) const { return first[by_class ? label : 0]; }
};

// All the keys of some selections.
template <class Real>
Selection<Real> join(std::vector<Selection<Real>> selections) {
  if (selections.size() == 1) return std::move(selections[0]);
  int64_t total = 0;
  for (const Selection<Real>& selection : selections) total += selection.size();
  Selection<Real> all;
  all.reserve(total);
  for (const Selection<Real>& selection : selections) {
    all.take(selection.size(), [keys = selection.keys()](int64_t i) { return keys[i]; });
  }
  return all;
}

}  // namespace fastanchors::FA_ISA
