// Sorts a list in one phase, by finding the rank of each key. A block sorts its own share of the
// keys, and then counts how many of the whole list fall into each gap between them.
#pragma once

#include "cuda/phases.cuh"

namespace fastanchors::cuda {

constexpr int kShareDepth = 8;
constexpr uint32_t kMaxShare = (1u << kShareDepth) - 1;

// Into how many shares to divide one of `lists` lists. Every share reads the whole list, so it is 0
// where that would take longer than other ways.
FA_DEVICE uint32_t shares_to_rank(uint32_t count, int64_t lists) {
  const uint32_t fewest = ceil_div(count, kMaxShare);
  if (fewest > 64 || lists * fewest > 2 * int64_t(num_blocks())) return 0;
  return greater(fewest, lesser(num_blocks() / uint32_t(lists), count / 32));
}

// One block places its `share` of the distinct keys. It ends with a barrier.
template <class AnyKey>
FA_DEVICE void place_share(const AnyKey* keys, AnyKey* sorted, uint32_t count, uint32_t share,
                           uint32_t shares) {
  announce_path("ranks in shares");
  struct Storage {
    AnyKey own[kMaxShare + 1];
    AnyKey tree[kMaxShare + 1];  // node i has the children 2i and 2i + 1, which spreads the banks
    uint32_t gaps[kMaxShare + 1];
  };
  Storage& shared = phase_shared<Storage>();
  const uint32_t size = ceil_div(count - share, shares);
  const int depth = greater(32 - __clz(size), 5);
  const auto node_of = [&](uint32_t rank) { return ((1u << depth) + rank + 1) >> __ffs(rank + 1); };

  if (thread_id() <= kMaxShare) {
    shared.own[thread_id()] = thread_id() < size ? keys[share + thread_id() * shares] : ~AnyKey(0);
    shared.tree[thread_id()] = ~AnyKey(0);
    shared.gaps[thread_id()] = 0;
  }
  __syncthreads();

  const uint32_t team = kPhasedThreads >> depth, member = thread_id() & (team - 1);
  const uint32_t place = (thread_id() << depth) / kPhasedThreads;
  const AnyKey mine = shared.own[place];
  uint32_t less = 0;
#pragma unroll 8
  for (uint32_t i = member; i < size; i += team) less += shared.own[i] < mine;
  less = across_lanes(less, [](uint32_t a, uint32_t b) { return a + b; }, team);
  if (place < size && member == 0) shared.tree[node_of(less)] = mine;
  __syncthreads();

  constexpr uint32_t kTogether = 32 / sizeof(AnyKey);
  for (uint32_t first = thread_id(); first < count; first += kTogether * kPhasedThreads) {
    AnyKey others[kTogether];
    uint32_t nodes[kTogether];
#pragma unroll
    for (uint32_t i = 0; i < kTogether; ++i) {
      others[i] = keys[lesser(first + i * kPhasedThreads, count - 1)];
      nodes[i] = 1;
    }
    for (int level = 0; level < depth; ++level) {
#pragma unroll
      for (uint32_t i = 0; i < kTogether; ++i) {
        nodes[i] = 2 * nodes[i] + (shared.tree[nodes[i]] <= others[i]);
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < kTogether; ++i) {
      const uint32_t gap = nodes[i] - (1u << depth);
      if (first + i * kPhasedThreads < count) atomicAdd(shared.gaps + gap, 1u);
    }
  }
  __syncthreads();
  const uint32_t in_gap = thread_id() < size ? shared.gaps[thread_id()] : 0;
  const uint32_t rank = block_sum<kPhasedThreads>(in_gap).before + in_gap;
  if (thread_id() < size) sorted[rank] = shared.tree[node_of(thread_id())];
  __syncthreads();
}

}  // namespace fastanchors::cuda
