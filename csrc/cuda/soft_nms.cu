// Soft-NMS alternates two phases. A block for each image finds its next picks (soft/window.cuh),
// and then the whole card applies them to all other candidates.
#include "cuda/kernels.h"
#include "cuda/soft/window.cuh"
#include "cuda/sort.cuh"

namespace fastanchors::cuda {
namespace soft {
namespace {

// Lists the candidates, and cuts the list to the best `top_k`.
template <class Real>
__global__ void __launch_bounds__(kPhasedThreads, 1)
    soft_list_kernel(const __grid_constant__ Lists<Real> lists, uint32_t* votes) {
  const ScoredBoxes<Real>& given = lists.given;
  Key<Real>* const unsorted = lists.spare != nullptr ? lists.spare : lists.keys;
  for_each_warp_item(given.images * lists.words(), [&](int64_t word) {
    const int64_t image = quotient(word, lists.words());
    const int64_t row = (word - image * lists.words()) * kWarp + lane_id();
    const Real score = row < given.count ? given.score(image, row) : Real(NAN);
    const bool passes = score >= given.min_score;
    const uint32_t slot = take_places(&lists.progress[image].candidates, lanes_with(passes));
    if (passes) unsorted[image * given.count + slot] = make_key(score, uint32_t(row));
  });
  if (lists.spare == nullptr) return;

  Phases phases(votes);
  phases.end();
  const auto list_of = [&](int64_t image) {
    const int64_t start = image * given.count;
    return UnsortedList<Key<Real>>{unsorted + start, start, lists.progress[image].candidates};
  };
  const Key<Real>* sorted = sort_lists(phases, given.images, list_of, lists.keys, lists.spare);
  for_each_item(given.images * lists.top_k, [&](int64_t item) {
    const int64_t image = quotient(item, lists.top_k), slot = item - image * lists.top_k;
    if (slot < lists.progress[image].candidates) {
      lists.keys[image * given.count + slot] = sorted[image * given.count + slot];
    }
  });
  phases.end();
  for_each_item(given.images, [&](int64_t image) {
    lists.progress[image].candidates = lesser(lists.progress[image].candidates, lists.top_k);
  });
}

// Applies the last window's picks in their order, and notes each word's best. The first sweep has
// no picks, and fetches the boxes.
template <class Real>
FA_DEVICE void sweep(const Plan<Real>& plan) {
  const ScoredBoxes<Real>& given = plan.given;
  const auto tasks_of = [&](int64_t image) {
    const Progress& progress = plan.progress[image];
    return progress.done ? 0 : ceil_div(progress.candidates, kPhasedThreads);
  };
  for_each_block_task(given.images, tasks_of, [&](int64_t image, uint32_t task) {
    const Progress progress = plan.progress[image];
    const uint32_t slot = task * kPhasedThreads + thread_id();
    const uint32_t count = progress.picked - progress.swept;
    Key<Real>* const keys = plan.keys + image * given.count;
    Key<Real> key = slot < progress.candidates ? keys[slot] : kGone<Real>;
    if (count > 0) {
      WindowMemory<Real>& memory = block_shared<WindowMemory<Real>>();
      const Key<Real>* picks = plan.picks + image * plan.cap + progress.swept;
      const Key<Real> pick = thread_id() < count ? picks[thread_id()] : kGone<Real>;
      const Own<Real> own = plan.own(image, key);
      plan.own(image, pick).stage(memory.staged);
      memory.slots[thread_id()] = key_index(pick);
      __syncthreads();
      own.for_each_near(memory.staged, key == kGone<Real> ? 0 : count, [&](uint32_t i) {
        key = plan.decayed(image, key, memory.slots[i]);
        return key != kGone<Real>;
      });
      __syncthreads();
    } else if (key != kGone<Real>) {
      const int64_t at = image * given.count + key_index(key);
      if (!plan.table.fill(given, image, key_index(key))) key = kGone<Real>;
      plan.footprints[at] = {plan.table.footprint(at).box};
    }
    const Key<Real> best = least_of_lanes(key);
    if (slot >= progress.candidates) return;
    keys[slot] = key;
    if (lane_id() == 0) plan.bests[image * plan.words() + slot / kWarp] = best;
  });
}

// Without `progress`, nothing was picked.
template <class Real>
FA_DEVICE void write_picks(const Lists<Real>& lists, const SoftNmsOutputs<Real>& out,
                           int64_t places) {
  const auto count_of = [&](int64_t image) {
    return lists.progress == nullptr ? 0 : lists.progress[image].picked;
  };
  for_each_item(lists.given.images * places, [&](int64_t at) {
    const int64_t image = quotient(at, places), place = at - image * places;
    out.write(at, place < count_of(image) ? lists.picks + image * lists.cap + place : nullptr);
  });
  if (out.counts == nullptr) return;
  for_each_item(lists.given.images, [&](int64_t image) { out.counts[image] = count_of(image); });
}

template <class Real>
__global__ void __launch_bounds__(kPhasedThreads, 1)
    soft_write_kernel(const __grid_constant__ Lists<Real> lists, SoftNmsOutputs<Real> out,
                      int64_t places) {
  write_picks(lists, out, places);
}

// `places` is 0 if the host has yet to learn it.
template <class Real>
__global__ void __launch_bounds__(kPhasedThreads, 1)
    soft_pick_kernel(const __grid_constant__ Plan<Real> plan, SoftNmsOutputs<Real> out,
                     int64_t places, uint32_t* votes) {
  Phases phases(votes);
  for (bool more = true; more;) {
    sweep(plan);
    phases.end();
    more = false;
    for (int64_t image = block_id(); image < plan.given.images; image += num_blocks()) {
      if (!plan.progress[image].done) more |= Window<Real>(plan, image).run();
    }
    more = phases.end_with_vote(more && thread_id() == 0);
  }
  if (places > 0) write_picks(plan, out, places);
}

template <class Real>
void run(const SoftNmsParams<Real>& params, Runtime& runtime) {
  const Launcher launcher(runtime);
  if (!params.fixed_shape) launcher.require_no_capture();
  const int64_t top_k = std::min(params.top_k, params.count), rows = params.images * params.count;
  Plan<Real> plan{{params, uint32_t(top_k), uint32_t(std::min(params.max_output, top_k))},
                  {params.geometry, params.decay.threshold},
                  params.decay};
  const Lists<Real>& lists = plan;
  int64_t places = params.fixed_shape ? params.max_output : 0;
  if (plan.cap > 0) {
    Workspace workspace;
    uint32_t* votes = nullptr;
    workspace.reserve_zeroed(votes, 2 * Phases::kVoteWords);
    workspace.reserve_zeroed(plan.progress, params.images);
    workspace.reserve(plan.keys, rows);
    if (top_k < params.count) workspace.reserve(plan.spare, rows);
    workspace.reserve(plan.bests, params.images * plan.words());
    workspace.reserve(plan.picks, params.images * plan.cap);
    workspace.reserve(plan.footprints, rows);
    plan.table.reserve(workspace, params);
    workspace.commit(launcher, runtime);
    launcher.launch_phased(soft_list_kernel<Real>, ceil_div(rows, 128), lists, votes);
    const int64_t blocks = params.images * ceil_div(std::max(top_k, places), kPhasedThreads);
    launcher.launch_phased(soft_pick_kernel<Real>, blocks, plan,
                           params.fixed_shape ? params.allocate(places) : SoftNmsOutputs<Real>{},
                           places, votes + Phases::kVoteWords);
    if (params.fixed_shape) return;
    for (const Progress& progress : launcher.read_back(plan.progress, params.images)) {
      places = std::max<int64_t>(places, progress.picked);
    }
  }
  const int64_t items = params.images * std::max<int64_t>(places, 1);
  launcher.launch(soft_write_kernel<Real>, ceil_div(items, kPhasedThreads), kPhasedThreads, lists,
                  params.allocate(places), places);
}

}  // namespace
}  // namespace soft

template <class Real>
void soft_nms(const SoftNmsParams<Real>& params, Runtime& runtime) {
  if (params.images == 0) {
    params.allocate(params.fixed_shape ? params.max_output : 0);
    return;
  }
  soft::run(params, runtime);
}

FA_INSTANTIATE(soft_nms);

}  // namespace fastanchors::cuda
