#include "core/soft_nms.h"

#include "ops/schema.h"
#include "ops/scored_boxes.h"

namespace fastanchors {
namespace {

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensor, boxes);
  FA_ARGUMENT(Tensor, scores);
  FA_ARGUMENT(Maybe<Tensor>, idxs);
  FA_ARGUMENT(std::string, method);
  FA_ARGUMENT(double, sigma);
  FA_ARGUMENT(double, iou_threshold);
  FA_ARGUMENT(Maybe<double>, score_threshold);
  FA_SIZE(Maybe<int64_t>, top_k, "None");
  FA_SIZE(Maybe<int64_t>, max_output, "None");
  FA_ARGUMENT(bool, plus_one, "False");
  OverlapArguments overlap{in};
};

struct Result {
  std::optional<Tensor> indices, scores, counts;
};

Result pick(bool batched, const Arguments& given) {
  Call call(given.boxes);
  const BoxInputs inputs(call, batched, given.boxes, given.scores,
                         given.idxs ? &*given.idxs : nullptr, given.overlap);
  const bool gaussian =
      choice<bool>(given.method, "method", {{"linear", false}, {"gaussian", true}});
  positive(given.sigma, "sigma");
  in_range(given.iou_threshold, 0.0, 1.0, "iou_threshold");
  // Decay would raise a negative score.
  require(given.score_threshold.value_or(0) >= 0,
          "score_threshold must be at least 0, or None to keep scores of 0 too, got ",
          given.score_threshold.value_or(0));

  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    SoftNmsParams<Real> params{inputs.view<Real>(given.score_threshold, given.plus_one)};
    if (!given.score_threshold) params.min_score = 0;
    params.top_k = limit(given.top_k, "top_k");
    params.max_output = limit(given.max_output, "max_output");
    params.decay =
        gaussian ? Decay<Real>::bell(given.sigma) : Decay<Real>::linear(given.iou_threshold);
    params.fixed_shape = batched && given.max_output;
    if (params.fixed_shape) narrow(*given.max_output, "max_output");

    Result result;
    const auto allocate = [&](int64_t places) {
      const Shape shape = batched ? Shape{inputs.images, places} : Shape{places};
      SoftNmsOutputs<Real> outputs{};
      result.indices = call.output(outputs.indices, shape);
      result.scores = call.output(outputs.scores, shape);
      if (batched) result.counts = call.output(outputs.counts, {inputs.images});
      return outputs;
    };
    params.allocate = allocate;
    kernels.soft_nms(params, call);
    return result;
  });
}

std::tuple<Tensor, Tensor> soft_nms(const Arguments& given) {
  const Result result = pick(false, given);
  return {*result.indices, *result.scores};
}

std::tuple<Tensor, Tensor, Tensor> soft_nms_padded(const Arguments& given) {
  const Result result = pick(true, given);
  return {*result.indices, *result.scores, *result.counts};
}

}  // namespace

FA_REGISTER_TWINS("soft_nms", "(Tensor indices, Tensor scores)", soft_nms)
FA_REGISTER_TWINS("soft_nms_padded", "(Tensor indices, Tensor scores, Tensor counts)",
                  soft_nms_padded)

}  // namespace fastanchors
