#include "ops/call.h"

namespace fastanchors {
namespace {

struct Options {
  double iou_threshold;
  std::optional<double> score_threshold;
  std::optional<int64_t> top_k, max_output;
  bool plus_one;
};

struct Result {
  std::optional<Tensor> indices, counts;
};

Result suppress(bool batched, const Tensor& box_tensor, const Tensor& score_tensor,
                const Tensor* group_tensor, const Options& options) {
  Call call(box_tensor);
  const Input boxes = call.floating(box_tensor, "boxes");
  boxes.expect(boxes.rank == 2 + batched, batched ? "[N, P, 4 * T]" : "[P, 4 * T]");
  const int64_t images = batched ? narrow(boxes.size(0), "the batch size") : 1;
  const int64_t count = narrow(boxes.size(-2), "the number of boxes");
  const auto one_per_box = [&](const Input& input) {
    if (input.rank != boxes.rank - 1 || input.size(-1) != count || input.size(0) != boxes.size(0)) {
      input.expect(false, Ints(boxes.sizes, boxes.sizes + boxes.rank - 1), ", one for each box");
    }
    return input.column();
  };
  const RowView scores = one_per_box(call.floating(score_tensor, "scores"));
  const RowView groups =
      group_tensor ? one_per_box(call.numeric(*group_tensor, "idxs")) : RowView{};

  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    NmsParams<Real> params;
    params.images = images;
    params.count = count;
    params.boxes = boxes.rows();
    params.scores = scores;
    params.grouped = group_tensor != nullptr;
    params.groups = groups;
    params.min_score = min_score_above<Real>(options.score_threshold);
    params.top_k = limit(options.top_k, "top_k");
    params.suppression.frames = boxes.frames(4);
    params.suppression.iou_threshold =
        Real(in_range(options.iou_threshold, 0.0, 1.0, "iou_threshold"));
    params.suppression.plus = options.plus_one;
    params.suppression.max_per_group = kNoLimit;
    params.suppression.max_output = limit(options.max_output, "max_output");
    params.fixed_shape = batched && options.max_output;
    if (params.fixed_shape) narrow(*options.max_output, "max_output");

    Result result;
    const auto allocate = [&](int64_t places) {
      NmsOutputs outputs{};
      result.indices = call.output(outputs.indices, batched ? Ints{images, places} : Ints{places});
      if (batched) result.counts = call.output(outputs.counts, {images});
      return outputs;
    };
    kernels.nms(params, allocate, call);
    return result;
  });
}

#define FA_OPTIONS                                                                           \
  double iou_threshold, std::optional<double> score_threshold, std::optional<int64_t> top_k, \
      std::optional<int64_t> max_output, bool plus_one

Tensor nms(const Tensor& boxes, const Tensor& scores, FA_OPTIONS) {
  const Options options{iou_threshold, score_threshold, top_k, max_output, plus_one};
  return *suppress(false, boxes, scores, nullptr, options).indices;
}

Tensor batched_nms(const Tensor& boxes, const Tensor& scores, const Tensor& idxs, FA_OPTIONS) {
  const Options options{iou_threshold, score_threshold, top_k, max_output, plus_one};
  return *suppress(false, boxes, scores, &idxs, options).indices;
}

std::tuple<Tensor, Tensor> nms_padded(const Tensor& boxes, const Tensor& scores,
                                      const std::optional<Tensor>& idxs, FA_OPTIONS) {
  const Options options{iou_threshold, score_threshold, top_k, max_output, plus_one};
  const Result result = suppress(true, boxes, scores, idxs ? &*idxs : nullptr, options);
  return {*result.indices, *result.counts};
}

}  // namespace

#define FA_OPTIONS_SCHEMA                                                  \
  "float iou_threshold, float? score_threshold=None, SymInt? top_k=None, " \
  "SymInt? max_output=None, bool plus_one=False"

FA_REGISTER_OP("nms", "(Tensor boxes, Tensor scores, " FA_OPTIONS_SCHEMA ") -> Tensor", nms)
FA_REGISTER_OP("batched_nms",
               "(Tensor boxes, Tensor scores, Tensor idxs, " FA_OPTIONS_SCHEMA ") -> Tensor",
               batched_nms)
FA_REGISTER_OP("nms_padded",
               "(Tensor boxes, Tensor scores, Tensor? idxs, " FA_OPTIONS_SCHEMA
               ") -> (Tensor indices, Tensor counts)",
               nms_padded)

}  // namespace fastanchors
