#include "cuda/select.cuh"

namespace fastanchors::cuda {
namespace {

constexpr int kScanThreads = 256;
constexpr int kBatch = 8;  // loads that a thread has in flight
constexpr int kCutThreads = 512;
constexpr int kScans = 3;
// A block counts for one level or image, in shared memory; or for all classes, in global memory.
constexpr uint32_t kBlockBins = 4096, kClassBins = 1024;
static_assert(kClassBins >= kCutThreads, "a list's slack must hold one step of `rescan`");

// One segment's view of one scan.
template <class Real>
struct Orders {
  Range<Real> range;
  Errand errand;
  bool last_scan;

  FA_DEVICE Orders(const SelectPlan<Real>& plan, int scan, const Progress<Real>& progress,
                   int32_t s)
      : range(scan == 0 ? plan.first_range() : progress.range),
        errand(scan == 0 ? plan.first_errands[plan.scope == Scope::Level ? s : 0]
                         : progress.errand),
        last_scan(scan == plan.scans - 1) {}

  FA_DEVICE bool counting() const { return errand >= Errand::Count; }
  FA_DEVICE bool counts(Key<Real> key) const { return counting() && range.holds(key); }

  // If the last scan cannot collect everything, it leaves only the range itself to `rescan`.
  FA_DEVICE bool collects(Key<Real> key) const {
    if (errand == Errand::Count) return last_scan && key < range.low;
    return errand != Errand::Done && key <= range.high;
  }
};

// False if the list has overflowed.
template <class Real>
FA_DEVICE bool append(Key<Real> key, uint32_t* count, Key<Real>* list, uint32_t capacity) {
  const uint32_t place = atomicAdd(count, 1u);
  if (place < capacity) list[place] = key;
  return place < capacity;
}

// Bit i tells whether item `first + i * kScanThreads` exists and reaches `floor`.
template <class Real, class Read>
FA_DEVICE uint32_t probe(uint32_t first, uint32_t end, Real floor, Read read) {
  Real values[kBatch];
#pragma unroll
  for (int i = 0; i < kBatch; ++i) values[i] = read(lesser(first + i * kScanThreads, end - 1));
  uint32_t hits = 0;
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    hits |= uint32_t(values[i] >= floor && first + i * kScanThreads < end) << i;
  }
  return hits;
}

template <class Real>
FA_DEVICE uint32_t probe_level(const MapView& view, const Walk& walk, int64_t image, uint32_t first,
                               uint32_t end, Real floor) {
  // With the dtype a constant, no branch stands between the loads.
  const auto probe_dense = [&](DType dtype) {
    const Buffer buffer{view.data, dtype};
    const int64_t origin = image * view.image_stride;
    return probe(first, end, floor,
                 [&](uint32_t item) { return buffer.real<Real>(origin + item); });
  };
  if (walk.dense && view.dtype == DType::Float32) return probe_dense(DType::Float32);
  if (walk.dense && view.dtype == DType::Float16) return probe_dense(DType::Float16);
  if (walk.dense && view.dtype == DType::BFloat16) return probe_dense(DType::BFloat16);
  return probe(first, end, floor, [&](uint32_t item) {
    return view.real<Real>(view.offset(image, walk.site(item), walk.channel.at(item)));
  });
}

// The keys of one block's share of a level.
template <bool Rows, class Real, class Emit>
FA_DEVICE void scan_share(const SelectPlan<Real>& plan, int64_t image, int level_number,
                          uint32_t share, Real floor, Emit emit) {
  const ScoreLevel& level = plan.scores.levels[level_number];
  const Walk& walk = plan.walks[level_number];
  const uint32_t begin = share * plan.items_per_block;
  const uint32_t end = begin + lesser(walk.items - begin, plan.items_per_block);
  const uint32_t step = Rows ? kScanThreads : kScanThreads * kBatch;
  for (uint32_t first = begin + threadIdx.x; first < end; first += step) {
    uint32_t hits = Rows ? 1 : probe_level(level.scores, walk, image, first, end, floor);
    for (; hits != 0; hits &= hits - 1) {
      const uint32_t item = first + (__ffs(hits) - 1) * kScanThreads;
      const int32_t label = walk.channel.at(item);
      plan.scores.template for_each_key<Rows>(level, image, walk.site(item), label,
                                              Rows ? plan.scores.scoring.classes : label + 1, floor,
                                              emit);
    }
  }
}

template <bool Rows, class Real>
FA_DEVICE void scan_for_segment(const SelectPlan<Real>& plan, int scan, int64_t image, int level,
                                uint32_t share) {
  struct Storage {
    uint32_t histogram[kBlockBins];
    Extremes<Real> extremes;
  };
  Storage& shared = block_shared<Storage>();
  const Selected<Real>& out = plan.out;
  const int32_t s = plan.scope == Scope::Level ? level : 0;
  const int64_t segment = image * out.layout.per_image + s;
  Progress<Real>& progress = out.segments[segment];
  const Orders<Real> orders(plan, scan, progress, s);
  if (orders.errand == Errand::Done) return;
  if (orders.counting()) {
    for (uint32_t i = threadIdx.x; i < kBlockBins; i += kScanThreads) shared.histogram[i] = 0;
    if (threadIdx.x == 0) shared.extremes = {};
    __syncthreads();
  }

  Real floor = plan.floor;
  if (plan.scores.ranks_raw()) floor = max_of(key_value<Real>(orders.range.high), floor);
  Key<Real>* list = out.lists + out.layout.start(image, s);
  const uint32_t capacity = out.layout.capacity(s);
  Extremes<Real> extremes{};
  bool room = true;
  scan_share<Rows>(plan, image, level, share, floor, [&](Key<Real> key, int32_t) {
    if (room && orders.collects(key)) room = append<Real>(key, &progress.count, list, capacity);
    if (!orders.counts(key)) return;
    atomicAdd(&shared.histogram[orders.range.bin_of(key)], 1u);
    extremes.include(key);
  });

  if (!orders.counting()) return;
  extremes.merge_into(shared.extremes);
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < kBlockBins; i += kScanThreads) {
    const uint32_t count = shared.histogram[i];
    if (count != 0) atomicAdd(&plan.histograms[segment * kBlockBins + i], count);
  }
  if (threadIdx.x == 0) shared.extremes.merge_into(progress.extremes);
}

