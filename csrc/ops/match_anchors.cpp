#include "ops/coding.h"

namespace fastanchors {
namespace {

std::tuple<Tensor, Tensor> match_anchors(const Tensor& anchor_tensor, const Tensor& box_tensor,
                                         double high_threshold, double low_threshold,
                                         const std::string& force, bool plus_one) {
  Call call(anchor_tensor);
  const Input anchors = call.floating(anchor_tensor, "anchors");
  const Input boxes = call.floating(box_tensor, "boxes");
  anchors.expect(anchors.rank == 2 || anchors.rank == 3, "[P, 4 * T] or [N, P, 4 * T]");
  const int32_t frames = anchors.frames(4);
  boxes.expect((boxes.rank == 2 || boxes.rank == 3) && boxes.size(-1) == 4 * frames, "[G, ",
               4 * frames, "] or [N, G, ", 4 * frames, "]");
  const bool batched = boxes.rank == 3;

  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    MatchAnchorsParams<Real> params;
    params.images = batched ? narrow(boxes.size(0), "the batch size") : 1;
    params.num_anchors = narrow(anchors.size(-2), "the number of anchors");
    params.num_boxes = narrow(boxes.size(-2), "the number of boxes");
    params.frames = frames;
    params.anchors = anchor_rows(anchors, batched, params.images, params.num_anchors);
    params.boxes = boxes.rows();
    params.high = Real(in_range(high_threshold, 0.0, 1.0, "high_threshold"));
    params.low = Real(in_range(low_threshold, 0.0, high_threshold, "low_threshold"));
    params.plus = plus_one;
    params.forcing = choice<Forcing>(force, "force",
                                     {{"none", Forcing::None},
                                      {"low_quality", Forcing::LowQuality},
                                      {"best_anchor", Forcing::BestAnchor}});
    const Ints shape = batched ? Ints{params.images, params.num_anchors} : Ints{params.num_anchors};
    Tensor matches = call.output(params.matches, shape);
    Tensor ious = call.output(params.ious, shape);
    kernels.match_anchors(params, call);
    return std::make_tuple(matches, ious);
  });
}

}  // namespace

FA_REGISTER_OP("match_anchors",
               "(Tensor anchors, Tensor boxes, float high_threshold, float low_threshold, "
               "str force=\"none\", bool plus_one=False) -> (Tensor matches, Tensor ious)",
               match_anchors)

}  // namespace fastanchors
