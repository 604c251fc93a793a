// A first launch lays out the boxes, and indexes them if they are many. Then a warp takes 32
// anchors, and looks only at the boxes that meet their hull. Forcing needs each box's best IoU, so
// it takes a second pass, over just the boxes whose best IoU some anchor of the warp could have.
#include "core/match_anchors.h"
#include "cuda/kernels.h"
#include "cuda/spatial_index.cuh"

namespace fastanchors::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kBoxesToIndex = 1024;  // more than so many are indexed
constexpr uint32_t kNone = ~0u;

template <class Real>
struct ImageBoxes {
  uint32_t first;      // the lowest box that exists, or kNone
  Real width, height;  // typical of them
};

template <class Real>
struct MatchPlan {
  MatchAnchorsParams<Real> params;
  typename Upright<Real>::Pruning pruning;
  // These are [images, boxes].
  AlignedBox<Real>* quads{};
  AlignedBox<Real>* footprints{};
  AtomicBits<Real>* best_ious{};  // whose bits order as they do; null without forcing
  uint32_t* best_anchors{};       // kNone for a box that overlaps none; null unless they are forced
  ImageBoxes<Real>* summaries{};
  SpatialIndex<Real> index{};
  uint32_t* votes{};

  FA_DEVICE auto given(const RowView& view, int64_t image, int64_t row) const {
    return [this, &view, image, row](int index) {
      Box<Real> quad;
      params.geometry.read_quad(view, image, row, index, quad);
      return quad;
    };
  }

  template <class Row>
  FA_DEVICE Footprint<Real> footprint_of(Row row, bool rotated) const {
    if (!rotated) return pruning.footprint(row);
    return typename Polygon<Real>::Pruning(params.geometry.polygon(), 0).footprint(row);
  }

  FA_DEVICE bool has_box(int64_t image, int64_t box) const {
    return box < params.num_boxes && params.geometry.is_solid(given(params.boxes, image, box));
  }

  FA_DEVICE bool has_anchor(int64_t image, int64_t anchor) const {
    bool finite = anchor < params.num_anchors;
    for (int column = 0; finite && column < params.geometry.columns(); ++column) {
      const Real value =
          params.anchors.template real<Real>(params.anchors.offset(image, anchor, column));
      finite = value - value == 0;
    }
    return finite;
  }

  FA_DEVICE Footprint<Real> footprint(int64_t image, int64_t box) const {
    if (!has_box(image, box)) return {nowhere<Real>(), 0, 0};
    return footprint_of(given(params.boxes, image, box), params.geometry.is_rotated());
  }
};

// The lowest number below `count` for which `holds` does, or kNone. One warp finds it.
template <class Holds>
FA_DEVICE uint32_t first_that(int64_t count, Holds holds) {
  for (int64_t first = 0; first < count; first += kWarp) {
    uint32_t lanes = lanes_with(holds(first + lane_id()));
    if (lanes != 0) return uint32_t(first) + pop_bit(lanes);
  }
  return kNone;
}

template <class Real>
__global__ void __launch_bounds__(kPhasedThreads, 1)
    lay_out_kernel(const __grid_constant__ MatchPlan<Real> plan) {
  const MatchAnchorsParams<Real>& params = plan.params;
  const int32_t quads = params.geometry.quads();
  for_each_item(params.images * params.num_boxes, [&](int64_t at) {
    const int64_t image = quotient(at, params.num_boxes), box = at - image * params.num_boxes;
    plan.footprints[at] = {plan.footprint(image, box).box};
    for (int index = 0; index < quads; ++index) {
      plan.quads[at * quads + index] = {plan.given(params.boxes, image, box)(index)};
    }
    if (plan.best_ious != nullptr) plan.best_ious[at] = 0;
    if (plan.best_anchors != nullptr) plan.best_anchors[at] = kNone;
  });
  for_each_warp_item(params.images, [&](int64_t image) {
    ImageBoxes<Real> summary{};
    summary.first =
        first_that(params.num_boxes, [&](int64_t box) { return plan.has_box(image, box); });
    if (plan.index.capacity > 0) {
      const Box<Real> sample = plan.footprint(image, lane_id() * params.num_boxes / kWarp).box;
      summary.width = lane_sum(max_of(sample.x2 - sample.x1, Real(0))) / kWarp;
      summary.height = lane_sum(max_of(sample.y2 - sample.y1, Real(0))) / kWarp;
    }
    if (lane_id() == 0) plan.summaries[image] = summary;
  });

  if (plan.index.capacity == 0) return;
  // The index ends two phases before its first vote.
  if (blockIdx.x == 0 && threadIdx.x == 0) plan.votes[0] = 0;
  Phases phases(plan.votes);
  plan.index.build(
      phases, params.images, [&](int64_t) { return uint32_t(params.num_boxes); },
      [&](int64_t image, uint32_t box) { return Bounds<Real>::of(plan.footprint(image, box), 0); });
}

