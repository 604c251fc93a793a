// A warp serves each leader. It first claims the boxes that it overlaps, where the earliest claim
// wins, and then combines its members' terms in the order of their numbers.
#include "core/merge_boxes.h"
#include "cuda/box_table.cuh"
#include "cuda/kernels.h"
#include "cuda/spatial_index.cuh"

namespace fastanchors::cuda {
namespace {

constexpr int kThreads = 128, kWarps = kThreads / kWarp;
// Up to so many boxes, a leader looks at them all.
constexpr int64_t kFewBoxes = 2048;
// A leader with more members finds them again for each part, among all boxes.
constexpr uint32_t kListed = 512;
// A claim is a leader's place, and has this bit unless the box is that leader.
constexpr uint32_t kByAnother = 1u << 31, kFree = UINT32_MAX;

template <class Real>
struct Filing {
  int64_t images, count;
  Bounds<Real>* bounds{};      // [image, box]; none for a box that is not finite
  SpatialIndex<Real> index{};  // without capacity if there are few boxes
};

template <class Real>
struct MergePlan : Filing<Real> {
  MergeBoxesParams<Real> params;
  BoxTable<Real> table;
  uint32_t* claims{};  // [image, box]
  uint8_t* kinds{};    // [image, box]: 0, or 1 if the box is finite, or 2 if also a candidate
};

// One leader, for the whole warp.
template <class Real>
struct Leader {
  const MergePlan<Real>& plan;
  int64_t image, place, row, first;

  FA_DEVICE Leader(const MergePlan<Real>& plan, int64_t number)
      : plan(plan),
        image(quotient(number, plan.params.places)),
        place(number - image * plan.params.places),
        row(plan.params.leader(image, place)),
        first(image * plan.count) {}

  FA_DEVICE bool is_finite() const { return row >= 0 && plan.kinds[first + row] > 0; }
  FA_DEVICE Real overlap(uint32_t other) const {
    return plan.table.overlap(first + row, first + other);
  }

  // Whether `other` is a candidate that it overlaps enough.
  FA_DEVICE bool reaches(uint32_t other) const {
    return plan.bounds[first + row].meets(plan.bounds[first + other]) &&
           plan.kinds[first + other] == 2 &&
           plan.params.group(image, other) == plan.params.group(image, row) &&
           overlap(other) > plan.params.threshold;
  }

  FA_DEVICE bool has_member(uint32_t other) const {
    if (other == row && plan.kinds[first + row] < 2) return false;
    if (plan.params.voting) return other == row || reaches(other);
    return (plan.claims[first + other] & ~kByAnother) == place;
  }

