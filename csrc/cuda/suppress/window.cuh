// The steps of greedy NMS that one block takes for one image: filling a window, and deciding it.
#pragma once

#include "cuda/suppress/compare.cuh"

namespace fastanchors::cuda {

// Takes the batch's next candidates that are alive.
template <class Real, class Geometry>
FA_DEVICE void fill_window(const SuppressPlan<Real, Geometry>& plan, int64_t image) {
  const Progress progress = plan.progress[image];
  if (progress.kept >= plan.cap || progress.next >= progress.end) return;
  const uint32_t* alive = plan.alive + image * plan.alive_words();
  const uint32_t size = plan.window_size(progress.kept), words = ceil_div(progress.end, kWarp);
  uint32_t* window = plan.windows + image * plan.max_window;
  uint32_t filled = 0;
  for (uint32_t first = progress.next / kWarp; first < words && filled < size;
       first += kPhasedThreads) {
    const uint32_t word = first + thread_id();
    uint32_t bits = word < words ? alive[word] : 0;
    if (word == progress.next / kWarp) bits &= kAllLanes << progress.next % kWarp;
    const BlockSum sum = block_sum<kPhasedThreads>(__popc(bits));
    for (uint32_t place = filled + sum.before; bits != 0 && place < size; ++place) {
      const uint32_t number = window[place] = word * kWarp + pop_bit(bits);
      if (place == size - 1) plan.progress[image].next = number + 1;
    }
    filled += sum.total;
  }
  if (thread_id() == 0) {
    plan.progress[image].window = lesser(filled, size);
    if (filled < size) plan.progress[image].next = progress.end;
  }
}

// Decides a window a slice at a time, with a thread for each row of the slice.
template <class Real, class Geometry>
class WindowDecision {
 public:
  FA_DEVICE WindowDecision(const SuppressPlan<Real, Geometry>& plan, int64_t image)
      : plan_(plan), image_(image) {}

  // Adds those that stay to the kept boxes. `keys` are the image's candidates'. Returns the image's
  // progress, which only the caller has then.
  FA_DEVICE Progress run(const Key<Real>* keys) const {
    Progress progress = plan_.progress[image_];
    const uint32_t size = progress.window;
    uint32_t kept = progress.kept;
    for (uint32_t first = 0; first < size && kept < plan_.cap; first += kPhasedThreads) {
      const uint32_t row = first + thread_id();
      const uint32_t entry = plan_.windows[image_ * plan_.max_window + lesser(row, size - 1)];
      const Overlaps overlaps = plan_.suppresses() ? read_mask(first, row < size) : Overlaps{};
      // These arrive while the slice is decided.
      const Key<Real> key = keys[entry & ~kDropped];
      const Held<Real> box(plan_.candidates,
                           image_ * plan_.candidates.capacity + (entry & ~kDropped));

      bool stays = row < size && !(entry & kDropped);
      if (plan_.suppresses()) stays = survives(first, overlaps, stays);
      if (plan_.group_sizes != nullptr) stays = has_room(stays ? int32_t(box.group) : -1);
      const BlockSum sum = count_threads(stays, first / kPhasedThreads % 2);
      if (stays && kept + sum.before < plan_.cap) {
        const int64_t to = image_ * plan_.cap + kept + sum.before;
        for (int j = 0; j < plan_.kept.width(); ++j) plan_.kept.row(to)[j] = {box(j)};
        plan_.kept_keys[to] = key;
        if (plan_.kept.groups != nullptr) plan_.kept.groups[to] = box.group;
      }
      kept += sum.total;
    }
    __syncthreads();
    return {lesser(kept, plan_.cap), progress.kept, progress.next, progress.end, 0};
  }

 private:
  static constexpr uint32_t kTilesPerSlice = kPhasedThreads / kMaskColumns;

  struct Storage {
    uint4 survivors[kMaxWindow / kMaskColumns];  // a bit for each row of the slices before
    uint4 guesses[2][kTilesPerSlice];
    uint32_t counts[2][kPhasedWarps];
    int32_t groups[kPhasedThreads];
  };

  // The earlier rows that overlap one.
  struct Overlaps {
    bool survivor;                   // whether one of an earlier slice does
    uint4 in_slice[kTilesPerSlice];  // those of lower warps
    uint32_t in_warp;
  };

