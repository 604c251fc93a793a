#include "cuda/suppress.cuh"

namespace fastanchors::cuda {
namespace {

constexpr uint32_t kWindow = 4096;
// A task tests a strip of candidates, one a thread, against panels of earlier ones.
constexpr uint32_t kStrip = 512, kPanel = 128;
constexpr uint32_t kWarpsPerStrip = kStrip / kWarp, kPanelsPerStrip = kStrip / kPanel;
constexpr uint32_t kMaxKeptTasks = 32;  // per strip

// The mask is [warp of candidates, panel, lane], with the panels up to the warp's own. Bit j of an
// entry tells that the panel's candidate j is earlier than the lane's and overlaps it.
FA_INLINE uint32_t mask_offset(uint32_t warp) {
  const uint32_t panel = warp / 4;
  return (2 * panel + warp % 4) * (panel + 1) * kWarp;
}

// The tasks of a window of `count` candidates that has `first` before it.
struct Tasks {
  uint32_t strips, kept_per_strip, within;

  template <class Real>
  FA_INLINE Tasks(const SuppressPlan<Real>& plan, uint32_t first, uint32_t count) {
    const uint32_t panels = ceil_div(first < plan.cap ? first : plan.cap, kPanel);
    strips = ceil_div(count, kStrip);
    kept_per_strip = panels < kMaxKeptTasks ? panels : kMaxKeptTasks;
    within = plan.suppresses() ? before_strip(strips - 1) + ceil_div(count, kPanel) : 1;
  }

  static FA_INLINE uint32_t before_strip(uint32_t strip) {
    return kPanelsPerStrip * strip * (strip + 1) / 2;
  }

  FA_INLINE uint32_t total() const { return within + strips * kept_per_strip; }
};

template <class Real>
class Window {
 public:
  FA_DEVICE Window(const SuppressPlan<Real>& plan, int64_t number, uint32_t first)
      : plan_(plan),
        number_(number),
        start_(plan.segments[number].start),
        first_(first),
        count_(lesser(plan.segments[number].count - first, plan.window)),
        kept_(plan.store.kept[number]) {}

  FA_DEVICE void run(uint32_t task) const {
    if (kept_ >= plan_.cap) return;
    const Tasks tasks(plan_, first_, count_);
    if (plan_.suppresses()) compare(tasks, task);
    if (finishes_last(&plan_.segments[number_].ticket, tasks.total())) settle();
  }

 private:
  struct Panel {
    AlignedBox<Real> hulls[kPanel];
    int64_t ids[kPanel];
  };

  struct Verdicts {
    alignas(16) uint32_t kept[kWindow / kWarp];
  };

  FA_DEVICE uint4* mask_of(uint32_t row) const {
    return plan_.masks + number_ * plan_.mask_per_segment + start_ / kWarp * plan_.mask_per_warp +
           mask_offset(row / kWarp) + lane_id();
  }

  FA_DEVICE int64_t id_at(int64_t position) const {
    if (!plan_.grouped) return 0;
    return plan_.groups.id(plan_.groups.offset(number_, key_index(plan_.keys[position])));
  }

