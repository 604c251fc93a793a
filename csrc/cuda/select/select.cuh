// Selection: each segment's best k keys, sorted, in a phased kernel.
//
// A scan reads the scores with the whole card, and collects each segment's keys in a list of 2k and
// some slack. With a threshold, that is usually all. If a list overflows, the counts of the same
// scan narrow the range of the k-th key (see radix.cuh), and the next scan collects only up to its
// end. Then one block a segment cuts the list to k.
#pragma once

#include "cuda/select/collector.cuh"
#include "cuda/select/guess.cuh"
#include "cuda/select/scan_anchors.cuh"
#include "cuda/sort.cuh"

namespace fastanchors::cuda {

// The result of one round.
template <class Real>
struct Selected {
  const SelectPlan<Real>& plan;
  bool was_cut;
  const Key<Real>* keys;  // laid out as `plan.selected`

  FA_DEVICE uint32_t count(int64_t list) const {
    return was_cut ? plan.counts[list] : plan.tallies[list].offered;
  }
};

// `OneClass` leaves out the code for all but plain scoring of one class.
template <class Real, bool OneClass>
class Selection {
 public:
  // The whole block makes it.
  FA_DEVICE Selection(const SelectPlan<Real>& plan, const CandidatesParams<Real>& params)
      : plan_(plan), params_(params), orders_(copy_to_shared(&plan.scan.orders)) {}

  // Takes at most `limit` keys a segment, of those for which `wanted(image, key)` holds. In the
  // `first` round that is all.
  template <class Wanted>
  FA_DEVICE Selected<Real> run(Phases& phases, uint32_t limit, const Wanted& wanted,
                               bool first = true) const {
    bool needs_cut = plan_.pooled, guessed = first && plan_.guesses;
    if (guessed) {
      announce_path("guess");
      for (int64_t segment = block_id(); segment < plan_.segments(); segment += num_blocks()) {
        guess_bound(plan_, params_, orders_, segment, limit);
      }
      phases.end();
    }
    for (;; guessed = false) {
      const uint32_t findings = phases.end_with_vote(scan(limit, wanted));
      needs_cut |= findings != 0;
      bool again = findings & kListOverflows;
      if (guessed) {
        // Every block reads all the counts, which spares a phase when they are right.
        for (int64_t i = thread_id(); i < plan_.segments(); i += kPhasedThreads) {
          again |= guessed_wrong(plan_, i, limit);
        }
        again = __syncthreads_or(again);
        if (again) phases.end();
      }
      if (!again) break;
      announce_path("another scan");
      for_each_warp_item(plan_.segments(), [&](int64_t segment) { narrow(segment, limit); });
      phases.end();
    }
    if (needs_cut) {
      cut(limit);
      phases.end();
    }

    Selected<Real> result{plan_, needs_cut, nullptr};
    const auto list_of = [&](int64_t list) {
      const auto [image, s] = plan_.selected.place_of(list);
      const int64_t start = plan_.selected.start(image, s);
      const Key<Real>* keys =
          needs_cut ? plan_.spare + start : plan_.list_keys + plan_.lists.start(image, s);
      return UnsortedList<Key<Real>>{keys, start, result.count(list)};
    };
    result.keys = sort_lists(phases, plan_.images * plan_.selected.per_image, list_of, plan_.keys,
                             plan_.spare);
    return result;
  }

  // Readies another round, for the keys after the `last` ones of each image that `goes_on`. The
  // scope must be the image.
  template <class GoesOn>
  FA_DEVICE void resume(Phases& phases, const Selected<Real>& last, GoesOn goes_on) const {
    announce_path("another round");
    for_each_item(plan_.images * plan_.bins, [&](int64_t i) { plan_.histograms[i] = 0; });
    for_each_item(plan_.images, [&](int64_t image) {
      Search<Real> search{};
      search.done = !goes_on(image);
      if (!search.done) {
        search.least = last.keys[plan_.selected.start(image, 0) + last.count(image) - 1] + 1;
      }
      plan_.searches[image] = search;
      plan_.tallies[image] = {};
      plan_.counts[image] = 0;
    });
    phases.end();
  }

 private:
  // A list this short is copied by a warp.
  static constexpr uint32_t kShortList = 256;

  template <class Wanted>
  FA_DEVICE uint32_t scan_level(int64_t image, int level, uint32_t begin, uint32_t end,
                                uint32_t limit, const Wanted& wanted) const {
    Collector<Real, Wanted> collector(plan_, image, limit, wanted);
    if (!collector.begin(level)) return 0;
    if (OneClass || !plan_.scan.by_anchor) {
      scan_values(plan_, params_, image, level, orders_[level], begin, end, collector);
    } else {
      scan_anchors(plan_, params_, image, level, orders_[level], begin, end, collector);
    }
    return collector.finish();
  }

  // Returns the block's findings in one of its threads.
  template <class Wanted>
  FA_DEVICE uint32_t scan(uint32_t limit, const Wanted& wanted) const {
    const ScanPlan& scan = plan_.scan;
    const int64_t per_image = scan.level_starts[params_.num_levels];
    const int64_t total = plan_.images * per_image,
                  share = quotient(total + num_blocks() - 1, num_blocks());
    const int64_t first = block_id() * share;
    int64_t image = quotient(first, per_image), at = first - image * per_image;
    int64_t left = lesser(share, total - first);
    uint32_t findings = 0;
    for (int level = 0; left > 0;) {
      const int64_t begin = at - scan.level_starts[level];
      const int64_t taken = greater<int64_t>(lesser(scan.level_starts[level + 1] - at, left), 0);
      const int64_t end = lesser<int64_t>(begin + taken, scan.units[level]);
      if (begin < end) {
        findings |= scan_level(image, level, uint32_t(begin), uint32_t(end), limit, wanted);
      }
      at += taken;
      left -= taken;
      if (++level == params_.num_levels) {
        at = level = 0;
        ++image;
      }
    }
    const bool overflows = __syncthreads_or(findings & kListOverflows);
    const bool more_than_k = __syncthreads_or(findings & kListHasMoreThanK);
    return thread_id() == 0 ? overflows * kListOverflows | more_than_k * kListHasMoreThanK : 0;
  }

