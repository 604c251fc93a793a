#include "core/detections.h"

#include <algorithm>

#include "ops/coding.h"
#include "ops/heads.h"
#include "ops/overlap.h"

namespace fastanchors {
namespace {

Scope parse_scope(const std::string& scope, const char* name) {
  return choice<Scope>(scope, name,
                       {{"image", Scope::Image}, {"level", Scope::Level}, {"class", Scope::Class}});
}

Ints map_sizes(const Head& scores) {
  Ints sizes;
  for (size_t i = 0; i < scores.size(); ++i) {
    require(scores[i].rank >= 4, "feature_sizes must be given when scores are rows on a grid");
    sizes.insert(sizes.end(), {scores[i].size(-2), scores[i].size(-1)});
  }
  return sizes;
}

Grid parse_grid(const GridArguments& arguments) {
  const std::vector<GridLevel> levels = arguments.levels();
  in_range<size_t>(levels.size(), 1, kMaxLevels, "the number of the grid's levels");
  return arguments.grid(levels.data(), levels.size());
}

// Without a grid, a 4-D map's anchors per cell are told by its deltas, `width` to an anchor.
std::vector<LevelShape> level_shapes(const Grid& grid, const Head& scores, const Head& deltas,
                                     int64_t width) {
  std::vector<LevelShape> shapes;
  shapes.reserve(kMaxLevels);
  for (int i = 0; i < grid.num_levels; ++i) shapes.push_back(grid.levels[i].shape);
  for (size_t i = 0; grid.num_levels == 0 && i < scores.size(); ++i) {
    int64_t slots = 1;
    if (scores[i].rank == 4) {
      require(deltas.size() == scores.size(), "deltas must have ", scores.size(), " levels, got ",
              deltas.size());
      const Input& map = deltas[i];
      map.expect(map.rank == 5 || (map.rank == 4 && map.size(1) % width == 0), "[N, A * ", width,
                 ", H, W] beside a map of scores");
      slots = map.rank == 5 ? map.size(1) : map.size(1) / width;
    }
    shapes.push_back(scores.shape(i, slots, i ? shapes.back().first + shapes.back().size() : 0));
  }
  return shapes;
}

Floats sorted_classes(const Ints& classes, int64_t count) {
  Floats sorted;
  for (int64_t label : classes) {
    sorted.push_back(double(in_range<int64_t>(label, 0, count - 1, "classes")));
  }
  std::sort(sorted.begin(), sorted.end());
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  return sorted;
}

// AOTInductor cannot pass an empty list, so fastanchors/export puts an empty mask in it.
bool stands_for_none(const Tensors& levels) {
  return levels.size() == 1 && levels[0].dim() == 1 && levels[0].numel() == 0 &&
         levels[0].scalar_type() == ScalarType::Bool;
}

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensors, scores);
  FA_ARGUMENT(Tensors, deltas);
  FA_ARGUMENT(Tensors, factors);
  FA_ARGUMENT(Maybe<Tensor>, anchors);
  FA_SIZE(Maybe<Ints>, feature_sizes);
  FA_ARGUMENT(Maybe<Floats>, cells);
  FA_ARGUMENT(Maybe<Ints>, anchors_per_cell);
  FA_ARGUMENT(Maybe<Floats>, strides);
  FA_ARGUMENT(Maybe<Floats>, offsets);
  FA_ARGUMENT(bool, clip_anchors);
  FA_ARGUMENT(int64_t, frames);
  FA_ARGUMENT(Maybe<Tensor>, image_info);
  FA_SIZE(Maybe<Ints>, image_sizes);
  FA_ARGUMENT(std::string, activation);
  FA_ARGUMENT(Maybe<double>, iou_threshold);
  CodingArguments coding{in};
  FA_ARGUMENT(Maybe<int64_t>, background, "None");
  FA_ARGUMENT(std::string, factor_mode, "\"product\"");
  FA_ARGUMENT(bool, best_class, "False");
  FA_ARGUMENT(Maybe<Ints>, classes, "None");
  FA_ARGUMENT(Maybe<double>, score_threshold, "None");
  FA_SIZE(Maybe<int64_t>, top_k, "None");
  FA_ARGUMENT(std::string, top_k_per, "\"image\"");
  FA_ARGUMENT(bool, scale_to_image, "False");
  FA_ARGUMENT(bool, clip, "False");
  FA_ARGUMENT(Maybe<double>, min_size, "None");
  FA_ARGUMENT(bool, center_inside, "False");
  FA_ARGUMENT(bool, pixel_plus_one, "False");
  FA_ARGUMENT(std::string, nms_per, "\"class\"");
  FA_SIZE(Maybe<int64_t>, max_per_group, "None");
  FA_SIZE(Maybe<int64_t>, max_output, "None");
  AngleArguments angle{in};
  FA_ARGUMENT(std::string, overlap, "\"iou\"");
  FA_ARGUMENT(bool, greedy, "True");
};

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> detections(const Arguments& given) {
  Call call(first_level(given.scores, "scores"));
  const Head scores(call, given.scores, "scores");
  const Head deltas(call, given.deltas, "deltas");
  const Tensors none;
  const Head factors(call, stands_for_none(given.factors) ? none : given.factors, "factors");
  const Coding<double> coding = given.coding.parse();
  const int64_t images = narrow(scores[0].size(0), "the batch size");
  const int64_t frames = in_range<int64_t>(given.frames, 1, kMaxRepeat, "frames");
  const AngleCoding<double> angle = given.angle.parse(coding);
  require_fitting_anchors(coding, angle, frames);
  require(!angle.given() || !given.scale_to_image,
          "scale_to_image cannot be used with rotated boxes, which a stretch would shear");
  const int64_t width = frames * (4 * coding.bins + angle.given());

  // The anchors.
  const bool has_grid = given.cells && given.anchors_per_cell && given.strides && given.offsets;
  require(has_grid || !(given.cells || given.anchors_per_cell || given.strides || given.offsets),
          "cells, anchors_per_cell, strides and offsets must be given together");
  require(int(has_grid) + int(given.anchors.has_value()) == int(coding.form != AnchorForm::None),
          "anchors must be a grid or a tensor, or absent just when anchor_form is 'none'; got ",
          has_grid || given.anchors ? "anchors" : "no anchors", " with anchor_form '",
          given.coding.anchor_form, "'");
  Grid grid{};
  if (has_grid) {
    require(given.feature_sizes || scores[0].rank < 4 ||
                scores.size() == given.anchors_per_cell->size(),
            "scores must have the grid's ", given.anchors_per_cell->size(), " levels, got ",
            scores.size());
    grid = parse_grid({given.feature_sizes ? *given.feature_sizes : map_sizes(scores), *given.cells,
                       *given.anchors_per_cell, *given.strides, *given.offsets, coding.form,
                       given.clip_anchors, frames});
  }
  const std::vector<LevelShape> shapes = level_shapes(grid, scores, deltas, width);
  const int64_t num_anchors = shapes.back().first + shapes.back().size();
  RowView anchor_view{};
  if (given.anchors) {
    const Input table = call.floating(*given.anchors, "anchors");
    anchor_view = anchor_rows(table, true, images, num_anchors);
    table.expect(table.frames(form_columns(coding.form)) == frames, "[..., ",
                 frames * form_columns(coding.form), "] for ", frames, " frames");
  }

  // The heads.
  MapView score_views[kMaxLevels], delta_views[kMaxLevels], factor_views[kMaxLevels] = {};
  const int64_t num_classes = in_range<int64_t>(scores.view(images, shapes, score_views), 1,
                                                kMaxCandidates, "the number of classes in scores");
  bounded_product({num_anchors, num_classes}, kMaxCandidates, "anchors times classes");
  int64_t background_class = -1;
  if (given.background) {
    in_range(*given.background, -num_classes, num_classes - 1, "background");
    background_class = *given.background < 0 ? *given.background + num_classes : *given.background;
  }
  const int64_t delta_width = deltas.view(images, shapes, delta_views), sets = delta_width / width;
  require(delta_width % width == 0 && sets > 0 &&
              (sets == 1 || sets == num_classes ||
               (sets == num_classes - 1 && background_class == sets)),
          "deltas must have ", width, " values per anchor, or so many for each of ", num_classes,
          " classes, got ", delta_width);
  if (factors.size() > 0) {
    const int64_t factor_width = factors.view(images, shapes, factor_views);
    require(factor_width == 1, "factors must have 1 value per anchor, got ", factor_width);
  }

  Floats size_table;
  const ImageSizes sizes =
      parse_image_sizes(call, given.image_info, given.image_sizes, images, size_table);
  require(sizes.given || !(given.scale_to_image || given.clip || given.center_inside),
          "image_sizes must be given for scale_to_image, clip and center_inside");
  const Floats allowed = given.classes ? sorted_classes(*given.classes, num_classes) : Floats{};
  const FactorMode mode =
      choice<FactorMode>(given.factor_mode, "factor_mode",
                         {{"product", FactorMode::Product}, {"sqrt", FactorMode::Sqrt}});
  if (given.max_output) narrow(*given.max_output, "max_output");

  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    DetectionsParams<Real> params{};
    params.images = images;
    params.num_anchors = num_anchors;
    params.num_levels = int32_t(shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) {
      params.levels[i] = {shapes[i], score_views[i], delta_views[i], factor_views[i]};
    }
    params.frames = int32_t(frames);
    params.grid = grid;
    params.anchors = anchor_view;
    params.coding = rounded<Real>(coding);
    params.angle = rounded<Real>(angle);
    params.per_class_deltas = sets > 1;
    params.image_sizes = sizes;

    Scoring<Real>& scoring = params.scoring;
    scoring.classes = int32_t(num_classes);
    scoring.activation = choice<Activation>(given.activation, "activation",
                                            {{"none", Activation::None},
                                             {"sigmoid", Activation::Sigmoid},
                                             {"softmax", Activation::Softmax}});
    require(scoring.activation != Activation::Softmax || num_classes > 1,
            "scores must have 2 or more classes under a softmax, which makes a lone class 1.0; use "
            "activation 'sigmoid' for one");
    scoring.factor_mode = factors.size() > 0 ? mode : FactorMode::None;
    scoring.background = int32_t(background_class);
    scoring.best_class = given.best_class;
    scoring.filtered = given.classes.has_value();
    scoring.allowed = {allowed.data(), int64_t(allowed.size())};
    scoring.min_score = min_score_above<Real>(given.score_threshold);
    params.top_k = limit(given.top_k, "top_k");
    params.top_k_per = parse_scope(given.top_k_per, "top_k_per");

    params.rules.scale_to_image = given.scale_to_image;
    params.rules.clip = given.clip;
    params.rules.center_inside = given.center_inside;
    params.rules.min_size = at_least<Real>(not_nan(given.min_size.value_or(-INFINITY), "min_size"));
    params.rules.plus = given.pixel_plus_one;

    params.suppression.geometry =
        parse_overlap<Real>(given.overlap, angle.rotation, params.frames, given.pixel_plus_one);
    params.suppression.greedy = given.greedy;
    params.suppression.iou_threshold =
        Real(in_range(given.iou_threshold.value_or(1), 0.0, 1.0, "iou_threshold"));
    params.suppression.max_per_group = limit(given.max_per_group, "max_per_group");
    params.suppression.max_output = limit(given.max_output, "max_output");
    params.nms_per = parse_scope(given.nms_per, "nms_per");

    std::optional<Tensor> results[5];
    const auto allocate = [&](int64_t places) {
      DetectionsOutputs<Real> outputs;
      results[0] =
          call.output(outputs.boxes, {images, places, params.suppression.geometry.columns()});
      results[1] = call.output(outputs.scores, {images, places});
      results[2] = call.output(outputs.labels, {images, places});
      results[3] = call.output(outputs.indices, {images, places});
      results[4] = call.output(outputs.counts, {images});
      return outputs;
    };
    params.allocate = allocate;
    kernels.detections(params, call);
    return std::make_tuple(*results[0], *results[1], *results[2], *results[3], *results[4]);
  });
}

}  // namespace

FA_REGISTER_PACKED_TWINS(
    "detections", "(Tensor boxes, Tensor scores, Tensor labels, Tensor indices, Tensor counts)",
    detections)

}  // namespace fastanchors