template <bool Rows, class Real>
FA_DEVICE void scan_for_classes(const SelectPlan<Real>& plan, int scan, int64_t image, int level,
                                uint32_t share) {
  const Selected<Real>& out = plan.out;
  scan_share<Rows>(plan, image, level, share, plan.floor, [&](Key<Real> key, int32_t label) {
    const int64_t segment = image * out.layout.per_image + label;
    Progress<Real>& progress = out.segments[segment];
    const Orders<Real> orders(plan, scan, progress, label);
    if (orders.collects(key)) {
      append<Real>(key, &progress.count, out.lists + out.layout.start(image, label),
                   out.layout.capacity(label));
    }
    if (!orders.counts(key)) return;
    atomicAdd(&plan.histograms[segment * kClassBins + orders.range.bin_of(key)], 1u);
    Extremes<Real> extremes{};
    extremes.include(key);
    extremes.merge_into(progress.extremes);
  });
}

// One warp decides a segment's next errand, and tells whether it has one.
template <class Real>
FA_DEVICE bool narrow(const SelectPlan<Real>& plan, int scan, int64_t image, int32_t s) {
  const int64_t segment = image * plan.out.layout.per_image + s;
  Progress<Real>& progress = plan.out.segments[segment];
  const Orders<Real> orders(plan, scan, progress, s);
  const uint32_t capacity = plan.out.layout.capacity(s);
  const bool collected = orders.errand != Errand::Count && __ldcg(&progress.count) <= capacity;
  const Extremes<Real> extremes = progress.extremes.load_global();
  Range<Real> range = orders.range;
  Errand errand = collected ? Errand::Done : Errand::Count;
  const bool again = !collected && !orders.last_scan;
  if (again) {
    uint32_t* histogram = plan.histograms + segment * plan.bins;
    const Bin bin =
        find_bin(histogram, plan.bins, plan.k - range.below, [](auto* at) { return __ldcg(at); });
    range.move_to(bin);
    if (range.below + bin.inside <= capacity) errand = Errand::Collect;
    __syncwarp();
    if (errand == Errand::Count) {
      for (uint32_t i = lane_id(); i < plan.bins; i += kWarp) histogram[i] = 0;
    }
  }
  if (!collected) range.tighten(extremes, plan.last_index);
  range.divide_into(plan.bins);
  __syncwarp();
  if (lane_id() == 0) {
    progress.range = range;
    progress.errand = errand;
    progress.extremes = {};
    if (again) progress.count = 0;
  }
  return !collected;
}

// As many blocks to a multiprocessor as leave enough registers, so that many loads are in flight.
template <class Real, bool Rows>
constexpr int kScanBlocks = sizeof(Real) == 8 ? 1 : 3 - Rows;

