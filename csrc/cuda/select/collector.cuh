// Takes the keys that a scan finds in one level of one image. Each goes to its segment's list while
// there is room, and is counted in case there is not. A warp first saves up 32 of them, so that
// its lanes are busy and one atomic operation serves them all.
#pragma once

#include "cuda/select/plan.cuh"

namespace fastanchors::cuda {

// What a scan can learn of its segments.
constexpr uint32_t kListOverflows = 1, kListHasMoreThanK = 2;

// `wanted(image, key)` may refuse a key.
template <class Real, class Wanted>
class Collector {
 public:
  FA_DEVICE Collector(const SelectPlan<Real>& plan, int64_t image, uint32_t limit,
                      const Wanted& wanted)
      : plan_(plan), wanted_(wanted), image_(image), limit_(limit) {}

  // False if there is nothing to collect. The whole block calls this and `finish`.
  FA_DEVICE bool begin(int level) const {
    if (by_class()) return true;
    const Target target = target_of(plan_.lists.by_level ? level : 0);
    if (target.least > target.range.high) return false;
    __syncwarp();
    if (lane_id() == 0) own_target() = target;
    __syncwarp();
    if (!target.counts) return true;
    for (uint32_t i = thread_id(); i < kBlockBins; i += kPhasedThreads) shared().histogram[i] = 0;
    if (thread_id() == 0) shared().extremes = {};
    __syncthreads();
    return true;
  }

  // No key with a lesser value is of use.
  FA_DEVICE Real least_value() const {
    return by_class() ? -infinity<Real>() : key_value<Real>(own_target().range.high);
  }

  // The whole warp calls it.
  FA_DEVICE void offer(bool exists, Key<Real> key) {
    const uint32_t offers = lanes_with(exists);
    if (exists) shared().queues[warp_id()][queued_ + __popc(offers & lower_lanes())] = key;
    queued_ += __popc(offers);
    if (queued_ >= kWarp) drain();
  }

  // Returns the thread's findings.
  FA_DEVICE uint32_t finish() {
    if (queued_ > 0) drain();
    if (by_class() || !own_target().counts) return findings_;
    const int64_t segment = own_target().segment;
    extremes_.merge_warp_into(shared().extremes);
    __syncthreads();
    uint32_t* histogram = plan_.histograms + segment * kBlockBins;
#pragma unroll
    for (uint32_t first = 0; first < kBlockBins; first += kPhasedThreads) {
      const uint32_t count = shared().histogram[first + thread_id()];
      if (count != 0) atomicAdd(histogram + first + thread_id(), count);
    }
    if (thread_id() == 0) shared().extremes.merge_into(plan_.tallies[segment].extremes);
    return findings_;
  }

 private:
  // What a segment asks of this scan.
  struct Target {
    Key<Real> least;
    Range<Real> range;
    int64_t segment;
    Key<Real>* list;
    uint32_t room, k;
    bool counts;
  };

  struct Storage {
    Target targets[kPhasedWarps];  // here, as the scans need the registers
    Key<Real> queues[kPhasedWarps][2 * kWarp];
    uint32_t histogram[kBlockBins];
    Extremes<Real> extremes;
  };

  static FA_DEVICE Storage& shared() { return phase_shared<Storage>(); }
  FA_DEVICE bool by_class() const { return plan_.scope == Scope::Class; }

  static FA_DEVICE Target& own_target() { return shared().targets[warp_id()]; }

  FA_DEVICE Target target_of(int32_t s) const {
    const int64_t segment = image_ * plan_.lists.per_image + s;
    const Search<Real>& search = plan_.searches[segment];
    return {search.done ? ~Key<Real>(0) : search.least,
            plan_.range_of(search),
            segment,
            plan_.list_keys + plan_.lists.start(image_, s),
            plan_.room(s, limit_),
            plan_.wanted(s, limit_),
            plan_.counts_keys(search)};
  }

  FA_DEVICE void drain() {
    const uint32_t count = lesser(queued_, kWarp);
    queued_ -= count;
    __syncwarp();
    const Key<Real> key = shared().queues[warp_id()][queued_ + lesser(lane_id(), count - 1)];
    __syncwarp();
    const Target target =
        by_class() ? target_of(key_index(key) % plan_.lists.per_image) : own_target();
    const bool takes = (lane_id() < count) & (key >= target.least) & (key <= target.range.high) &&
                       wanted_(image_, key);

    // Once a list has overflowed, only the counts matter.
    if (by_class() || !any_lane(findings_ & kListOverflows)) {
      uint32_t* offered = &plan_.tallies[target.segment].offered;
      const uint32_t place = !by_class() ? take_places(offered, lanes_with(takes))
                             : takes && peek(offered) <= target.room ? atomicAdd(offered, 1u)
                                                                     : target.room;
      if (takes && place < target.room) target.list[place] = key;
      if (takes && place >= target.room) findings_ |= kListOverflows;
      if (takes && place >= target.k) findings_ |= kListHasMoreThanK;
    }

    if (!(takes & target.counts & (key >= target.range.low))) return;
    extremes_.include(key);
    if (by_class()) {
      atomicAdd(plan_.histograms + target.segment * kClassBins + target.range.bin_of(key), 1u);
      extremes_.merge_into(plan_.tallies[target.segment].extremes);
      extremes_ = {};
    } else {
      atomicAdd(&shared().histogram[target.range.bin_of(key)], 1u);
    }
  }

  const SelectPlan<Real>& plan_;
  const Wanted& wanted_;
  const int64_t image_;
  const uint32_t limit_;
  uint32_t queued_ = 0, findings_ = 0;
  Extremes<Real> extremes_{};
};

}  // namespace fastanchors::cuda
