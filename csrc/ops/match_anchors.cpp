#include "core/match_anchors.h"

#include "ops/coding.h"
#include "ops/overlap.h"

namespace fastanchors {
namespace {

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensor, anchors);
  FA_ARGUMENT(Tensor, boxes);
  FA_ARGUMENT(double, high_threshold);
  FA_ARGUMENT(double, low_threshold);
  FA_ARGUMENT(std::string, force, "\"none\"");
  FA_ARGUMENT(bool, plus_one, "False");
  FA_ARGUMENT(double, min_force_iou, "0.0");
  FA_ARGUMENT(Maybe<std::string>, rotation, "None");
};

std::tuple<Tensor, Tensor> match_anchors(const Arguments& given) {
  Call call(given.anchors);
  const Input anchors = call.floating(given.anchors, "anchors");
  const Input boxes = call.floating(given.boxes, "boxes");
  anchors.expect(anchors.rank == 2 || anchors.rank == 3, "[P, 4 * T] or [N, P, 4 * T]");
  const Rotation rotation = parse_rotation(given.rotation);
  const int32_t frames = anchors.frames(given.rotation ? kRotatedColumns : 4);
  const int64_t columns = anchors.size(-1);
  boxes.expect((boxes.rank == 2 || boxes.rank == 3) && boxes.size(-1) == columns, "[G, ", columns,
               "] or [N, G, ", columns, "]");
  const bool batched = boxes.rank == 3;

  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    MatchAnchorsParams<Real> params;
    params.images = batched ? narrow(boxes.size(0), "the batch size") : 1;
    params.num_anchors = narrow(anchors.size(-2), "the number of anchors");
    params.num_boxes = narrow(boxes.size(-2), "the number of boxes");
    params.geometry = parse_overlap<Real>("iou", rotation, frames, given.plus_one);
    params.anchors = anchor_rows(anchors, batched, params.images, params.num_anchors);
    params.boxes = boxes.rows();
    params.high = at_least<Real>(in_range(given.high_threshold, 0.0, 1.0, "high_threshold"));
    params.low =
        at_least<Real>(in_range(given.low_threshold, 0.0, given.high_threshold, "low_threshold"));
    params.forcing = choice<Forcing>(given.force, "force",
                                     {{"none", Forcing::None},
                                      {"low_quality", Forcing::LowQuality},
                                      {"best_anchor", Forcing::BestAnchor},
                                      {"all_best_anchors", Forcing::AllBestAnchors}});
    params.min_force_iou = at_least<Real>(in_range(given.min_force_iou, 0.0, 1.0, "min_force_iou"));
    const Shape shape =
        batched ? Shape{params.images, params.num_anchors} : Shape{params.num_anchors};
    Tensor matches = call.output(params.matches, shape);
    Tensor ious = call.output(params.ious, shape);
    kernels.match_anchors(params, call);
    return std::make_tuple(matches, ious);
  });
}

}  // namespace

FA_REGISTER_TWINS("match_anchors", "(Tensor matches, Tensor ious)", match_anchors)

}  // namespace fastanchors