template <class Real, bool Rows, bool ByClass>
__global__ void __launch_bounds__(kScanThreads, (kScanBlocks<Real, Rows>))
    scan_kernel(const __grid_constant__ SelectPlan<Real> plan, int scan) {
  const uint32_t blocks = plan.first_block[plan.scores.num_levels];
  for (int64_t task = blockIdx.x; task < plan.scores.images * blocks; task += gridDim.x) {
    const int64_t image = task / blocks;
    const uint32_t block = uint32_t(task - image * blocks);
    ImageProgress& progress = plan.out.images[image];
    if (scan > 0 && progress.done) continue;
    int level = 0;
    while (block >= plan.first_block[level + 1]) ++level;
    if constexpr (ByClass) {
      scan_for_classes<Rows>(plan, scan, image, level, block - plan.first_block[level]);
    } else {
      scan_for_segment<Rows>(plan, scan, image, level, block - plan.first_block[level]);
    }

    if (plan.scans == 1 || !finishes_last(&progress.ticket, blocks)) continue;
    bool unfinished = false;
    for (int32_t s = warp_id(); s < plan.out.layout.per_image; s += kScanThreads / kWarp) {
      unfinished |= narrow(plan, scan, image, s);
    }
    unfinished = __syncthreads_or(unfinished);
    if (threadIdx.x == 0) progress.done = !unfinished;
  }
}

// The way out when the last range still holds more keys than the list, which takes thousands of
// nearly equal scores at the k-th place. One block reads the segment in index order and cuts the
// list whenever it fills. Among equal scores the first ones win, so it seldom reads far.
template <class Real>
FA_DEVICE uint32_t rescan(const SelectPlan<Real>& plan, int64_t image, int32_t s,
                          Range<Real>& range, Key<Real>* list) {
  struct Storage {
    uint32_t count;
  };
  Storage& shared = block_shared<Storage>();
  const Scores<Real>& scores = plan.scores;
  const int32_t classes = scores.scoring.classes;
  const bool by_level = plan.scope == Scope::Level, by_class = plan.scope == Scope::Class;
  const uint32_t first_anchor = by_level ? scores.levels[s].shape.first : 0;
  const uint32_t anchors = by_level ? scores.levels[s].shape.size() : scores.num_anchors();
  // An item yields at most one key.
  const uint32_t per_anchor = by_class || scores.scoring.best_class ? 1 : classes;
  const uint32_t items = anchors * per_anchor;

  uint32_t count = range.below;
  if (threadIdx.x == 0) shared.count = count;
  for (uint32_t first = 0; first < items; first += kCutThreads) {
    __syncthreads();
    if (const uint32_t item = first + threadIdx.x; item < items) {
      const uint32_t anchor = first_anchor + item / per_anchor;
      const ScoreLevel& level = scores.levels[level_of(scores.levels, scores.num_levels, anchor)];
      const int32_t label = by_class ? s : item % per_anchor;
      const int32_t last = by_class || per_anchor > 1 ? label + 1 : classes;
      scores.template for_each_key<true>(level, image, level.shape.site(anchor), label, last,
                                         plan.floor, [&](Key<Real> key, int32_t) {
                                           if (range.holds(key))
                                             list[atomicAdd(&shared.count, 1u)] = key;
                                         });
    }
    __syncthreads();
    count = shared.count;
    if (count >= plan.k && range.low >> 32 == range.high >> 32) break;
    if (count + kCutThreads > plan.out.layout.capacity(s)) {
      range.high = keep_best(list, count, plan.k, range, plan.last_index);
      count = plan.k;
      if (threadIdx.x == 0) shared.count = count;
    }
  }
  return count;
}

template <class Real>
FA_DEVICE void add_to_pool(const SelectPlan<Real>& plan, int64_t image, const Key<Real>* list,
                           uint32_t count) {
  struct Storage {
    uint32_t start;
  };
  Storage& shared = block_shared<Storage>();
  const Pool<Real>& pool = plan.out.pool;
  const Scores<Real>& scores = plan.scores;
  if (threadIdx.x == 0) shared.start = atomicAdd(&plan.out.images[image].pooled, count);
  __syncthreads();
  const int64_t start = image * pool.capacity + shared.start;
  for (uint32_t i = threadIdx.x; i < count; i += kCutThreads) {
    const uint32_t index = key_index(list[i]), anchor = index / scores.scoring.classes;
    const Candidate candidate{int32_t(anchor),
                              int32_t(index - anchor * scores.scoring.classes),
                              level_of(scores.levels, scores.num_levels, anchor),
                              {}};
    const int32_t group = candidate.group(pool.scope);
    pool.keys[start + i] = list[i];
    pool.key_groups[start + i] = group;
    atomicAdd(&pool.group_counts[image * pool.groups + group], 1u);
  }
}

