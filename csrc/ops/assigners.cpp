#include "core/assigners.h"

#include <cfloat>

#include "ops/coding.h"
#include "ops/overlap.h"

namespace fastanchors {
namespace {

using Results = std::tuple<Tensor, Tensor>;

double setting(double value, const char* name) { return in_range(value, 0.0, kMaxSetting, name); }

int32_t picks(int64_t value, const char* name) {
  return int32_t(in_range<int64_t>(value, 1, kMaxPicks, name));
}

// The sizes of a call, to which every other input is held.
struct Batch {
  Input boxes;
  bool batched;
  int64_t images, num_anchors, num_boxes;

  Batch(const Input& anchors, int columns, const Input& boxes, int box_columns = 4) : boxes(boxes) {
    anchors.expect((anchors.rank == 2 || anchors.rank == 3) && anchors.size(-1) == columns, "[P, ",
                   columns, "] or [N, P, ", columns, "]");
    boxes.expect((boxes.rank == 2 || boxes.rank == 3) && boxes.size(-1) == box_columns, "[G, ",
                 box_columns, "] or [N, G, ", box_columns, "]");
    batched = boxes.rank == 3;
    images = batched ? narrow(boxes.size(0), "the batch size") : 1;
    num_anchors = narrow(anchors.size(-2), "the number of anchors");
    num_boxes = narrow(boxes.size(-2), "the number of boxes");
    bounded_product({images, num_boxes}, kMaxCandidates, "images times boxes");
  }

  // For an input that the images may share.
  RowView shared(const Input& input, int columns) const {
    input.expect(input.rank >= 2 && input.size(-1) == columns, "[..., ", columns, "]");
    return anchor_rows(input, batched, images, num_anchors);
  }

  void expect(const Input& input, Ints shape) const {
    if (batched) shape.insert(shape.begin(), images);
    input.expect(Ints(input.sizes, input.sizes + input.rank) == shape, shape);
  }

  template <class Fill>
  Results run(Call& call, AssignerRule rule, Fill fill) const {
    return call.dispatch([&](const auto& kernels, auto real) {
      AssignerParams<decltype(real)> params{rule, images, num_anchors, num_boxes};
      params.boxes = boxes.rows();
      fill(params);
      const Shape shape = batched ? Shape{images, num_anchors} : Shape{num_anchors};
      Tensor matches = call.output(params.matches, shape);
      Tensor targets = call.output(params.targets, shape);
      kernels.match_by_cost(params, call);
      return std::make_tuple(matches, targets);
    });
  }
};

// For the rules that judge what the head predicts.
struct HeadArguments {
  Reader& in;
  FA_ARGUMENT(Tensor, points);
  FA_ARGUMENT(Tensor, predicted);
  FA_ARGUMENT(Tensor, scores);
  FA_ARGUMENT(Tensor, boxes);
  FA_ARGUMENT(Tensor, labels);
  FA_ARGUMENT(std::string, activation);
  FA_ARGUMENT(std::string, rule);
  FA_ARGUMENT(int64_t, top_k);
};

struct Head {
  Input points, predicted, scores, labels;
  Batch batch;

  Head(Call& call, const HeadArguments& given, int point_columns, int box_columns = 4)
      : points(call.floating(given.points, "points")),
        predicted(call.floating(given.predicted, "predicted")),
        scores(call.floating(given.scores, "scores")),
        labels(call.numeric(given.labels, "labels")),
        batch(points, point_columns, call.floating(given.boxes, "boxes"), box_columns) {}

