// The phases of greedy NMS that compare boxes. The whole card shares them, a task to a warp.
#pragma once

#include "cuda/suppress/plan.cuh"

namespace fastanchors::cuda {

// A box or tube of a list, in a lane's registers.
template <class Real>
struct Held {
  // A sweep holds three at once. In double their boxes would spill, so each use reads the row.
  static constexpr bool kHasBox = sizeof(Real) == 4;

  const AlignedBox<Real>* row;
  Box<Real> first_frame;
  int64_t group;

  FA_DEVICE Held(const BoxList<Real>& list, int64_t at)
      : row(list.row(at)), first_frame(load_box(row)), group(list.group(at)) {}

  FA_DEVICE Box<Real> operator()(int frame) const {
    return kHasBox && frame == 0 ? first_frame : load_box(row + frame);
  }

  template <class Geometry>
  FA_DEVICE Box<Real> footprint(const SuppressPlan<Real, Geometry>& plan) const {
    if (plan.geometry.frames > 1) return load_box(row + plan.geometry.frames);
    return plan.pruning.footprint([&](int) { return (*this)(0); }).box;
  }
};

// Each lane brings a candidate and another box. Bit j of the result tells that lane j's other box
// overlaps this lane's candidate too much, for the `wanted` bits.
template <class Real, class Geometry>
FA_DEVICE uint32_t overlaps_among_lanes(const SuppressPlan<Real, Geometry>& plan,
                                        const Held<Real>& candidate, const Box<Real>& footprint,
                                        const Held<Real>& other, uint32_t wanted,
                                        bool one_will_do) {
  struct Others {
    AlignedBox<Real> footprints[kWarp];
    uint32_t lanes_of_bucket[kGroupBuckets];
  };
  Others& others = phase_shared<Others[kPhasedWarps]>()[warp_id()];
  const bool grouped = plan.candidates.groups != nullptr;
  uint32_t near = wanted, found = 0;
  __syncwarp();
  if (grouped) {
#pragma unroll
    for (uint32_t i = 0; i < kGroupBuckets; i += kWarp) others.lanes_of_bucket[i + lane_id()] = 0;
    __syncwarp();
    atomicOr(&others.lanes_of_bucket[bucket_of(other.group)], 1u << lane_id());
    __syncwarp();
    near &= others.lanes_of_bucket[bucket_of(candidate.group)];
  }
  // With many groups, too few pairs are left for this to pay.
  if (plan.geometry.frames > 1 || any_lane(__popc(near) > 3)) {
    others.footprints[lane_id()] = {other.footprint(plan)};
    __syncwarp();
    near &= boxes_met(footprint, others.footprints);
  }

  with_frames(plan.geometry, [&](const auto& geometry) {
    while (any_lane(near != 0)) {
      const uint32_t bit = near & -near, lane = (__ffs(near) - 1) % kWarp;
      Held<Real> theirs = other;
      if (theirs.kHasBox) theirs.first_frame = from_lane(other.first_frame, lane);
      if (!theirs.kHasBox || geometry.frames > 1) theirs.row = from_lane(other.row, lane);
      const bool same = !grouped || from_lane(other.group, lane) == candidate.group;
      // The frames of a dropped tube were never written, and it meets nothing.
      const bool tests = geometry.frames == 1 || bit != 0;
      if (tests && same & (geometry.template overlap<Real>(theirs, candidate) > plan.threshold))
        found |= bit;
      near = one_will_do && found != 0 ? 0 : near ^ bit;
    }
  });
  return found;
}

// Fills each window's mask. A task is 32 rows by 32 columns.
template <class Real, class Geometry>
FA_DEVICE void compare_windows(const SuppressPlan<Real, Geometry>& plan) {
  const auto triangle = [](uint32_t side) { return side * (side + 1) / 2; };
  for_each_warp_task(
      plan.images,
      [&](int64_t image) { return triangle(ceil_div(plan.progress[image].window, kWarp)); },
      [&](int64_t image, uint32_t task) {
        static_assert(kMaxWindow == 2 * kWarp * kWarp);
        const uint32_t down = __popc(lanes_with(triangle(lane_id() + 1) <= task)) +
                              __popc(lanes_with(triangle(lane_id() + 1 + kWarp) <= task));
        const uint32_t across = task - triangle(down), row = down * kWarp + lane_id();
        const uint32_t size = plan.progress[image].window;
        const auto hold = [&](uint32_t i) {
          const uint32_t number = plan.windows[image * plan.max_window + lesser(i, size - 1)];
          return Held<Real>(plan.candidates,
                            image * plan.candidates.capacity + (number & ~kDropped));
        };
        const Held<Real> candidate = hold(row), other = hold(across * kWarp + lane_id());
        const uint32_t earlier = row >= size ? 0 : across < down ? kAllLanes : lower_lanes();
        const uint32_t bits =
            overlaps_among_lanes(plan, candidate, candidate.footprint(plan), other, earlier, false);
        uint32_t* entry = reinterpret_cast<uint32_t*>(plan.masks + image * plan.mask_size() +
                                                      plan.mask_entry(across / 4, row));
        if (across < down) {
          entry[across % 4] = bits;
        } else {
          for (uint32_t word = across % 4; word < 4; ++word) entry[word] = 0;
          plan.diagonals[image * plan.max_window + row] = bits;
        }
      });
}

template <class Real, class Geometry>
FA_DEVICE bool has_more_in_batch(const SuppressPlan<Real, Geometry>& plan,
                                 const Progress& progress) {
  return progress.kept < plan.cap && progress.next < progress.end;
}

template <class Real, class Geometry>
FA_DEVICE bool sweeps_by_index(const SuppressPlan<Real, Geometry>& plan, const Progress& progress) {
  return plan.index.capacity > 0 && has_more_in_batch(plan, progress) &&
         progress.kept - progress.swept > kKeptToIndex &&
         progress.end - progress.next > kCandidatesToIndex;
}

// Indexes the batch that starts at `begin`.
template <class Real, class Geometry>
FA_DEVICE void index_batch(const SuppressPlan<Real, Geometry>& plan, Phases& phases,
                           uint32_t begin) {
  plan.index.build(
      phases, plan.images,
      [&](int64_t image) {
        const Progress& progress = plan.progress[image];
        const bool large = progress.end - progress.next > kCandidatesToIndex;
        return large && has_more_in_batch(plan, progress) ? progress.end - begin : 0;
      },
      [&](int64_t image, uint32_t row) {
        const uint32_t number = begin + row;
        const uint32_t word = plan.alive[image * plan.alive_words() + number / kWarp];
        if (number < plan.progress[image].next || !(word >> number % kWarp & 1)) {
          return Bounds<Real>::none();
        }
        return plan.bounds(plan.candidates, image * plan.candidates.capacity + number);
      });
}

// The newly kept boxes remove what they overlap from the rest of the batch, as full groups remove
// their members.
template <class Real, class Geometry>
FA_DEVICE void sweep(const SuppressPlan<Real, Geometry>& plan, uint32_t begin) {
  // Without the index, a task is 32 candidates and a share of the kept boxes.
  const auto words_of = [&](const Progress& progress) {
    return ceil_div(progress.end, kWarp) - progress.next / kWarp;
  };
  const auto pairwise = [&](const Progress& progress) {
    return plan.suppresses() && !sweeps_by_index(plan, progress) ? progress.kept - progress.swept
                                                                 : 0;
  };
  const uint32_t warps_each = uint32_t(quotient(num_blocks() * kPhasedWarps, plan.images));
  const auto shares_of = [&](const Progress& progress) {
    const uint32_t most = greater(warps_each / words_of(progress), 1);
    return greater(lesser(ceil_div(pairwise(progress), kWarp), most), plan.group_sizes != nullptr);
  };
  for_each_warp_task(
      plan.images,
      [&](int64_t image) {
        const Progress& progress = plan.progress[image];
        return has_more_in_batch(plan, progress) ? words_of(progress) * shares_of(progress) : 0;
      },
      [&](int64_t image, uint32_t task) {
        const Progress progress = plan.progress[image];
        const uint32_t shares = shares_of(progress), word = progress.next / kWarp + task / shares;
        const uint32_t number = word * kWarp + lane_id(), count = pairwise(progress);
        uint32_t* alive_word = plan.alive + image * plan.alive_words() + word;
        const Held<Real> candidate(
            plan.candidates, image * plan.candidates.capacity + lesser(number, progress.end - 1));
        const bool was_alive = number >= progress.next && (peek(alive_word) >> lane_id() & 1);
        bool alive = was_alive && !plan.group_is_full(image, candidate.group);
        const Box<Real> footprint = candidate.footprint(plan);
        const auto hold = [&](uint32_t first) {
          return Held<Real>(plan.kept, image * plan.cap + lesser(progress.swept + first + lane_id(),
                                                                 greater(progress.kept, 1) - 1));
        };
        uint32_t first = task % shares * kWarp;
        for (Held<Real> next = hold(first); first < count && any_lane(alive);) {
          const Held<Real> kept = next;
          next = hold(first += shares * kWarp);
          alive &=
              !overlaps_among_lanes(plan, candidate, footprint, kept, alive ? kAllLanes : 0, true);
        }
        const uint32_t removed = lanes_with(was_alive && !alive);
        if (lane_id() == 0 && removed != 0) atomicAnd(alive_word, ~removed);
      });

  if (plan.index.capacity == 0) return;
  for_each_warp_task(
      plan.images,
      [&](int64_t image) {
        const Progress& progress = plan.progress[image];
        return sweeps_by_index(plan, progress) ? progress.kept - progress.swept : 0;
      },
      [&](int64_t image, uint32_t task) {
        const Progress progress = plan.progress[image];
        const int64_t at = image * plan.cap + progress.swept + task;
        const Held<Real> kept(plan.kept, at);
        const Bounds<Real> query = plan.bounds(plan.kept, at);
        plan.index.search(image, progress.end - begin, query, [&](uint32_t row, bool exists) {
          const uint32_t number = begin + row;
          const Held<Real> candidate(plan.candidates, image * plan.candidates.capacity + number);
          if (!exists || number < progress.next || candidate.group != kept.group) return;
          if (plan.geometry.frames > 1 && !meet<Real>(query.place, candidate.footprint(plan)))
            return;
          if (plan.geometry.template overlap<Real>(kept, candidate) > plan.threshold) {
            atomicAnd(plan.alive + image * plan.alive_words() + number / kWarp,
                      ~(1u << number % kWarp));
          }
        });
      });
}

}  // namespace fastanchors::cuda