  // One warp readies a segment for the next scan.
  FA_DEVICE void narrow(int64_t segment, uint32_t limit) const {
    Search<Real>& search = plan_.searches[segment];
    Tally<Real>& tally = plan_.tallies[segment];
    const int32_t s = plan_.lists.place_of(segment).s;
    const uint32_t room = plan_.room(s, limit);
    if (guessed_wrong(plan_, segment, limit)) {
      announce_path("wrong guess");
      __syncwarp();
      if (lane_id() == 0) search = {}, tally = {};
      return;
    }
    // With another scan to come anyway, a list that is slow to cut may as well be shortened.
    const uint64_t handy = 2 * uint64_t(plan_.wanted(s, limit)) + kShortList;
    if (search.done || search.fits || tally.offered <= lesser<uint64_t>(room, handy)) {
      __syncwarp();
      if (lane_id() == 0) search.done = true;
      return;
    }
    uint32_t* histogram = plan_.histograms + segment * plan_.bins;
    Range<Real> range = plan_.range_of(search);
    const Bin bin = find_bin(histogram, plan_.bins, plan_.wanted(s, limit) - range.below);
    range.move_to(bin);
    range.tighten(tally.extremes, plan_.last_index);
    range.divide_into(plan_.bins);
    const bool fits = range.below + bin.inside <= room;
    if (!fits) announce_path("another count");
    __syncwarp();
    for (uint32_t i = lane_id(); !fits && i < plan_.bins; i += kWarp) histogram[i] = 0;
    if (lane_id() == 0) {
      search.range = range;
      search.narrowed = true;
      search.fits = fits;
      tally = {};
    }
  }

  // Room for `count` of a segment's keys among the unsorted selected ones.
  FA_DEVICE int64_t claim(int64_t segment, uint32_t count) const {
    const auto [image, s] = plan_.lists.place_of(segment);
    return plan_.selected.start(image, plan_.pooled ? 0 : s) +
           atomicAdd(plan_.counts + (plan_.pooled ? image : segment), count);
  }

  FA_DEVICE void cut(uint32_t limit) const {
    const auto is_short = [&](int64_t segment, uint32_t count) {
      const int32_t s = plan_.lists.by_level ? plan_.lists.place_of(segment).s : 0;
      return count <= lesser(plan_.wanted(s, limit), kShortList);
    };
    for_each_warp_item(plan_.segments(), [&](int64_t segment) {
      const uint32_t count = plan_.tallies[segment].offered;
      if (count == 0 || !is_short(segment, count)) return;
      const auto [image, s] = plan_.lists.place_of(segment);
      const Key<Real>* keys = plan_.list_keys + plan_.lists.start(image, s);
      const int64_t start = from_lane(lane_id() == 0 ? claim(segment, count) : 0, 0);
      for (uint32_t i = lane_id(); i < count; i += kWarp) plan_.spare[start + i] = keys[i];
    });

    struct Storage {
      int64_t start;
    };
    Storage& shared = block_shared<Storage>();
    const auto tasks_of = [&](int64_t segment) {
      return uint32_t(!is_short(segment, plan_.tallies[segment].offered));
    };
    for_each_block_task(plan_.segments(), tasks_of, [&](int64_t segment, uint32_t) {
      const auto [image, s] = plan_.lists.place_of(segment);
      const Key<Real>* keys = plan_.list_keys + plan_.lists.start(image, s);
      const uint32_t count = plan_.tallies[segment].offered, k = plan_.wanted(s, limit);
      if (thread_id() == 0) shared.start = claim(segment, lesser(count, k));
      const Search<Real>& search = plan_.searches[segment];
      Range<Real> range = plan_.range_of(search);
      if (plan_.counts_keys(search))
        range.tighten(plan_.tallies[segment].extremes, plan_.last_index);
      __syncthreads();
      Key<Real>* out = plan_.spare + shared.start;
      if (count > k) {
        copy_best(keys, count, k, range, plan_.last_index, out);
      } else {
#pragma unroll 4
        for (uint32_t i = thread_id(); i < count; i += kPhasedThreads) out[i] = keys[i];
      }
      __syncthreads();
    });
  }

  const SelectPlan<Real>& plan_;
  const CandidatesParams<Real>& params_;
  const AddressOrder* orders_;  // in shared memory, to spare the scans' registers
};

// The head of NMS or top-k: one class, whose values are the scores. Its levels are added later.
template <class Real>
CandidatesParams<Real> plain_head(int64_t images, Real min_score) {
  CandidatesParams<Real> head{};
  head.images = images;
  head.scoring = Scoring<Real>::plain(min_score);
  head.top_k = kNoLimit;
  return head;
}

template <class Real>
void add_level(CandidatesParams<Real>& head, const LevelShape& shape, const MapView& scores) {
  head.levels[head.num_levels].shape = shape;
  head.levels[head.num_levels++].scores = scores;
  head.num_anchors += shape.size();
}

}  // namespace fastanchors::cuda