  static FA_DEVICE Storage& shared() { return phase_shared<Storage>(); }

  static FA_DEVICE uint32_t common(const uint4& a, const uint4& b) {
    return (a.x & b.x) | (a.y & b.y) | (a.z & b.z) | (a.w & b.w);
  }

  static FA_DEVICE void set_word(uint4* quads, uint32_t word, uint32_t bits) {
    if (lane_id() == 0) reinterpret_cast<uint32_t*>(quads)[word] = bits;
  }

  FA_DEVICE Overlaps read_mask(uint32_t first, bool exists) const {
    const uint32_t row = first + thread_id(), first_tile = first / kMaskColumns;
    const uint4* mask = plan_.masks + image_ * plan_.mask_size();
    Overlaps overlaps{};
    if (!exists) return overlaps;
    overlaps.in_warp = plan_.diagonals[image_ * plan_.max_window + row];
#pragma unroll
    for (uint32_t i = 0; i < kTilesPerSlice; ++i) {
      if (4 * i <= warp_id()) overlaps.in_slice[i] = mask[plan_.mask_entry(first_tile + i, row)];
    }
    uint32_t hits = 0;
    for (uint32_t tile = 0; tile < first_tile; tile += kTilesPerSlice) {
#pragma unroll
      for (uint32_t i = 0; i < kTilesPerSlice; ++i) {
        const uint4 entry = mask[plan_.mask_entry(tile + i, row)];
        const uint4 survivors = shared().survivors[tile + i];
        hits |= common(entry, survivors);
      }
    }
    overlaps.survivor = hits != 0;
    return overlaps;
  }

  // Whether the thread's row is alive, and no surviving row overlaps it. A barrier must follow.
  FA_DEVICE bool survives(uint32_t first, const Overlaps& overlaps, bool alive) const {
    const uint32_t warp = warp_id(), in_warp = overlaps.in_warp;
    alive &= !overlaps.survivor;
    // A row depends only on lower ones, so guessing again and again has one fixed point: the greedy
    // answer. Each turn makes one more warp final, and usually all of them are after a few.
    uint32_t guess = 0;
    bool free = alive;
    for (uint32_t turn = 0;; turn ^= 1) {
      uint32_t next = lanes_with(free), before;
      do {
        before = next;
        next = lanes_with(free && (in_warp & before) == 0);
      } while (next != before);
      set_word(shared().guesses[turn], warp, next);
      if (!__syncthreads_or(next != guess)) break;
      guess = next;
      uint32_t hits = 0;
#pragma unroll
      for (uint32_t i = 0; i < kTilesPerSlice; ++i)
        hits |= common(overlaps.in_slice[i], shared().guesses[turn][i]);
      free = alive && hits == 0;
    }
    set_word(shared().survivors, first / kWarp + warp, guess);
    return guess >> lane_id() & 1;
  }

  // Whether the thread's group still has room after the lower threads. -1 asks for none.
  FA_DEVICE bool has_room(int32_t group) const {
    uint32_t* size = plan_.group_sizes + image_ * plan_.num_groups + greater(group, 0);
    uint32_t before = group < 0 ? plan_.group_cap : peek(size);
    shared().groups[thread_id()] = group;
    __syncthreads();
    const uint32_t lower = before < plan_.group_cap ? thread_id() : 0;
#pragma unroll 8
    for (uint32_t i = 0; i < lower; ++i) before += shared().groups[i] == group;
    if (before < plan_.group_cap) atomicAdd(size, 1u);
    return before < plan_.group_cap;
  }

  // It holds one barrier, which is enough if successive calls alternate between the buffers.
  FA_DEVICE BlockSum count_threads(bool vote, int buffer) const {
    const uint32_t lanes = lanes_with(vote);
    uint32_t* counts = shared().counts[buffer];
    if (lane_id() == 0) counts[warp_id()] = __popc(lanes);
    const uint32_t total = __syncthreads_count(vote);
    const uint32_t before = lane_sum(lane_id() < warp_id() ? counts[lane_id()] : 0);
    return {before + __popc(lanes & lower_lanes()), total};
  }

  const SuppressPlan<Real, Geometry>& plan_;
  const int64_t image_;
};

}  // namespace fastanchors::cuda