// One warp's 32 anchors, in the first pass or in the one that `Forces`. Under LowQuality, the first
// leaves each anchor's best box in its match, for the second to finish.
template <class Real, bool Forces, bool Rotated>
class AnchorWarp {
 public:
  FA_DEVICE AnchorWarp(const MatchPlan<Real>& plan, int64_t image, int64_t anchor)
      : plan_(plan), image_(image), anchor_(anchor), first_box_(image * plan.params.num_boxes) {}

  FA_DEVICE void run() {
    const MatchAnchorsParams<Real>& params = plan_.params;
    const int64_t row = image_ * params.num_anchors + anchor_;
    const bool exists = anchor_ < params.num_anchors,
               unfinished = params.forcing == Forcing::LowQuality;
    int64_t match = Forces && unfinished && exists ? params.matches[row] : kBackground;
    if (Forces && exists) best_iou_ = params.ious[row];
    bool finite = false;
    if (exists && Rotated) {
      const auto box =
          read_rotated<Real>(params.anchors, image_, anchor_, params.geometry.rotation);
      first_frame_ = box.quad(0);
      direction_ = box.quad(1);
      finite = is_finite(box);
    } else if (exists) {
      first_frame_ = read_box<Real>(params.anchors, image_, anchor_, 0);
      finite =
          params.geometry.frames == 1 ? is_finite(first_frame_) : plan_.has_anchor(image_, anchor_);
    }
    if (Forces) ceiling_ = lane_max(bit_cast<Bits>(best_iou_));
    footprint_ = finite ? plan_.footprint_of([&](int frame) { return own(frame); }, Rotated).box
                        : nowhere<Real>();
    if (!Forces || ceiling_ != 0) visit_boxes();
    if (!exists) return;

    if (!Forces) {
      const uint32_t best = best_iou_ > 0 ? best_box_ : plan_.summaries[image_].first;
      if (finite && best != kNone)
        match = unfinished ? best : params.unforced_match(best, best_iou_);
      params.matches[row] = match;
      params.ious[row] = best_iou_;
    } else if (unfinished) {
      if (forcing_box_ < 0 && match >= 0)
        params.matches[row] = params.unforced_match(match, best_iou_);
    } else if (forcing_box_ >= 0 && params.forcing == Forcing::AllBestAnchors) {
      params.matches[row] = forcing_box_;
    }
  }

 private:
  using Bits = AtomicBits<Real>;

  // Boxes that meet the anchors' hull are saved up, and then compared 32 at a time.
  struct Storage {
    uint32_t queue[2 * kWarp];
    AlignedBox<Real> first_frames[kWarp], footprints[kWarp];
    Bits best_ious[kWarp];
  };

  static FA_DEVICE Storage& shared() {
    return block_shared<Storage[kThreads / kWarp]>()[warp_id()];
  }

  FA_DEVICE Box<Real> own(int frame) const {
    if (Rotated && frame > 0) return direction_;
    return frame == 0 ? first_frame_ : read_box<Real>(plan_.params.anchors, image_, anchor_, frame);
  }

