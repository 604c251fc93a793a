// A thread takes an anchor through the boxes, which its block holds in shared memory a panel at a
// time. Forcing needs each box's best IoU, so it takes a second pass that finds the same IoUs
// again.
#include "core/match_anchors.h"
#include "cuda/boxes.cuh"
#include "cuda/kernels.h"
#include "cuda/workspace.cuh"

namespace fastanchors::cuda {
namespace {

constexpr int kThreads = 256;  // and the boxes of a panel

// The bits of an IoU, which order as it does.
template <class Real>
using IouBits = std::conditional_t<sizeof(Real) == 4, unsigned, unsigned long long>;

// Numbers are stored inverted, so that atomicMax finds the lowest and 0 stands for none.
using Inverted = unsigned long long;

template <class Real>
struct MatchPlan {
  MatchAnchorsParams<Real> params;
  IouBits<Real>* best_ious;  // [images, boxes]; null without forcing
  Inverted* best_anchors;    // [images, boxes], for boxes that overlap an anchor
  Inverted* first_anchors;   // [images]: the first finite one, which is best for all other boxes
};

template <class Real>
FA_DEVICE AlignedBox<Real> finite_hull(const RowView& view, int frames, int64_t image,
                                       int64_t row) {
  return hull<Real>(frames, [&](int frame, Box<Real>& box) {
    box = read_box<Real>(view, image, row, frame);
    return is_finite(box);
  });
}

template <class Real>
FA_DEVICE bool has_box(const MatchAnchorsParams<Real>& params, int64_t image, int64_t box) {
  return params.geometry.is_solid(
      [&](int frame) { return read_box<Real>(params.boxes, image, box, frame); });
}

template <class Real>
struct MatchPanel {
  AlignedBox<Real> hulls[kThreads];
  IouBits<Real> best_ious[kThreads];
  Inverted first_box, first_anchor;
};

template <class Real, bool Again>
FA_DEVICE void match_block(const MatchPlan<Real>& plan, int64_t image, int64_t anchor) {
  MatchPanel<Real>& panel = block_shared<MatchPanel<Real>>();
  const MatchAnchorsParams<Real>& params = plan.params;
  const bool exists = anchor < params.num_anchors;
  const Box<Real> outline =
      exists ? finite_hull<Real>(params.anchors, params.geometry.frames, image, anchor)
             : absent_box<Real>();
  const bool finite = !is_absent(outline);
  const bool notes_best = !Again && plan.best_ious != nullptr;
  if (threadIdx.x == 0) panel.first_box = panel.first_anchor = 0;
  __syncthreads();
  const bool notes_first = !Again && plan.first_anchors != nullptr;
  if (notes_first && lane_id() == __ffs(__ballot_sync(kAllLanes, finite)) - 1) {
    atomicMax(&panel.first_anchor, ~Inverted(anchor));
  }

  int64_t best_box = -1;
  Real best_iou = 0;
  int64_t forcing_box = -1;  // the last one
  for (int64_t first = 0; first < params.num_boxes; first += kThreads) {
    const int64_t mine = first + threadIdx.x, slot = image * params.num_boxes + mine;
    const bool staged = mine < params.num_boxes;
    const AlignedBox<Real> box =
        staged && has_box(params, image, mine)
            ? finite_hull<Real>(params.boxes, params.geometry.frames, image, mine)
            : absent_box<Real>();
    panel.hulls[threadIdx.x] = box;
    panel.best_ious[threadIdx.x] = Again && staged ? plan.best_ious[slot] : 0;
    if (lane_id() == __ffs(__ballot_sync(kAllLanes, !is_absent(box))) - 1) {
      atomicMax(&panel.first_box, ~Inverted(mine));
    }
    __syncthreads();

    for (int base = 0; base < kThreads && first + base < params.num_boxes; base += 32) {
      uint32_t near = touching(outline, panel.hulls + base, params.geometry.plus);
      for (; near != 0; near &= near - 1) {
        const int i = base + __ffs(near) - 1;
        const Real overlap =
            params.geometry.frames == 1
                ? iou<Real>(outline, panel.hulls[i], params.geometry.plus)
                : tube_iou<Real>(
                      params.geometry.frames,
                      [&](int frame) {
                        return read_box<Real>(params.anchors, image, anchor, frame);
                      },
                      [&](int frame) {
                        return read_box<Real>(params.boxes, image, first + i, frame);
                      },
                      params.geometry.plus);
        if (!(overlap > 0)) continue;
        if (overlap > best_iou) {
          best_iou = overlap;
          best_box = first + i;
        }
        const auto bits = bit_cast<IouBits<Real>>(overlap);
        if (notes_best) atomicMax(&panel.best_ious[i], bits);
        if (Again && bits == panel.best_ious[i] && overlap >= params.min_force_iou) {
          forcing_box = first + i;
          if (plan.best_anchors == nullptr) continue;
          atomicMax(&plan.best_anchors[image * params.num_boxes + first + i], ~Inverted(anchor));
        }
      }
    }
    __syncthreads();
    if (notes_best && panel.best_ious[threadIdx.x] != 0) {
      atomicMax(&plan.best_ious[slot], panel.best_ious[threadIdx.x]);
    }
  }

  const int64_t row = image * params.num_anchors + anchor;
  if (Again) {
    if (forcing_box >= 0 && plan.best_anchors == nullptr) {
      params.matches[row] = params.forcing == Forcing::LowQuality ? best_box : forcing_box;
    }
  } else if (exists) {
    if (best_box < 0) best_box = int64_t(~panel.first_box);
    params.matches[row] =
        finite && best_box >= 0 ? params.unforced_match(best_box, best_iou) : kBackground;
    params.ious[row] = best_iou;
  }
  if (notes_first && threadIdx.x == 0) atomicMax(&plan.first_anchors[image], panel.first_anchor);
  __syncthreads();
}

template <class Real, bool Again>
__global__ void __launch_bounds__(kThreads, 2)
    match_kernel(const __grid_constant__ MatchPlan<Real> plan) {
  const int64_t blocks = ceil_div(plan.params.num_anchors, kThreads);
  for (int64_t task = blockIdx.x; task < plan.params.images * blocks; task += gridDim.x) {
    const int64_t image = task / blocks;
    match_block<Real, Again>(plan, image, (task - image * blocks) * kThreads + threadIdx.x);
  }
}

// Each box takes its best anchor, and the later box wins a clash.
template <class Real>
__global__ void __launch_bounds__(kThreads, 2)
    claim_kernel(const __grid_constant__ MatchPlan<Real> plan) {
  const MatchAnchorsParams<Real>& params = plan.params;
  for (int64_t image = blockIdx.x; image < params.images; image += gridDim.x) {
    const auto for_each_claim = [&](auto claim) {
      for (int64_t box = threadIdx.x; box < params.num_boxes; box += kThreads) {
        const int64_t slot = image * params.num_boxes + box;
        if (bit_cast<Real>(plan.best_ious[slot]) < params.min_force_iou) continue;
        Inverted anchor = plan.best_anchors[slot];
        if (anchor == 0) anchor = plan.first_anchors[image];
        if (anchor == 0 || !has_box(params, image, box)) continue;
        claim(reinterpret_cast<long long*>(params.matches + image * params.num_anchors + ~anchor),
              box);
      }
    };
    for_each_claim([](long long* match, long long) { atomicMin(match, -1LL); });
    __syncthreads();
    for_each_claim([](long long* match, long long box) { atomicMax(match, box); });
  }
}

}  // namespace

template <class Real>
void match_anchors(const MatchAnchorsParams<Real>& params, Runtime& runtime) {
  const int64_t blocks = params.images * ceil_div(params.num_anchors, kThreads);
  if (blocks == 0) return;
  const Forcing forcing = params.num_boxes == 0 ? Forcing::None : params.forcing;
  const Launcher launcher(runtime);
  MatchPlan<Real> plan{params, nullptr, nullptr, nullptr};
  Workspace workspace;
  if (forcing != Forcing::None)
    workspace.reserve_zeroed(plan.best_ious, params.images * params.num_boxes);
  if (forcing == Forcing::BestAnchor) {
    workspace.reserve_zeroed(plan.best_anchors, params.images * params.num_boxes);
    workspace.reserve_zeroed(plan.first_anchors, params.images);
  }
  workspace.commit(launcher, runtime);
  launcher.launch(match_kernel<Real, false>, blocks, kThreads, plan);
  if (forcing != Forcing::None) launcher.launch(match_kernel<Real, true>, blocks, kThreads, plan);
  if (forcing == Forcing::BestAnchor)
    launcher.launch(claim_kernel<Real>, params.images, kThreads, plan);
}

FA_INSTANTIATE(match_anchors);

}  // namespace fastanchors::cuda
