// Sorts lists of distinct keys, in a phased kernel. A block sorts a tile, and then each phase
// merges eight sorted runs into one. A few lists of a few tiles are ranked in one phase instead.
#pragma once

#include <cub/block/block_merge_sort.cuh>

#include "cuda/ranks.cuh"

namespace fastanchors::cuda {

constexpr uint32_t kSortTile = 1024;
constexpr int kRunsPerMerge = 8;

// One block sorts at most a tile, in place or not. It ends with a barrier.
template <class AnyKey>
FA_DEVICE void sort_tile(const AnyKey* keys, AnyKey* sorted, uint32_t count) {
  constexpr int kEach = kSortTile / kPhasedThreads;
  using Sort = cub::BlockMergeSort<AnyKey, kPhasedThreads, kEach>;
  AnyKey mine[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const uint32_t place = i * kPhasedThreads + thread_id();
    mine[i] = place < count ? keys[place] : ~AnyKey(0);
  }
  Sort(phase_shared<typename Sort::TempStorage>()).Sort(mine, [](AnyKey a, AnyKey b) {
    return a < b;
  });
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (thread_id() * kEach + i < count) sorted[thread_id() * kEach + i] = mine[i];
  }
  __syncthreads();
}

// One block places 2^`bits` of a tile's keys, from `first` on, by counting the lesser ones. That is
// more work than sorting, but several blocks can share a tile. It ends with a barrier.
template <class AnyKey>
FA_DEVICE void place_by_counting(const AnyKey* keys, AnyKey* sorted, uint32_t count, uint32_t first,
                                 int bits) {
  AnyKey* all = phase_shared<AnyKey[kSortTile]>();
#pragma unroll
  for (uint32_t i = 0; i < kSortTile; i += kPhasedThreads) {
    all[i + thread_id()] = i + thread_id() < count ? keys[i + thread_id()] : ~AnyKey(0);
  }
  __syncthreads();
  const uint32_t team = kPhasedThreads >> bits, member = thread_id() & (team - 1);
  const uint32_t place = first + (thread_id() << bits) / kPhasedThreads;
  const AnyKey key = all[place];
  uint32_t rank = 0;
  for (uint32_t base = 0; base < (place < count ? count : 0); base += 16 * team) {
#pragma unroll
    for (uint32_t i = 0; i < 16; ++i) {
      if (all[base + 16 * member + (i ^ member)] < key) ++rank;  // each member on its own bank
    }
  }
  rank = across_lanes(rank, [](uint32_t a, uint32_t b) { return a + b; }, team);
  if (place < count && member == 0) sorted[rank] = key;
  __syncthreads();
}

// How many of `count` keys are less than `key`. They lie in `Runs` ascending runs of `run` keys, a
// power of two. The binary searches go side by side, so that their loads overlap.
template <int Runs, class AnyKey>
FA_DEVICE uint32_t count_less(const AnyKey* keys, uint32_t count, uint32_t run, AnyKey key) {
  uint32_t next[Runs], end[Runs], less = 0;
#pragma unroll
  for (int i = 0; i < Runs; ++i) {
    next[i] = uint32_t(lesser<uint64_t>(uint64_t(i) * run, count));
    end[i] = lesser(next[i] + run, count);
    less -= next[i];
  }
  for (uint32_t step = run; step > 0; step /= 2) {
    AnyKey probes[Runs];
#pragma unroll
    for (int i = 0; i < Runs; ++i) {
      probes[i] = next[i] + step <= end[i] ? keys[next[i] + step - 1] : key;
    }
#pragma unroll
    for (int i = 0; i < Runs; ++i) next[i] += probes[i] < key ? step : 0;
  }
#pragma unroll
  for (int i = 0; i < Runs; ++i) less += next[i];
  return less;
}

template <class AnyKey>
struct UnsortedList {
  const AnyKey* keys;  // may lie in the sort's spare array
  int64_t start;       // in those
  uint32_t count;
};

// Sorts `list_of(0)` to `list_of(lists - 1)`, and returns the one of the arrays that holds them.
template <class AnyKey, class ListOf>
FA_DEVICE AnyKey* sort_lists(Phases& phases, int64_t lists, ListOf list_of, AnyKey* sorted,
                             AnyKey* spare) {
  // A task is 2^bits keys: a tile or, if that would leave blocks idle or the tile is short, a
  // piece.
  const auto task_bits = [&](uint32_t count) {
    int bits = 5;
    while (bits < 8 && lists * count > int64_t(num_blocks()) << bits) ++bits;
    return bits < 7 || count <= 256 ? bits : 10;
  };
  const auto shares_of = [&](uint32_t count) {
    return count > kSortTile ? shares_to_rank(count, lists) : 0;
  };
  bool unfinished = false;
  for_each_block_task(
      lists,
      [&](int64_t number) {
        const uint32_t count = list_of(number).count;
        if (const uint32_t shares = shares_of(count)) return shares;
        return count == 0 ? 0 : ((count - 1) >> task_bits(count)) + 1;
      },
      [&](int64_t number, uint32_t task) {
        const UnsortedList<AnyKey> list = list_of(number);
        if (const uint32_t shares = shares_of(list.count)) {
          return place_share(list.keys, sorted + list.start, list.count, task, shares);
        }
        const int bits = task_bits(list.count);
        const uint32_t first = (task << bits) & -kSortTile,
                       count = lesser(list.count - first, kSortTile);
        if (1u << bits == kSortTile) {
          sort_tile(list.keys + first, sorted + list.start + first, count);
        } else {
          place_by_counting(list.keys + first, sorted + list.start + first, count,
                            (task << bits) - first, bits);
        }
        unfinished |= task << bits == kSortTile;
      });

  for (uint64_t run = kSortTile; phases.end_with_vote(unfinished && thread_id() % kWarp == 0);
       run *= kRunsPerMerge) {
    const uint64_t merged = run * kRunsPerMerge;
    announce_path(run == kSortTile ? "one merge" : "more merges");
    unfinished = false;
    for_each_warp_task(
        lists, [&](int64_t number) { return ceil_div(list_of(number).count, kWarp); },
        [&](int64_t number, uint32_t task) {
          const UnsortedList<AnyKey> list = list_of(number);
          const uint32_t i = task * kWarp + lane_id(), first = uint32_t(i & -merged);
          if (i >= list.count) return;
          const AnyKey key = sorted[list.start + i];
          const AnyKey* runs = sorted + list.start + first;
          const uint32_t count = list.count - first;
          const uint32_t rank = count <= 2 * run ? count_less<2>(runs, count, uint32_t(run), key)
                                : count <= 4 * run
                                    ? count_less<4>(runs, count, uint32_t(run), key)
                                    : count_less<kRunsPerMerge>(runs, count, uint32_t(run), key);
          spare[list.start + first + rank] = key;
          unfinished |= i == merged;
        });
    AnyKey* const filled = spare;
    spare = sorted;
    sorted = filled;
  }
  return sorted;
}

}  // namespace fastanchors::cuda