  FA_DEVICE void compare(const Tasks& tasks, uint32_t task) const {
    Panel& panel = block_shared<Panel>();
    const BoxStore<Real>& store = plan_.store;
    const bool within = task < tasks.within;
    uint32_t strip = 0, column, end, step;
    if (within) {
      while (Tasks::before_strip(strip + 1) <= task) ++strip;
      column = first_ + (task - Tasks::before_strip(strip)) * kPanel;
      end = lesser(column + kPanel, first_ + count_);
      step = kPanel;
    } else {
      strip = (task - tasks.within) % tasks.strips;
      column = (task - tasks.within) / tasks.strips * kPanel;
      end = kept_;
      step = tasks.kept_per_strip * kPanel;
    }

    const uint32_t row = strip * kStrip + threadIdx.x;
    const int64_t position = start_ + first_ + row;
    const Box<Real> box = row < count_ ? *store.hull_at(position) : absent_box<Real>();
    const int64_t id = row < count_ ? id_at(position) : 0;
    bool removed = false;
    for (; column < end; column += step) {
      __syncthreads();
      if (threadIdx.x < kPanel) {
        const int64_t other = start_ + column + threadIdx.x;
        const bool exists = column + threadIdx.x < end;
        panel.hulls[threadIdx.x] = exists ? *store.hull_at(other) : absent_box<Real>();
        panel.ids[threadIdx.x] = exists ? id_at(other) : 0;
      }
      __syncthreads();
      if (row >= count_ || first_ + row < column || removed) continue;

      const auto overlaps = [&](uint32_t i) {
        if (panel.ids[i] != id) return false;
        if (store.frames == 1)
          return iou<Real>(panel.hulls[i], box, plan_.plus) > plan_.iou_threshold;
        const auto *a = store.frames_at(start_ + column + i), *b = store.frames_at(position);
        return tube_iou<Real>(
                   store.frames, [&](int frame) { return a[frame]; },
                   [&](int frame) { return b[frame]; }, plan_.plus) > plan_.iou_threshold;
      };
      const uint32_t earlier = first_ + row - column;
      uint4 entry{};
#pragma unroll 1
      for (uint32_t base = 0; base < kPanel; base += 32) {
        uint32_t bits = 0, near = 0;
        if (base < earlier && column + base < end)
          near = touching(box, panel.hulls + base, plan_.plus);
        if (earlier - base < 32) near &= (1u << (earlier - base)) - 1;
        for (; near != 0 && !removed; near &= near - 1) {
          const int bit = __ffs(near) - 1;
          if (!overlaps(base + bit)) continue;
          bits |= 1u << bit;
          removed = !within;
        }
        entry = {entry.y, entry.z, entry.w, bits};
      }
      if (within) mask_of(row)[(column - first_) / kPanel * kWarp] = entry;
    }
    if (removed) store.removed[position] = 1;
  }

  // Sets the verdicts of a strip's warps, given those of the strips before.
  FA_DEVICE void judge(uint32_t strip, uint32_t warps, bool alive, uint32_t* verdicts) const {
    const uint32_t first_panel = strip * kPanelsPerStrip, warp = warp_id();
    const uint4* mask = mask_of(alive ? strip * kStrip + threadIdx.x : 0);
    const auto entry_for = [&](uint32_t turn) {
      return alive && turn <= warp ? __ldcg(mask + (first_panel + turn / 4) * kWarp) : uint4{};
    };
    uint4 next = entry_for(0);
    if (alive) {
      const uint4* kept = reinterpret_cast<const uint4*>(verdicts);
      uint32_t hits = 0;
#pragma unroll 4
      for (uint32_t panel = 0; panel < first_panel; ++panel) {
        const uint4 a = __ldcg(mask + panel * kWarp), b = kept[panel];
        hits |= (a.x & b.x) | (a.y & b.y) | (a.z & b.z) | (a.w & b.w);
      }
      alive = hits == 0;
    }

    verdicts += strip * kWarpsPerStrip;
#pragma unroll 1
    for (uint32_t first = 0; first < warps; first += 4) {
      const uint32_t earlier[4] = {next.x, next.y, next.z, next.w};
      next = entry_for(first + 4);
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        if (warp == first + i) {
          // A lane depends only on lower lanes, so this has one fixed point: the greedy answer.
          uint32_t kept = __ballot_sync(kAllLanes, alive), guess;
          do {
            guess = kept;
            kept = __ballot_sync(kAllLanes, alive && (earlier[i] & guess) == 0);
          } while (kept != guess);
          if (lane_id() == 0) verdicts[warp] = kept;
        }
        __syncthreads();
        if (earlier[i] & verdicts[first + i]) alive = false;
      }
    }
  }