template <class Real>
__global__ void __launch_bounds__(kCutThreads, 1)
    cut_kernel(const __grid_constant__ SelectPlan<Real> plan) {
  const Layout& layout = plan.out.layout;
  const int64_t segments = plan.scores.images * layout.per_image;
  for (int64_t segment = blockIdx.x; segment < segments; segment += gridDim.x) {
    const int64_t image = segment / layout.per_image;
    const int32_t s = int32_t(segment - image * layout.per_image);
    Progress<Real>& progress = plan.out.segments[segment];
    Key<Real>* list = plan.out.lists + layout.start(image, s);
    Range<Real> range = progress.range;
    uint32_t count = progress.count;
    if (progress.errand != Errand::Done) {
      count = rescan(plan, image, s, range, list);
    } else if (count == 0 || (count <= plan.k && plan.out.pool.keys == nullptr)) {
      continue;
    }
    if (count > plan.k) keep_best(list, count, plan.k, range, plan.last_index);
    count = lesser(count, plan.k);
    if (plan.out.pool.keys != nullptr) add_to_pool(plan, image, list, count);
    __syncthreads();
    if (threadIdx.x == 0) progress.count = count;
  }
}

// Counts of candidates that hold whatever the scores are.
template <class Real>
struct Census {
  const Scores<Real>& scores;

  int32_t segments(Scope scope) const {
    if (scope == Scope::Image) return 1;
    return scope == Scope::Level ? scores.num_levels : scores.scoring.classes;
  }

  Scope simplest(Scope scope) const { return segments(scope) > 1 ? scope : Scope::Image; }

  int64_t labels() const {
    const Scoring<Real>& scoring = scores.scoring;
    const int64_t foreground = std::max(scoring.classes - (scoring.background >= 0), 0);
    return scoring.filtered ? std::min(foreground, scoring.allowed.size) : foreground;
  }

  int64_t size(Scope scope, int32_t s) const {
    if (scope == Scope::Class) return scores.num_anchors();
    const int64_t anchors =
        scope == Scope::Level ? scores.levels[s].shape.size() : scores.num_anchors();
    return anchors * (scores.scoring.best_class ? 1 : labels());
  }

  // The most of group g that the best k of each segment of `scope` can include.
  int64_t selected(int64_t k, Scope scope, Scope groups, int32_t g) const {
    const auto anchors = [&](int level) { return scores.levels[level].shape.size(); };
    int64_t most = k;
    if (scope == Scope::Class && groups != scope) {
      most = labels() * std::min(k, groups == Scope::Level ? anchors(g) : scores.num_anchors());
    } else if (scope == Scope::Level && groups != scope) {
      most = 0;
      for (int level = 0; level < scores.num_levels; ++level) {
        most += std::min(k, groups == Scope::Class ? anchors(level) : size(scope, level));
      }
    }
    return std::min(most, size(groups, g));
  }
};

}  // namespace

