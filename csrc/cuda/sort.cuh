// Sorts each segment's keys. A block sorts a tile of 4,096; longer segments then merge eight runs a
// launch. The last launch hands each key to a sink, which has
//
//   place(image, s, rank, position, key)   for a key of the image's segment s, and
//   close(image, s, count)                 called once a segment, by a whole block.
#pragma once

#include <cub/block/block_merge_sort.cuh>

#include "cuda/select.cuh"

namespace fastanchors::cuda {

constexpr int kSortThreads = 512;
constexpr int kSortTile = 4096;
// CUB lays a thread's keys side by side in shared memory, so an odd number avoids bank conflicts.
constexpr int kKeysPerThread = kSortTile / kSortThreads + 1;
constexpr int kRunsPerMerge = 8;

template <class Real>
struct SortPlan {
  int64_t images;
  Layout layout;
  // The keys come from a selection. Without one, each image's are made from all of `scores`.
  Selected<Real> selected;
  RowView scores;
  int64_t num_scores;
  Key<Real>*sorted, *spare;
  Segment* segments;
  int32_t blocks_per_segment;
  bool merges;
};

// What a NaN score gets when there is no selection to drop it. It sorts last.
template <class Real>
FA_DEVICE Key<Real> unranked_key(uint32_t index) {
  return Key<Real>(~BitsOf<Real>(0)) << 32 | index;
}

// A tile of 16-byte keys would not fit in shared memory, so their places are sorted instead.
template <int Items, class AnyKey>
FA_DEVICE void block_sort(const AnyKey* keys, AnyKey* sorted, uint32_t count) {
  constexpr bool kDirect = sizeof(AnyKey) == 8;
  using Item = std::conditional_t<kDirect, AnyKey, uint32_t>;
  using Sort = cub::BlockMergeSort<Item, kSortThreads, Items>;
  const auto key_at = [&](uint32_t i) { return i < count ? keys[i] : ~AnyKey(0); };
  const auto key_of = [&](Item item) { return kDirect ? AnyKey(item) : key_at(uint32_t(item)); };
  Item items[Items];
#pragma unroll
  for (int i = 0; i < Items; ++i) {
    const uint32_t place = i * kSortThreads + threadIdx.x;
    items[i] = kDirect ? Item(key_at(place)) : place;
  }
  Sort(block_shared<typename Sort::TempStorage>()).Sort(items, [&](Item a, Item b) {
    return key_of(a) < key_of(b);
  });
#pragma unroll
  for (int i = 0; i < Items; ++i) {
    const uint32_t rank = threadIdx.x * Items + i;
    if (rank < count) sorted[rank] = key_of(items[i]);
  }
}

// It ends with a barrier.
template <class AnyKey>
FA_DEVICE void sort_tile(const AnyKey* keys, AnyKey* sorted, uint32_t count) {
  if (count > 2 * kSortThreads) {
    block_sort<kKeysPerThread>(keys, sorted, count);
  } else if (count > 128) {
    block_sort<2>(keys, sorted, count);
  } else if (threadIdx.x < count) {
    const AnyKey key = keys[threadIdx.x];
    uint32_t rank = 0;
    for (uint32_t i = 0; i < count; ++i) rank += keys[i] < key;
    sorted[rank] = key;
  }
  __syncthreads();
}

// Copies group s out of its image's pool into `spare`, after the room that the lower groups need.
template <class Real>
FA_DEVICE Segment gather_group(const SortPlan<Real>& plan, int64_t image, int32_t s) {
  struct Storage {
    uint32_t gathered;
  };
  Storage& shared = block_shared<Storage>();
  const Pool<Real>& pool = plan.selected.pool;
  const uint32_t* counts = pool.group_counts + image * pool.groups;
  if (counts[s] == 0) return {};
  uint32_t warps = 0;
  for (int32_t g = threadIdx.x; g < s; g += kSortThreads) warps += ceil_div(counts[g], kWarp);
  if (threadIdx.x == 0) shared.gathered = 0;
  const int64_t start =
      plan.layout.start(image, 0) + int64_t(block_sum<kSortThreads>(warps).total) * kWarp;
  const uint32_t pooled = plan.selected.images[image].pooled;
#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < pooled; i += kSortThreads) {
    const int64_t at = image * pool.capacity + i;
    if (pool.key_groups[at] == s)
      plan.spare[start + atomicAdd(&shared.gathered, 1u)] = pool.keys[at];
  }
  __syncthreads();
  return {start, counts[s], 0};
}