  FA_DEVICE void settle() const {
    Verdicts& shared = block_shared<Verdicts>();
    const BoxStore<Real>& store = plan_.store;
    uint32_t kept = kept_;
    for (uint32_t strip = 0; strip * kStrip < count_ && kept < plan_.cap; ++strip) {
      const uint32_t row = strip * kStrip + threadIdx.x, warp = warp_id();
      const uint32_t warps = lesser(ceil_div(count_ - strip * kStrip, kWarp), kWarpsPerStrip);
      const int64_t position = start_ + first_ + row;
      const bool alive = row < count_ && !__ldcg(store.removed + position);
      uint32_t* verdicts = shared.kept;
      if (plan_.suppresses()) {
        judge(strip, warps, alive, verdicts);
        verdicts += strip * kWarpsPerStrip;
      } else {
        const uint32_t verdict = __ballot_sync(kAllLanes, alive);
        if (lane_id() == 0) verdicts[warp] = verdict;
        __syncthreads();
      }

      uint32_t rank = plan_.cap;
      for (uint32_t w = 0; w < warps; ++w) {
        const uint32_t verdict = verdicts[w];
        if (w == warp && (verdict >> lane_id() & 1)) {
          rank = kept + __popc(verdict & ((1u << lane_id()) - 1));
        }
        kept += __popc(verdict);
      }
      // A candidate moves towards the front, to a place that the barrier shows to have been read.
      const bool moves = rank < plan_.cap;
      const Key<Real> key = moves ? plan_.keys[position] : 0;
      for (int64_t i = 0; i < store.width(); ++i) {
        const AlignedBox<Real> box = moves ? store.hull_at(position)[i] : absent_box<Real>();
        __syncthreads();
        if (moves) store.hull_at(start_ + rank)[i] = box;
      }
      if (moves) plan_.keys[start_ + rank] = key;
    }
    if (threadIdx.x == 0) store.kept[number_] = lesser(kept, plan_.cap);
  }

  const SuppressPlan<Real>& plan_;
  const int64_t number_, start_;
  const uint32_t first_, count_, kept_;
};

template <class Real>
__global__ void __launch_bounds__(kStrip, 1)
    suppress_kernel(const __grid_constant__ SuppressPlan<Real> plan, uint32_t first) {
  const auto tasks_of = [&](int64_t number) {
    const uint32_t count = plan.segments[number].count;
    return count > first ? Tasks(plan, first, lesser(count - first, plan.window)).total() : 0;
  };
  for_each_task<kStrip>(plan.num_segments, tasks_of, [&](int64_t number, uint32_t task) {
    Window<Real>(plan, number, first).run(task);
  });
}

}  // namespace

template <class Real>
Suppressor<Real>::Suppressor(const Suppression<Real>& suppression, const RowView* groups,
                             int64_t images, const Layout& layout, int64_t longest)
    : positions_(images * layout.image_size), longest_(longest) {
  plan_.store.frames = suppression.geometry.frames;
  plan_.store.per_image = layout.per_image;
  plan_.num_segments = images * layout.per_image;
  plan_.iou_threshold = suppression.iou_threshold;
  plan_.plus = suppression.geometry.plus;
  plan_.cap = uint32_t(std::min({suppression.max_per_group, suppression.max_output, longest}));
  plan_.grouped = groups != nullptr;
  if (groups != nullptr) plan_.groups = *groups;
  plan_.window = uint32_t(plan_.suppresses() ? std::min<int64_t>(longest, kWindow) : longest);
}

template <class Real>
void Suppressor<Real>::reserve(Workspace& workspace) {
  workspace.reserve(plan_.store.boxes, positions_ * plan_.store.width());
  workspace.reserve(plan_.store.removed, positions_);
  workspace.reserve(plan_.store.kept, plan_.num_segments);
  if (!plan_.suppresses() || longest_ == 0) return;
  // A few long segments need a window each; many that share few candidates need far less.
  const uint32_t warps = ceil_div(plan_.window, kWarp);
  const int64_t per_segment = mask_offset(warps);
  const int64_t per_warp = ceil_div(per_segment, warps * kWarp) * kWarp;
  if (plan_.num_segments * per_segment <= positions_ / kWarp * per_warp) {
    plan_.mask_per_segment = per_segment;
  } else {
    plan_.mask_per_warp = per_warp;
  }
  workspace.reserve(plan_.masks, plan_.num_segments * plan_.mask_per_segment +
                                     positions_ / kWarp * plan_.mask_per_warp);
}

template <class Real>
void Suppressor<Real>::run(const Launcher& launcher, Key<Real>* keys, Segment* segments) {
  plan_.keys = keys;
  plan_.segments = segments;
  for (int64_t first = 0; first < longest_; first += plan_.window) {
    const uint32_t count = uint32_t(std::min<int64_t>(longest_ - first, plan_.window));
    const int64_t tasks = plan_.num_segments * Tasks(plan_, uint32_t(first), count).total();
    launcher.launch(suppress_kernel<Real>, std::min(tasks, 2 * launcher.multiprocessors()), kStrip,
                    plan_, uint32_t(first));
  }
}

template class Suppressor<float>;
template class Suppressor<double>;

}  // namespace fastanchors::cuda