template <class Real>
Selection<Real>::Selection(const Scores<Real>& scores, int64_t k, Scope scope, Scope groups) {
  const Census<Real> census{scores};
  const Scoring<Real>& scoring = scores.scoring;
  plan_.scans = k == kNoLimit ? 1 : kScans;
  if (k == kNoLimit) {
    // With one candidate an anchor, a list for each class would be nearly all waste.
    pooled_ = scoring.best_class && groups == Scope::Class;
    scope = pooled_ ? Scope::Image : groups;
  }
  scope = census.simplest(scope);
  groups = census.simplest(groups);
  pooled_ |= scope != groups;
  k = std::min(k, kMaxCandidates);

  plan_.scores = scores;
  plan_.floor = scores.floor();
  plan_.scope = scope;
  plan_.k = uint32_t(k);
  plan_.last_index = uint32_t(std::max<int64_t>(scores.num_anchors() * scoring.classes - 1, 0));
  plan_.bins = scope == Scope::Class ? kClassBins : kBlockBins;
  const bool probabilities = scoring.activation != Activation::None && !scores.ranks_raw();
  plan_.most = probabilities ? Real(1) : infinity<Real>();
  plan_.least = scores.ranks_raw() ? plan_.floor : scoring.min_score;
  if (probabilities) plan_.least = std::clamp<Real>(plan_.least, 0, 1);
  Range<Real> range = plan_.first_range();
  range.divide_into(plan_.bins);
  plan_.first_shift = range.shift;

  // The slack holds one bin of a count by index, so that equal scores need no more scans.
  const int64_t indices = census.size(scope == Scope::Class ? scope : Scope::Image, 0);
  const int64_t slack = plan_.bins + 2 * indices / plan_.bins;
  const bool thresholded = scoring.min_score > -infinity<Real>();
  plan_.out.layout = Layout::make(scope, census.segments(scope), [&](int32_t s) {
    const int64_t size = census.size(scope, s), capacity = std::min(size, 2 * k + slack);
    const Errand crowded = thresholded ? Errand::CollectAndCount : Errand::Count;
    plan_.first_errands[s] = k == 0 ? Errand::Done : size == capacity ? Errand::Collect : crowded;
    return capacity;
  });

  groups_ = Layout::make(groups, census.segments(groups), [&](int32_t g) {
    const int64_t most = census.selected(k, scope, groups, g);
    largest_group_ = std::max(largest_group_, most);
    return most;
  });
  if (pooled_) {
    Pool<Real>& pool = plan_.out.pool;
    pool.scope = groups;
    pool.groups = groups_.per_image;
    pool.capacity = census.selected(k, scope, Scope::Image, 0);
    const int64_t padded =
        ceil_div(pool.capacity, kWarp) + std::min<int64_t>(pool.groups, pool.capacity);
    groups_.image_size = std::min(groups_.image_size, padded * kWarp);
  }
}

template <class Real>
void Selection<Real>::reserve(Workspace& workspace) {
  Selected<Real>& out = plan_.out;
  const int64_t images = plan_.scores.images, segments = images * out.layout.per_image;
  const bool counting = std::any_of(std::begin(plan_.first_errands), std::end(plan_.first_errands),
                                    [](Errand errand) { return errand >= Errand::Count; });
  workspace.upload(plan_.scores.scoring.allowed);
  workspace.reserve(out.lists, images * std::max(out.layout.image_size, groups_.image_size));
  workspace.reserve_zeroed(out.segments, segments);
  workspace.reserve_zeroed(out.images, images);
  if (counting) workspace.reserve_zeroed(plan_.histograms, segments * plan_.bins);
  if (!pooled_) return;
  workspace.reserve(out.pool.keys, images * out.pool.capacity);
  workspace.reserve(out.pool.key_groups, images * out.pool.capacity);
  workspace.reserve_zeroed(out.pool.group_counts, images * out.pool.groups);
}

template <class Real>
void Selection<Real>::run(const Launcher& launcher) {
  const Scores<Real>& scores = plan_.scores;
  const bool rows = scores.needs_rows();
  int64_t items = 0;
  for (int l = 0; l < scores.num_levels; ++l) {
    const ScoreLevel& level = scores.levels[l];
    plan_.walks[l] = Walk::over(level.shape, level.scores, rows ? 1 : scores.scoring.classes);
    items += plan_.walks[l].items;
  }
  // Blocks take equal shares whatever the level: small enough to fill the card, and no smaller, as
  // each block clears and flushes a histogram.
  const int64_t step = rows ? kScanThreads : kScanThreads * kBatch;
  const int64_t share = std::min(items, items * scores.images / (16 * launcher.multiprocessors()));
  plan_.items_per_block = uint32_t(std::max<int64_t>(ceil_div(share, step), 1) * step);
  for (int l = 0; l < scores.num_levels; ++l) {
    const int64_t blocks = ceil_div<int64_t>(plan_.walks[l].items, plan_.items_per_block);
    plan_.first_block[l + 1] = plan_.first_block[l] + uint32_t(blocks);
  }

  const bool by_class = plan_.scope == Scope::Class;
  auto kernel = by_class ? scan_kernel<Real, false, true> : scan_kernel<Real, false, false>;
  if (rows) kernel = by_class ? scan_kernel<Real, true, true> : scan_kernel<Real, true, false>;
  for (int scan = 0; scan < plan_.scans; ++scan) {
    launcher.launch(kernel, scores.images * plan_.first_block[scores.num_levels], kScanThreads,
                    plan_, scan);
  }
  if (plan_.scans > 1 || pooled_) {
    launcher.launch(cut_kernel<Real>, scores.images * plan_.out.layout.per_image, kCutThreads,
                    plan_);
  }
}

template class Selection<float>;
template class Selection<double>;

}  // namespace fastanchors::cuda