  FA_DEVICE void visit_boxes() {
    const uint32_t count = uint32_t(plan_.params.num_boxes);
    const Box<Real> hull = hull_of_lanes(footprint_);
    if (plan_.index.capacity == 0) {
      for (uint32_t box = lane_id(); box - lane_id() < count; box += kWarp) {
        offer(hull, lesser(box, count - 1), box < count);
      }
    } else {
      // Anchors that lie far apart search one by one, as their hull would meet many more boxes.
      const ImageBoxes<Real>& typical = plan_.summaries[image_];
      const auto reach = [&](const Box<Real>& box) {
        const Real width = box.x2 - box.x1 + typical.width,
                   height = box.y2 - box.y1 + typical.height;
        return box.x1 <= box.x2 ? width * height : 0;
      };
      const bool apart = any_lane(reach(hull) > 4 * lane_sum(reach(footprint_)));
      announce_path(apart ? "anchors apart" : "anchors together");
      for (uint32_t lane = 0; lane < (apart ? kWarp : 1); ++lane) {
        const Box<Real> query = apart ? from_lane(footprint_, lane) : hull;
        plan_.index.search(image_, count, Bounds<Real>::of({query, 0, infinity<Real>()}, 0),
                           [&](uint32_t box, bool exists) { offer(query, box, exists); });
      }
    }
    if (queued_ > 0) compare();
  }

  // Each lane brings one box. It does no harm to offer one twice.
  FA_DEVICE void offer(const Box<Real>& hull, uint32_t box, bool exists) {
    bool near = exists & meet(hull, load_box(plan_.footprints + first_box_ + box));
    if (Forces) {
      const Bits best = plan_.best_ious[first_box_ + box];
      near &= (best <= ceiling_) & (bit_cast<Real>(best) >= plan_.params.min_force_iou);
    }
    const uint32_t lanes = lanes_with(near);
    if (near) shared().queue[queued_ + __popc(lanes & lower_lanes())] = box;
    queued_ += __popc(lanes);
    if (queued_ >= kWarp) compare();
  }

  FA_DEVICE void compare() {
    Storage& near = shared();
    const uint32_t count = lesser(queued_, kWarp);
    const uint32_t* numbers = near.queue + (queued_ -= count);
    const bool notes_best = !Forces && plan_.best_ious != nullptr;
    __syncwarp();
    const int64_t brought = first_box_ + numbers[lesser(lane_id(), count - 1)];
    const Bits best = Forces       ? plan_.best_ious[brought]
                      : notes_best ? peek(plan_.best_ious + brought)
                                   : ~Bits(0);
    near.first_frames[lane_id()] =
        plan_.quads[brought * (Rotated ? kRotatedQuads : plan_.params.geometry.frames)];
    near.footprints[lane_id()] = plan_.footprints[brought];
    near.best_ious[lane_id()] = best;
    __syncwarp();

    uint32_t met = footprint_.x1 <= footprint_.x2 ? kAllLanes >> (kWarp - count) : 0;
    if (Rotated || count > 16) met &= boxes_met(footprint_, near.footprints);
    const auto compare_by = [&](const auto& geometry) {
      const auto iou_with = [&](uint32_t i) {
        const AlignedBox<Real>* frames = plan_.quads + (first_box_ + numbers[i]) * geometry.quads();
        return geometry.template overlap<Real>(
            [&](int frame) { return own(frame); },
            [&](int frame) {
              return load_box(frame == 0 ? near.first_frames + i : frames + frame);
            });
      };
      // Two at a time, so that their long divisions overlap.
      while (met != 0) {
        const uint32_t i = pop_bit(met), j = geometry.quads() == 1 && met != 0 ? pop_bit(met) : i;
        const Real first = iou_with(i), second = geometry.quads() == 1 ? iou_with(j) : first;
        note(first, numbers[i], near.best_ious + i);
        note(second, numbers[j], near.best_ious + j);
      }
    };
    if constexpr (Rotated) {
      compare_by(Polygon<Real>{{}, Measure::IoU});
    } else {
      with_frames(plan_.params.geometry.upright(), compare_by);
    }
    __syncwarp();
    if (notes_best && near.best_ious[lane_id()] > best)
      atomicMax(plan_.best_ious + brought, near.best_ious[lane_id()]);
  }

  FA_DEVICE void note(Real iou, uint32_t box, Bits* best_of_box) {
    const Bits bits = bit_cast<Bits>(iou);
    if (Forces) {
      if (!((bits == *best_of_box) & (iou > 0))) return;
      forcing_box_ = greater(forcing_box_, int32_t(box));
      if (plan_.best_anchors != nullptr)
        atomicMin(plan_.best_anchors + first_box_ + box, uint32_t(anchor_));
    } else {
      const bool better = (iou > best_iou_) | ((iou == best_iou_) & (box < best_box_));
      best_iou_ = better ? iou : best_iou_;
      best_box_ = better ? box : best_box_;
      if (bits > peek(best_of_box)) atomicMax(best_of_box, bits);
    }
  }

