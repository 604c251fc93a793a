// Each step of core/assigners/steps.h is one launch, in which a warp takes a task.
#include "core/assigners/steps.h"
#include "cuda/kernels.h"
#include "cuda/threads.cuh"
#include "cuda/workspace.cuh"

namespace fastanchors::cuda {
namespace {

constexpr int kWarps = 4;

// Moves a number between lanes, a word at a time.
template <class T, class Move>
FA_DEVICE T shuffled(T value, Move move) {
  if constexpr (sizeof(T) == 4) {
    return bit_cast<T>(move(bit_cast<uint32_t>(value)));
  } else {
    const uint64_t bits = bit_cast<uint64_t>(value);
    const uint64_t low = move(uint32_t(bits)), high = move(uint32_t(bits >> 32));
    return bit_cast<T>(high << 32 | low);
  }
}

// A table is an array of structs of numbers.
template <class Real>
struct WarpTeam {
  using V = Real;
  using Ranked = assigners::Ranked<Real>;
  static constexpr int kLanes = kWarp, kThreads = kWarp;

  static FA_DEVICE uint32_t bits(bool holds) { return __ballot_sync(kAllLanes, holds); }

  template <class Test>
  static FA_DEVICE uint32_t vote(Test test) {
    return bits(test(lane_id()));
  }

  static FA_DEVICE int first_of(uint32_t lanes) { return __ffs(lanes) - 1; }

  template <class T>
  static FA_DEVICE T lane(T value, int lane) {
    return shuffled(value, [&](uint32_t word) { return __shfl_sync(kAllLanes, word, lane); });
  }

  // A lane's value, asked for by that lane.
  static FA_DEVICE Real own(Real value, int) { return value; }

  static FA_DEVICE Real least(Real value) {
    for (int step = kWarp / 2; step > 0; step /= 2) {
      const auto across = [&](uint32_t word) { return __shfl_xor_sync(kAllLanes, word, step); };
      value = min_of(value, shuffled(value, across));
    }
    return value;
  }

  template <class Lane>
  static FA_DEVICE Real gather(Lane lane) {
    return lane(lane_id());
  }

  template <class Offset>
  static FA_DEVICE Real read(const Buffer& buffer, uint32_t lanes, Offset offset) {
    return lanes >> lane_id() & 1 ? buffer.real<Real>(offset(lane_id())) : 0;
  }

  // The lanes share the items, and each sees what all wrote before and in it.
  template <class Body>
  static FA_DEVICE void for_each(int count, Body body) {
    __syncwarp();
    for (int i = lane_id(); i < count; i += kWarp) body(i);
    __syncwarp();
  }

  static FA_DEVICE uint32_t exchange_if(uint32_t* word, uint32_t expected, uint32_t next) {
    return atomicCAS(word, expected, next);
  }

  template <class Row>
  static FA_DEVICE Row load(const Row* table, int64_t vector) {
    return table[vector * kWarp + lane_id()];
  }

  template <class Row>
  static FA_DEVICE void store(Row* table, int64_t vector, const Row& row) {
    table[vector * kWarp + lane_id()] = row;
  }

  template <class Row>
  static FA_DEVICE Row row(const Row* table, int64_t index) {
    return table[index];
  }

  template <class Row>
  static FA_DEVICE void set_row(Row* table, int64_t index, const Row& row) {
    if (lane_id() == 0) table[index] = row;
  }

  template <class Row>
  static FA_DEVICE Row spread(const Row& row) {
    return row;
  }

  template <class T, int Size>
  struct Notes {
    struct Storage {
      T items[kWarps][Size];
    };
    FA_DEVICE T* data() { return block_shared<Storage>().items[warp_id()]; }
  };

  // The best entries so far, in the order of the lanes.
  struct Best {
    static_assert(kMaxPicks <= kWarp);
    Ranked mine, last;
    int capacity, count = 0;

    FA_DEVICE Best(int capacity, Ranked ceiling)
        : mine(ceiling), last(ceiling), capacity(capacity) {}

    FA_DEVICE void offer(Ranked entry) {
      if (!entry.before(last)) return;
      const auto up = [](uint32_t word) { return __shfl_up_sync(kAllLanes, word, 1); };
      const Ranked previous{shuffled(mine.cost, up), up(mine.index)};
      if (entry.before(mine)) mine = lane_id() > 0 && entry.before(previous) ? previous : entry;
      count += count < capacity;
      if (count == capacity) last = {cost(count - 1), index(count - 1)};
    }

    FA_DEVICE int size() const { return count; }
    FA_DEVICE Real worst() const { return last.cost; }
    FA_DEVICE Real cost(int place) const { return lane(mine.cost, place); }
    FA_DEVICE uint32_t index(int place) const { return lane(mine.index, place); }

    template <class Visit>
    FA_DEVICE void for_each(Visit visit) const {
      WarpTeam::for_each(count, [&](int place) { visit(place, mine.index); });
    }
  };
};

template <class Real>
struct AssignerPlan {
  AssignerParams<Real> params;
  assigners::Tables<WarpTeam<Real>> tables;  // of the first image, which the others follow
};

template <class Step, class Real>
__global__ void __launch_bounds__(kWarps* kWarp, 2)
    assigner_kernel(const __grid_constant__ AssignerPlan<Real> plan, int64_t tasks) {
  const int64_t step = int64_t(gridDim.x) * kWarps;
  for (int64_t i = int64_t(blockIdx.x) * kWarps + warp_id(); i < plan.params.images * tasks;
       i += step) {
    const int64_t image = i / tasks;
    assigners::Scene<WarpTeam<Real>> scene{plan.tables, plan.params, image};
    scene.for_each_table([&](auto*& table, int64_t count) { table += image * count; });
    Step::run(scene, i - image * tasks);
  }
}

}  // namespace

template <class Real>
void match_by_cost(const AssignerParams<Real>& params, Runtime& runtime) {
  if (params.images == 0 || params.num_anchors == 0) return;
  const Launcher launcher(runtime);
  AssignerPlan<Real> plan{params, assigners::Tables<WarpTeam<Real>>(params)};
  Workspace workspace;
  plan.tables.for_each_table(
      [&](auto*& table, int64_t count) { workspace.reserve(table, params.images * count); });
  workspace.commit(launcher, runtime);
  assigners::run_steps(params, plan.tables, [&](auto step, int64_t tasks) {
    launcher.launch(assigner_kernel<decltype(step), Real>, ceil_div(params.images * tasks, kWarps),
                    kWarps * kWarp, plan, tasks);
  });
}

FA_INSTANTIATE(match_by_cost);

}  // namespace fastanchors::cuda
