#include "core/nms.h"

#include "ops/scored_boxes.h"

namespace fastanchors {
namespace {

struct Options {
  Reader& in;
  FA_ARGUMENT(double, iou_threshold);
  FA_ARGUMENT(Maybe<double>, score_threshold, "None");
  FA_SIZE(Maybe<int64_t>, top_k, "None");
  FA_SIZE(Maybe<int64_t>, max_output, "None");
  FA_ARGUMENT(bool, plus_one, "False");
  OverlapArguments overlap{in};
  FA_ARGUMENT(bool, greedy, "True");
};

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensor, boxes);
  FA_ARGUMENT(Tensor, scores);
  Options options{in};
};

template <class Groups>
struct GroupedArguments {
  Reader& in;
  FA_ARGUMENT(Tensor, boxes);
  FA_ARGUMENT(Tensor, scores);
  FA_ARGUMENT(Groups, idxs);
  Options options{in};
};

struct Result {
  std::optional<Tensor> indices, counts;
};

Result suppress(bool batched, const Tensor& box_tensor, const Tensor& score_tensor,
                const Tensor* group_tensor, const Options& options) {
  Call call(box_tensor);
  const BoxInputs inputs(call, batched, box_tensor, score_tensor, group_tensor, options.overlap);
  const int64_t images = inputs.images;

  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    NmsParams<Real> params;
    params.images = images;
    params.count = inputs.count;
    params.boxes = inputs.boxes.rows();
    params.scores = inputs.scores;
    params.grouped = inputs.grouped;
    params.groups = inputs.groups;
    params.min_score = min_score_above<Real>(options.score_threshold);
    params.top_k = limit(options.top_k, "top_k");
    params.suppression.geometry = options.overlap.parse<Real>(inputs.boxes, options.plus_one);
    params.suppression.greedy = options.greedy;
    params.suppression.iou_threshold =
        Real(in_range(options.iou_threshold, 0.0, 1.0, "iou_threshold"));
    params.suppression.max_per_group = kNoLimit;
    params.suppression.max_output = limit(options.max_output, "max_output");
    params.fixed_shape = batched && options.max_output;
    if (params.fixed_shape) narrow(*options.max_output, "max_output");

    Result result;
    const auto allocate = [&](int64_t places) {
      NmsOutputs outputs{};
      result.indices =
          call.output(outputs.indices, batched ? Shape{images, places} : Shape{places});
      if (batched) result.counts = call.output(outputs.counts, {images});
      return outputs;
    };
    params.allocate = allocate;
    kernels.nms(params, call);
    return result;
  });
}

Tensor nms(const Arguments& given) {
  return *suppress(false, given.boxes, given.scores, nullptr, given.options).indices;
}

Tensor batched_nms(const GroupedArguments<Tensor>& given) {
  return *suppress(false, given.boxes, given.scores, &given.idxs, given.options).indices;
}

std::tuple<Tensor, Tensor> nms_padded(const GroupedArguments<Maybe<Tensor>>& given) {
  const Tensor* groups = given.idxs ? &*given.idxs : nullptr;
  const Result result = suppress(true, given.boxes, given.scores, groups, given.options);
  return {*result.indices, *result.counts};
}

}  // namespace

FA_REGISTER_OP("nms", "Tensor", nms)
FA_REGISTER_OP("batched_nms", "Tensor", batched_nms)
FA_REGISTER_OP("nms_padded", "(Tensor indices, Tensor counts)", nms_padded)

}  // namespace fastanchors