  const MatchPlan<Real>& plan_;
  const int64_t image_, anchor_, first_box_;
  Box<Real> first_frame_{}, footprint_;
  Box<Real> direction_{};  // a rotated anchor's second quad
  uint32_t queued_ = 0;
  Real best_iou_ = 0;
  uint32_t best_box_ = kNone;
  int32_t forcing_box_ = -1;  // the last one
  Bits ceiling_ = 0;          // the best IoU of the warp's anchors
};

// The rotated formula in double needs more registers than four blocks would leave it.
template <class Real, bool Forces, bool Rotated>
__global__ void __launch_bounds__(kThreads, Rotated && sizeof(Real) == 8 ? 3 : 4)
    match_kernel(const __grid_constant__ MatchPlan<Real> plan) {
  const int64_t per_image = ceil_div(plan.params.num_anchors, kThreads);
  for (int64_t task = blockIdx.x; task < plan.params.images * per_image; task += gridDim.x) {
    // A pyramid's last anchors are its largest and meet the most boxes, so they start first.
    const int64_t image = quotient(task, per_image);
    const int64_t block = (image + 1) * per_image - 1 - task;
    AnchorWarp<Real, Forces, Rotated>(plan, image, block * kThreads + threadIdx.x).run();
  }
}

// Each box takes its best anchor, and the later box wins a clash.
template <class Real>
__global__ void __launch_bounds__(kPhasedThreads, 1)
    claim_kernel(const __grid_constant__ MatchPlan<Real> plan) {
  const MatchAnchorsParams<Real>& params = plan.params;
  for (int64_t image = blockIdx.x; image < params.images; image += gridDim.x) {
    // It is best for all boxes that overlap none.
    const uint32_t first_anchor = first_that(
        params.num_anchors, [&](int64_t anchor) { return plan.has_anchor(image, anchor); });
    const auto for_each_claim = [&](auto claim) {
      for (int64_t box = threadIdx.x; box < params.num_boxes; box += kPhasedThreads) {
        const int64_t at = image * params.num_boxes + box;
        const uint32_t anchor =
            plan.best_anchors[at] == kNone ? first_anchor : plan.best_anchors[at];
        if (anchor == kNone || bit_cast<Real>(plan.best_ious[at]) < params.min_force_iou ||
            !plan.has_box(image, box)) {
          continue;
        }
        claim(reinterpret_cast<long long*>(params.matches + image * params.num_anchors + anchor),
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
  const int64_t boxes = params.images * params.num_boxes;
  const Forcing forcing = boxes == 0 ? Forcing::None : params.forcing;
  const bool indexed = params.num_boxes > kBoxesToIndex;
  const Launcher launcher(runtime);
  MatchPlan<Real> plan{params, {params.geometry.upright(), 0}};
  plan.params.forcing = forcing;
  Workspace workspace;
  workspace.reserve(plan.quads, boxes * params.geometry.quads());
  workspace.reserve(plan.footprints, boxes);
  workspace.reserve(plan.summaries, params.images);
  if (forcing != Forcing::None) workspace.reserve(plan.best_ious, boxes);
  if (forcing == Forcing::BestAnchor) workspace.reserve(plan.best_anchors, boxes);
  if (indexed) {
    plan.index.reserve(workspace, params.images, params.num_boxes);
    workspace.reserve(plan.votes, Phases::kVoteWords);
  }
  workspace.commit(launcher, runtime);
  const int64_t busy = ceil_div(boxes, indexed ? kWarp : kPhasedThreads);
  launcher.launch_phased(lay_out_kernel<Real>, std::max(busy, params.images / kPhasedWarps), plan);
  const bool rotated = params.geometry.is_rotated();
  launcher.launch(rotated ? match_kernel<Real, false, true> : match_kernel<Real, false, false>,
                  blocks, kThreads, plan);
  if (forcing != Forcing::None) {
    launcher.launch(rotated ? match_kernel<Real, true, true> : match_kernel<Real, true, false>,
                    blocks, kThreads, plan);
  }
  if (forcing == Forcing::BestAnchor) {
    launcher.launch(claim_kernel<Real>, params.images, kPhasedThreads, plan);
  }
}

FA_INSTANTIATE(match_anchors);

}  // namespace fastanchors::cuda
