// Greedy NMS over each image's sorted candidates, in a phased kernel. It is a prefix computation,
// so it stops when the cap is full.
//
// Boxes are fetched in batches that grow. Within a batch, a window of candidates is compared with
// itself and decided. What it keeps then sweeps the rest of the batch, so the next window holds
// only candidates that no kept box overlaps.
//
// A source gives a candidate's boxes and group from its key:
//
//   bool frame(image, key, frame, box)   sets `box`, or returns false to drop the candidate
//   int64_t group(image, key)
#pragma once

#include "cuda/suppress/compare.cuh"
#include "cuda/suppress/window.cuh"

namespace fastanchors::cuda {

// `keys` holds `count_of(image)` keys at each multiple of the candidates' capacity.
template <class Real, class Geometry, class Source, class CountOf>
class GreedyNms {
 public:
  FA_DEVICE GreedyNms(const SuppressPlan<Real, Geometry>& plan, const Source& source,
                      const Key<Real>* keys, CountOf count_of)
      : plan_(plan), source_(source), keys_(keys), count_of_(count_of) {}

  // Goes on from what earlier rounds kept, if this is not the `first`. Returns whether some image
  // that had `full_round` candidates still has room.
  FA_DEVICE bool run(Phases& phases, bool first, uint32_t full_round) const {
    uint32_t flags = kMoreBatches;
    for (uint32_t begin = 0, end = plan_.first_batch; flags & kMoreBatches;
         begin = end, end = 8 * lesser(end, 1u << 28)) {
      flags = phases.end_with_vote(fetch(begin, end, first));
      if (begin > 0) announce_path("another batch");
      bool indexed = false;
      do {
        if (!first) {
          announce_path("another window");
          if ((flags & kNeedsIndex) && !indexed) index_batch(plan_, phases, begin);
          indexed |= flags & kNeedsIndex;
          if (plan_.suppresses() || plan_.group_sizes != nullptr) {
            sweep(plan_, begin);
            phases.end();
          }
          for (int64_t image = block_id(); image < plan_.images; image += num_blocks()) {
            fill_window(plan_, image);
          }
          if (plan_.suppresses()) phases.end();
        }
        first = false;
        if (plan_.suppresses()) {
          compare_windows(plan_);
          phases.end();
        }
        flags = phases.end_with_vote(decide(full_round));
      } while (flags & kMoreWindows);
    }
    return flags & kMoreRounds;
  }

 private:
  static constexpr uint32_t kMoreWindows = 1, kMoreBatches = 2, kMoreRounds = 4, kNeedsIndex = 8;

  // Nothing is kept before the `first` batch of all, so its first window is simply its start.
  FA_DEVICE uint32_t fetch(uint32_t begin, uint32_t end, bool first) const {
    const auto end_of = [&](int64_t image) {
      const bool open = plan_.progress[image].kept < plan_.cap;
      return open ? greater(lesser(count_of_(image), end), begin) : begin;
    };
    const BoxList<Real>& list = plan_.candidates;
    for_each_warp_task(
        plan_.images, [&](int64_t image) { return ceil_div(end_of(image) - begin, kWarp); },
        [&](int64_t image, uint32_t task) {
          const uint32_t number = begin + task * kWarp + lane_id();
          const bool alive = number < end_of(image) && store(image, image * list.capacity + number);
          const uint32_t word = lanes_with(alive);
          if (lane_id() == 0) plan_.alive[image * plan_.alive_words() + number / kWarp] = word;
          if (first && number < plan_.max_window)
            plan_.windows[image * plan_.max_window + number] = number | (alive ? 0 : kDropped);
        });

    uint32_t flags = 0;
    for_each_item(plan_.images, [&](int64_t image) {
      Progress& progress = plan_.progress[image];
      progress.swept = 0;
      progress.end = end_of(image);
      progress.window = first ? lesser(progress.end, plan_.window_size(0)) : 0;
      progress.next = begin + progress.window;
      if (sweeps_by_index(plan_, progress)) flags = kNeedsIndex;
    });
    return flags;
  }

  // Returns whether the candidate is alive. One that is not overlaps nothing.
  FA_DEVICE bool store(int64_t image, int64_t at) const {
    const BoxList<Real>& list = plan_.candidates;
    const Key<Real> key = keys_[at];
    bool alive = true;
    if (list.groups != nullptr) {
      const int64_t group = list.groups[at] = source_.group(image, key);
      alive = !plan_.group_is_full(image, group);
    }
    for (int frame = 0; alive && frame < list.frames; ++frame) {
      Box<Real> box;
      alive = source_.frame(image, key, frame, box);
      list.row(at)[frame] = {box};
    }
    if (!alive) {
      list.row(at)[list.width() - 1] = {nowhere<Real>()};
    } else if (list.frames > 1) {
      list.row(at)[list.frames] = {plan_.pruning.footprint(list.frames_of(at)).box};
    }
    return alive;
  }

  // Returns what is left to do, in one thread of the block.
  FA_DEVICE uint32_t decide(uint32_t full_round) const {
    uint32_t flags = 0;
    __syncthreads();  // without suppression, this block has just filled the windows
    for (int64_t image = block_id(); image < plan_.images; image += num_blocks()) {
      const uint32_t count = count_of_(image);
      const Progress progress = WindowDecision<Real, Geometry>(plan_, image)
                                    .run(keys_ + image * plan_.candidates.capacity);
      if (thread_id() != 0) continue;
      plan_.progress[image] = progress;
      if (progress.kept == plan_.cap) continue;
      if (progress.next < progress.end) flags |= kMoreWindows;
      if (progress.end < count) flags |= kMoreBatches;
      if (count == full_round) flags |= kMoreRounds;
      if (sweeps_by_index(plan_, progress)) flags |= kNeedsIndex;
    }
    return flags;
  }

  const SuppressPlan<Real, Geometry>& plan_;
  const Source& source_;
  const Key<Real>* const keys_;
  const CountOf count_of_;
};

}  // namespace fastanchors::cuda
