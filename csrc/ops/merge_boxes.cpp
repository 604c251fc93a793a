#include "core/merge_boxes.h"

#include "ops/schema.h"
#include "ops/scored_boxes.h"

namespace fastanchors {
namespace {

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensor, boxes);
  FA_ARGUMENT(Tensor, scores);
  FA_ARGUMENT(Maybe<Tensor>, idxs);
  FA_ARGUMENT(Maybe<Tensor>, extras);
  FA_ARGUMENT(Tensor, indices);
  FA_ARGUMENT(double, iou_threshold);
  FA_ARGUMENT(Maybe<double>, vote_threshold);
  FA_ARGUMENT(std::string, box);
  FA_ARGUMENT(std::string, score);
  FA_ARGUMENT(double, beta);
  FA_ARGUMENT(Maybe<double>, score_threshold, "None");
  FA_ARGUMENT(bool, plus_one, "False");
  OverlapArguments overlap{in};
};

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> merge_boxes(const Arguments& given) {
  Call call(given.boxes);
  const bool batched = given.boxes.dim() > 2;
  const BoxInputs inputs(call, batched, given.boxes, given.scores,
                         given.idxs ? &*given.idxs : nullptr, given.overlap);
  const Input& boxes = inputs.boxes;
  const Input indices = call.numeric(given.indices, "indices");
  require(!indices.is_floating(), "indices must be integers, got floating values");
  indices.expect(indices.rank == 1 + batched && (!batched || indices.size(0) == inputs.images),
                 batched ? "[N, K] for the N images of boxes" : "[K]");
  const int64_t places = narrow(indices.size(-1), "the number of indices");
  RowView extras{};
  int64_t columns = 0;
  if (given.extras) {
    const Input input = call.floating(*given.extras, "extras");
    input.expect(input.rank == boxes.rank && input.size(0) == boxes.size(0) &&
                     input.size(-2) == inputs.count,
                 batched ? "[N, P, E]" : "[P, E]", ", a row for each box");
    extras = input.rows();
    columns = narrow(input.size(-1), "the number of columns of extras");
  }
  const MergedBox box = choice<MergedBox>(given.box, "box",
                                          {{"mean", MergedBox::Mean},
                                           {"enclosing", MergedBox::Enclosing},
                                           {"leader", MergedBox::Leader}});
  const MergedScore scoring = choice<MergedScore>(given.score, "score",
                                                  {{"leader", MergedScore::Leader},
                                                   {"mean", MergedScore::Mean},
                                                   {"area_mean", MergedScore::AreaMean},
                                                   {"overlap_mean", MergedScore::OverlapMean},
                                                   {"power_mean", MergedScore::PowerMean},
                                                   {"quasi_sum", MergedScore::QuasiSum},
                                                   {"tempered_mean", MergedScore::TemperedMean}});
  double threshold = in_range(given.iou_threshold, 0.0, 1.0, "iou_threshold");
  if (given.vote_threshold) threshold = in_range(*given.vote_threshold, 0.0, 1.0, "vote_threshold");
  const auto per_image = [&](std::initializer_list<int64_t> sizes) {
    int64_t all[3] = {inputs.images};
    std::copy(sizes.begin(), sizes.end(), all + 1);
    return Shape(all + !batched, int64_t(sizes.size()) + batched);
  };

  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    MergeBoxesParams<Real> params{inputs.view<Real>(given.score_threshold, given.plus_one)};
    params.places = places;
    params.indices = indices.column();
    params.extra_columns = columns;
    params.extras = extras;
    params.threshold = Real(threshold);
    params.voting = given.vote_threshold.has_value();
    params.box = box;
    params.scoring = scoring;
    params.beta = positive(given.beta, "beta");
    const std::tuple result{call.output(params.out_boxes, per_image({places, boxes.size(-1)})),
                            call.output(params.out_scores, per_image({places})),
                            call.output(params.out_extras, per_image({places, columns})),
                            call.output(params.out_indices, per_image({places})),
                            call.output(params.out_leaders, per_image({inputs.count})),
                            call.output(params.out_counts, per_image({}))};
    kernels.merge_boxes(params, call);
    return result;
  });
}

}  // namespace

FA_REGISTER_TWINS(
    "merge_boxes",
    "(Tensor boxes, Tensor scores, Tensor extras, Tensor indices, Tensor leaders, Tensor counts)",
    merge_boxes)

}  // namespace fastanchors