  // Calls `visit(other, exists)`, each lane with one box, for all that it may reach. Without the
  // index they come in order.
  template <class Visit>
  FA_DEVICE void for_each_near(Visit visit) const {
    if (plan.index.capacity > 0) {
      plan.index.search(image, uint32_t(plan.count), plan.bounds[first + row], visit);
      return;
    }
    for (uint32_t other = lane_id(); other - lane_id() < plan.count; other += kWarp) {
      visit(other, other < plan.count);
    }
  }
};

template <class Real, class Body>
FA_DEVICE void for_each_leader(const MergePlan<Real>& plan, Body body) {
  const int64_t total = plan.images * plan.params.places, step = int64_t(num_blocks()) * kWarps;
  for (int64_t i = int64_t(block_id()) * kWarps + warp_id(); i < total; i += step) {
    body(Leader<Real>(plan, i));
  }
}

template <class Real>
__global__ void __launch_bounds__(kThreads, 2)
    merge_fetch_kernel(const __grid_constant__ MergePlan<Real> plan) {
  const MergeBoxesParams<Real>& params = plan.params;
  for_each_item(plan.images * plan.count, [&](int64_t at) {
    const int64_t image = quotient(at, plan.count), row = at - image * plan.count;
    const bool finite = plan.table.fill(params, image, row);
    plan.kinds[at] = finite ? 1 + (params.score(image, row) >= params.min_score) : 0;
    plan.bounds[at] = finite ? Bounds<Real>::of(plan.table.footprint(at), params.group(image, row))
                             : Bounds<Real>::none();
    plan.claims[at] = kFree;
  });
  for_each_item(plan.images, [&](int64_t image) { params.out_counts[image] = 0; });
}

template <class Real>
__global__ void __launch_bounds__(kPhasedThreads, 1)
    merge_index_kernel(const __grid_constant__ Filing<Real> filing, uint32_t* votes) {
  Phases phases(votes);
  filing.index.build(
      phases, filing.images, [&](int64_t) { return uint32_t(filing.count); },
      [&](int64_t image, uint32_t row) { return filing.bounds[image * filing.count + row]; });
}

template <class Real>
__global__ void __launch_bounds__(kThreads, 2)
    merge_claim_kernel(const __grid_constant__ MergePlan<Real> plan) {
  for_each_leader(plan, [&](const Leader<Real>& leader) {
    uint32_t* claims = plan.claims + leader.first;
    if (lane_id() == 0)
      plan.params.out_indices[leader.image * plan.params.places + leader.place] = leader.row;
    if (leader.row >= 0 && lane_id() == 0) {
      atomicMin(claims + leader.row, uint32_t(leader.place));
      atomicAdd(reinterpret_cast<unsigned long long*>(plan.params.out_counts + leader.image), 1ull);
    }
    if (!leader.is_finite()) return;
    leader.for_each_near([&](uint32_t other, bool exists) {
      if (exists && leader.reaches(other))
        atomicMin(claims + other, kByAnother | uint32_t(leader.place));
    });
  });
}

// Lists the leader's members in order, and returns how many it has, which may be more than fit.
template <class Real>
FA_DEVICE uint32_t list_members(const Leader<Real>& leader, uint32_t* found, uint32_t* sorted) {
  if (!leader.is_finite()) return 0;
  // The index leaves out a leader without an area.
  uint32_t size = leader.has_member(uint32_t(leader.row));
  __syncwarp();
  if (lane_id() == 0 && size > 0) found[0] = uint32_t(leader.row);
  leader.for_each_near([&](uint32_t other, bool exists) {
    const bool member = exists && other != leader.row && leader.has_member(other);
    const uint32_t members = lanes_with(member), place = size + __popc(members & lower_lanes());
    if (member && place < kListed) found[place] = other;
    size += __popc(members);
  });
  __syncwarp();
  for (uint32_t i = lane_id(); i < size && size <= kListed; i += kWarp) {
    uint32_t rank = 0;
    for (uint32_t j = 0; j < size; ++j) rank += found[j] < found[i];
    sorted[rank] = found[i];
  }
  __syncwarp();
  return size;
}

template <class Real>
__global__ void __launch_bounds__(kThreads, 2)
    merge_kernel(const __grid_constant__ MergePlan<Real> plan) {
  struct Memory {
    uint32_t found[kListed], sorted[kListed];
    Term terms[kWarp];
  };
  Memory& memory = block_shared<Memory[kWarps]>()[warp_id()];
  const MergeBoxesParams<Real>& params = plan.params;
  for_each_item(plan.images * plan.count, [&](int64_t at) {
    params.out_leaders[at] = plan.claims[at] == kFree ? -1 : int64_t(plan.claims[at] & ~kByAnother);
  });
  for_each_leader(plan, [&](const Leader<Real>& leader) {
    const uint32_t size = list_members(leader, memory.found, memory.sorted);
    const bool listed = size <= kListed;
    if (!listed) announce_path("merging a crowd");
    for (int64_t number = 0; number < MergedPart<Real>::count(params); ++number) {
      const MergedPart<Real> part(params, leader.image, leader.row, number);
      const uint32_t end = !part.needs_members() ? 0 : listed ? size : uint32_t(plan.count);
      Term total = part.start();
      for (uint32_t i = lane_id(); i - lane_id() < end; i += kWarp) {
        const bool exists = i < end && (listed || leader.has_member(i));
        if (exists) memory.terms[lane_id()] = part.term(listed ? memory.sorted[i] : i);
        __syncwarp();
        for (uint32_t lanes = lanes_with(exists); lanes != 0;) {
          total = part.combine(total, memory.terms[pop_bit(lanes)]);
        }
        __syncwarp();
      }
      if (lane_id() == 0) part.write(leader.place, total);
    }
  });
}

template <class Real>
void merge(const MergeBoxesParams<Real>& params, Runtime& runtime) {
  const int64_t rows = params.images * params.count, leaders = params.images * params.places;
  MergePlan<Real> plan{{params.images, params.count}, params, {params.geometry, params.threshold}};
  const Launcher launcher(runtime);
  Workspace workspace;
  uint32_t* votes = nullptr;
  workspace.reserve_zeroed(votes, Phases::kVoteWords);
  workspace.reserve(plan.bounds, rows);
  workspace.reserve(plan.claims, rows);
  workspace.reserve(plan.kinds, rows);
  plan.table.reserve(workspace, params);
  if (params.count > kFewBoxes) plan.index.reserve(workspace, params.images, params.count);
  workspace.commit(launcher, runtime);
  const int64_t blocks = ceil_div(std::max(rows, params.images), kThreads);
  launcher.launch(merge_fetch_kernel<Real>, blocks, kThreads, plan);
  if (plan.index.capacity > 0) {
    const Filing<Real>& filing = plan;
    launcher.launch_phased(merge_index_kernel<Real>, ceil_div(rows, 64), filing, votes);
  }
  launcher.launch(merge_claim_kernel<Real>, ceil_div(leaders, kWarps), kThreads, plan);
  launcher.launch(merge_kernel<Real>, std::max(blocks, ceil_div(leaders, kWarps)), kThreads, plan);
}

}  // namespace

template <class Real>
void merge_boxes(const MergeBoxesParams<Real>& params, Runtime& runtime) {
  if (params.images > 0) merge(params, runtime);
}

FA_INSTANTIATE(merge_boxes);

}  // namespace fastanchors::cuda