template <class Real, class Sink>
__global__ void __launch_bounds__(kSortThreads, 1)
    sort_tiles_kernel(const __grid_constant__ SortPlan<Real> plan,
                      const __grid_constant__ Sink sink) {
  const Selected<Real>& selected = plan.selected;
  const int64_t tasks = plan.images * plan.layout.per_image * plan.blocks_per_segment;
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    const int64_t number = task / plan.blocks_per_segment, image = number / plan.layout.per_image;
    const uint32_t part = uint32_t(task - number * plan.blocks_per_segment);
    const int32_t s = int32_t(number - image * plan.layout.per_image);

    Segment segment{plan.layout.start(image, s), uint32_t(plan.num_scores), 0};
    if (selected.pool.keys != nullptr) segment = gather_group(plan, image, s);
    Key<Real>* keys = plan.spare + segment.start;
    if (selected.pool.keys == nullptr && selected.segments != nullptr) {
      segment.count = selected.segments[number].count;
      keys = selected.lists + selected.layout.start(image, s);
    }
    if (part == 0) {
      if (threadIdx.x == 0) plan.segments[number] = segment;
      sink.close(image, s, segment.count);
    }

    const uint32_t step = plan.blocks_per_segment * kSortTile;
    for (uint32_t first = part * kSortTile; first < segment.count; first += step) {
      const uint32_t count = lesser(segment.count - first, kSortTile);
      if (selected.segments == nullptr) {
        for (uint32_t i = first + threadIdx.x; i < first + count; i += kSortThreads) {
          const Real score = plan.scores.template real<Real>(plan.scores.offset(image, i));
          keys[i] = score == score ? make_key(score, i) : unranked_key<Real>(i);
        }
        __syncthreads();
      }
      sort_tile(keys + first, plan.sorted + segment.start + first, count);
    }
    if (plan.merges) continue;
    for (uint32_t rank = threadIdx.x; rank < segment.count; rank += kSortThreads) {
      sink.place(image, s, rank, segment.start + rank, plan.sorted[segment.start + rank]);
    }
  }
}

constexpr int kMergeThreads = 256;

// Keys are distinct, so a key's place is the number of lesser keys in the runs being merged.
template <class Real, class Sink>
__global__ void __launch_bounds__(kMergeThreads, 2)
    merge_runs_kernel(const __grid_constant__ SortPlan<Real> plan,
                      const __grid_constant__ Sink sink, int64_t run, bool last) {
  const auto tasks_of = [&](int64_t number) {
    return ceil_div(plan.segments[number].count, kMergeThreads);
  };
  const int32_t per_image = plan.layout.per_image;
  for_each_task<kMergeThreads>(
      plan.images * per_image, tasks_of, [&](int64_t number, uint32_t task) {
        const Segment segment = plan.segments[number];
        const int64_t i = task * kMergeThreads + threadIdx.x;
        if (i >= segment.count) return;
        const Key<Real>* keys = plan.sorted + segment.start;
        const Key<Real> key = keys[i];
        const int64_t begin = i & -(run * kRunsPerMerge), own = i & -run;
        const int64_t end = lesser<int64_t>(begin + run * kRunsPerMerge, segment.count);
        uint32_t rank = uint32_t(begin + i - own);
        for (int64_t other = begin; other < end; other += run) {
          if (other != own)
            rank += count_less(keys + other, uint32_t(lesser(run, end - other)), key);
        }
        plan.spare[segment.start + rank] = key;
        if (last)
          sink.place(number / per_image, int32_t(number % per_image), rank, segment.start + rank,
                     key);
      });
}

template <class Real>
class Sorter {
 public:
  // For what `selection` hands over.
  Sorter(int64_t images, Selection<Real>& selection)
      : selection_(&selection), longest_(selection.largest_group()) {
    plan_.images = images;
    plan_.layout = selection.groups();
  }

  // For all `count` scores of each image, which saves the launches of a selection.
  Sorter(int64_t images, const RowView& scores, int64_t count) : longest_(count) {
    plan_.images = images;
    plan_.layout = Layout::make(Scope::Image, 1, [&](int32_t) { return count; });
    plan_.scores = scores;
    plan_.num_scores = count;
  }

  Sorter(const Sorter&) = delete;

  const SortPlan<Real>& plan() const { return plan_; }
  int64_t longest() const { return longest_; }
  int64_t positions() const { return plan_.images * plan_.layout.image_size; }
  int64_t num_segments() const { return plan_.images * plan_.layout.per_image; }

  void reserve(Workspace& workspace) {
    if (selection_ != nullptr) {
      selection_->reserve(workspace);
    } else {
      workspace.reserve(plan_.spare, positions());
    }
    workspace.reserve(plan_.sorted, positions());
    workspace.reserve(plan_.segments, num_segments());
  }

  // Runs the selection too. Afterwards the keys are in `plan().sorted`.
  template <class Sink>
  void run(const Launcher& launcher, const Sink& sink) {
    if (selection_ != nullptr) {
      selection_->run(launcher);
      plan_.selected = selection_->result();
      plan_.spare = plan_.selected.lists;
    }
    const int64_t card = 8 * launcher.multiprocessors();
    const int64_t tiles = plan_.selected.pool.keys != nullptr ? 1 : ceil_div(longest_, kSortTile);
    plan_.blocks_per_segment =
        int32_t(std::max<int64_t>(std::min(tiles, card / num_segments()), 1));
    plan_.merges = longest_ > kSortTile;
    launcher.launch(sort_tiles_kernel<Real, Sink>, num_segments() * plan_.blocks_per_segment,
                    kSortThreads, plan_, sink);
    const int64_t blocks = std::min(card, ceil_div(positions(), kMergeThreads));
    for (int64_t run = kSortTile; run < longest_; run *= kRunsPerMerge) {
      launcher.launch(merge_runs_kernel<Real, Sink>, blocks, kMergeThreads, plan_, sink, run,
                      run * kRunsPerMerge >= longest_);
      std::swap(plan_.sorted, plan_.spare);
    }
  }

 private:
  SortPlan<Real> plan_{};
  Selection<Real>* selection_ = nullptr;
  int64_t longest_;
};

}  // namespace fastanchors::cuda