  template <class Real>
  void fill(AssignerParams<Real>& params, const HeadArguments& given) const {
    params.points = batch.shared(points, int(points.size(-1)));
    params.has_strides = points.size(-1) == 4;
    batch.expect(predicted, {batch.num_anchors, batch.boxes.size(-1)});
    batch.expect(scores, {batch.num_anchors, scores.rank > 0 ? scores.size(-1) : 1});
    batch.expect(labels, {batch.num_boxes});
    params.classes =
        in_range<int64_t>(scores.size(-1), 1, kMaxAssignerClasses, "the number of classes");
    params.anchor_boxes = predicted.rows();
    params.scores = scores.rows();
    params.labels = labels.column();
    params.logits =
        choice<bool>(given.activation, "activation", {{"none", false}, {"sigmoid", true}});
    params.top_k = picks(given.top_k, "top_k");
  }
};

struct TaskAlignedArguments {
  Reader& in;
  HeadArguments head{in};
  FA_ARGUMENT(double, alpha);
  FA_ARGUMENT(double, beta);
  FA_ARGUMENT(double, min_size);
  FA_ARGUMENT(Maybe<int64_t>, max_per_object);
  FA_ARGUMENT(Maybe<std::string>, rotation, "None");
  FA_ARGUMENT(Maybe<Tensor>, limits, "None");
};

Results match_task_aligned(const TaskAlignedArguments& given) {
  Call call(given.head.points);
  const Head head(call, given.head, given.limits ? 4 : 2, given.rotation ? kRotatedColumns : 4);
  Maybe<Input> limits;
  if (given.limits) limits = call.floating(*given.limits, "limits");
  const auto rule = choice<AssignerRule>(
      given.head.rule, "rule",
      {{"ultralytics", AssignerRule::Ultralytics}, {"tood", AssignerRule::Tood}});
  const Rotation rotation = parse_rotation(given.rotation);
  require(!given.rotation || rule == AssignerRule::Ultralytics,
          "rule must be 'ultralytics' with rotation, got '", given.head.rule, "'");
  return head.batch.run(call, given.rotation ? AssignerRule::Oriented : rule, [&](auto& params) {
    head.fill(params, given.head);
    params.rotation = rotation;
    params.alpha = params.alpha.of(setting(given.alpha, "alpha"));
    params.beta = params.beta.of(setting(given.beta, "beta"));
    params.min_size = setting(given.min_size, "min_size");
    if (given.max_per_object)
      params.max_per_object = picks(*given.max_per_object, "max_per_object");
    if (!limits) return;
    head.batch.expect(*limits, {params.num_boxes, 2});
    params.overrides = limits->rows();
    params.overridden = true;
  });
}

struct SimOtaArguments {
  Reader& in;
  HeadArguments head{in};
  FA_ARGUMENT(double, radius);
  FA_ARGUMENT(double, iou_weight);
  FA_ARGUMENT(double, class_weight);
  FA_ARGUMENT(Maybe<Tensor>, centers);
};

Results match_simota(const SimOtaArguments& given) {
  Call call(given.head.points);
  const Head head(call, given.head, 4);
  Maybe<Input> centers;
  if (given.centers) centers = call.floating(*given.centers, "centers");
  const auto rule = choice<AssignerRule>(
      given.head.rule, "rule", {{"yolox", AssignerRule::Yolox}, {"rtmdet", AssignerRule::Rtmdet}});
  return head.batch.run(call, rule, [&](auto& params) {
    head.fill(params, given.head);
    params.radius = setting(given.radius, "radius");
    params.iou_weight = setting(given.iou_weight, "iou_weight");
    params.class_weight = setting(given.class_weight, "class_weight");
    if (!centers) return;
    head.batch.expect(*centers, {params.num_boxes, 2});
    params.overrides = centers->rows();
    params.overridden = true;
  });
}

struct AtssArguments {
  Reader& in;
  FA_ARGUMENT(Tensor, anchors);
  FA_ARGUMENT(Tensor, boxes);
  FA_SIZE(Ints, level_sizes);
  FA_ARGUMENT(int64_t, top_k);
};

Results match_atss(const AtssArguments& given) {
  Call call(given.anchors);
  const Input anchors = call.floating(given.anchors, "anchors");
  const Batch batch(anchors, 4, call.floating(given.boxes, "boxes"));
  return batch.run(call, AssignerRule::Atss, [&](auto& params) {
    params.anchor_boxes = batch.shared(anchors, 4);
    params.top_k = picks(given.top_k, "top_k");
    params.num_levels = int32_t(
        in_range<int64_t>(given.level_sizes.size(), 1, kMaxAssignerLevels, "the number of levels"));
    int64_t total = 0;
    for (int level = 0; level < params.num_levels; ++level) {
      total += narrow(given.level_sizes[level], "each of level_sizes");
      params.level_starts[level + 1] = int32_t(total);
    }
    require(total == params.num_anchors, "level_sizes must add up to the ", params.num_anchors,
            " anchors, got ", given.level_sizes);
  });
}

struct FcosArguments {
  Reader& in;
  FA_ARGUMENT(Tensor, points);
  FA_ARGUMENT(Tensor, ranges);
  FA_ARGUMENT(Tensor, boxes);
  FA_ARGUMENT(double, radius);
  FA_ARGUMENT(Maybe<Tensor>, areas);
};

Results match_fcos(const FcosArguments& given) {
  Call call(given.points);
  const Input points = call.floating(given.points, "points");
  const Input ranges = call.floating(given.ranges, "ranges");
  const Batch batch(points, 4, call.floating(given.boxes, "boxes"));
  Maybe<Input> areas;
  if (given.areas) areas = call.floating(*given.areas, "areas");
  return batch.run(call, AssignerRule::Fcos, [&](auto& params) {
    params.points = batch.shared(points, 4);
    params.has_strides = true;
    params.ranges = batch.shared(ranges, 2);
    // An AOTInductor package passes the largest double for infinity.
    params.radius = given.radius >= DBL_MAX ? INFINITY : setting(given.radius, "radius");
    if (!areas) return;
    batch.expect(*areas, {params.num_boxes});
    params.overrides = areas->column();
    params.overridden = true;
  });
}

}  // namespace

#define FA_RESULTS "(Tensor matches, Tensor targets)"
FA_REGISTER_OP("match_task_aligned", FA_RESULTS, match_task_aligned)
FA_REGISTER_OP("match_simota", FA_RESULTS, match_simota)
FA_REGISTER_OP("match_atss", FA_RESULTS, match_atss)
FA_REGISTER_OP("match_fcos", FA_RESULTS, match_fcos)

}  // namespace fastanchors
