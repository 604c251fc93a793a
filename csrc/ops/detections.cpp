#include <algorithm>

#include "ops/coding.h"
#include "ops/heads.h"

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

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> detections(
    const std::vector<Tensor>& score_tensors, const std::vector<Tensor>& delta_tensors,
    const std::vector<Tensor>& factor_tensors, const std::optional<Tensor>& anchors,
    const std::optional<Ints>& feature_sizes, const std::optional<Floats>& cells,
    const std::optional<Ints>& anchors_per_cell, const std::optional<Floats>& strides,
    const std::optional<Floats>& offsets, bool clip_anchors, int64_t frames,
    const std::optional<Tensor>& image_info, const std::optional<Ints>& image_sizes,
    const std::string& activation, std::optional<double> iou_threshold, FA_CODING_PARAMETERS,
    std::optional<int64_t> background, const std::string& factor_mode, bool best_class,
    const std::optional<Ints>& classes, std::optional<double> score_threshold,
    std::optional<int64_t> top_k, const std::string& top_k_per, bool scale_to_image, bool clip,
    std::optional<double> min_size, bool center_inside, bool pixel_plus_one,
    const std::string& nms_per, std::optional<int64_t> max_per_group,
    std::optional<int64_t> max_output) {
  Call call(first_level(score_tensors, "scores"));
  const Head scores(call, score_tensors, "scores");
  const Head deltas(call, delta_tensors, "deltas");
  const Head factors(call, factor_tensors, "factors");
  const Coding<double> coding = parse_coding(FA_CODING_ARGUMENTS);
  const int64_t images = narrow(scores[0].size(0), "the batch size");
  const int64_t width = in_range<int64_t>(frames, 1, kMaxRepeat, "frames") * 4 * coding.bins;

  // The anchors.
  const bool has_grid = cells && anchors_per_cell && strides && offsets;
  require(has_grid || !(cells || anchors_per_cell || strides || offsets),
          "cells, anchors_per_cell, strides and offsets must be given together");
  require(int(has_grid) + int(anchors.has_value()) == int(coding.form != AnchorForm::None),
          "anchors must be a grid or a tensor, or absent just when anchor_form is 'none'; got ",
          has_grid || anchors ? "anchors" : "no anchors", " with anchor_form '", anchor_form, "'");
  Grid grid{};
  if (has_grid) {
    require(feature_sizes || scores[0].rank < 4 || scores.size() == anchors_per_cell->size(),
            "scores must have the grid's ", anchors_per_cell->size(), " levels, got ",
            scores.size());
    grid = parse_grid({feature_sizes ? *feature_sizes : map_sizes(scores), *cells,
                       *anchors_per_cell, *strides, *offsets, coding.form, clip_anchors, frames});
  }
  const std::vector<LevelShape> shapes = level_shapes(grid, scores, deltas, width);
  const int64_t num_anchors = shapes.back().first + shapes.back().size();
  RowView anchor_view{};
  if (anchors) {
    const Input table = call.floating(*anchors, "anchors");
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
  if (background) {
    in_range(*background, -num_classes, num_classes - 1, "background");
    background_class = *background < 0 ? *background + num_classes : *background;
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
  const ImageSizes sizes = parse_image_sizes(call, image_info, image_sizes, images, size_table);
  require(sizes.given || !(scale_to_image || clip || center_inside),
          "image_sizes must be given for scale_to_image, clip and center_inside");
  const Floats allowed = classes ? sorted_classes(*classes, num_classes) : Floats{};
  const FactorMode mode = choice<FactorMode>(
      factor_mode, "factor_mode", {{"product", FactorMode::Product}, {"sqrt", FactorMode::Sqrt}});
  if (max_output) narrow(*max_output, "max_output");

  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    DetectionsParams<Real> params{};
    params.images = images;
    params.num_anchors = num_anchors;
    params.num_levels = int32_t(shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) {
      params.levels[i] = {shapes[i], score_views[i], delta_views[i], factor_views[i]};
    }
    params.grid = grid;
    params.anchors = anchor_view;
    params.coding = rounded<Real>(coding);
    params.per_class_deltas = sets > 1;
    params.image_sizes = sizes;

    Scoring<Real>& scoring = params.scoring;
    scoring.classes = int32_t(num_classes);
    scoring.activation = choice<Activation>(activation, "activation",
                                            {{"none", Activation::None},
                                             {"sigmoid", Activation::Sigmoid},
                                             {"softmax", Activation::Softmax}});
    scoring.factor_mode = factors.size() > 0 ? mode : FactorMode::None;
    scoring.background = int32_t(background_class);
    scoring.best_class = best_class;
    scoring.filtered = classes.has_value();
    scoring.allowed = {allowed.data(), int64_t(allowed.size())};
    scoring.min_score = min_score_above<Real>(score_threshold);
    params.top_k = limit(top_k, "top_k");
    params.top_k_per = parse_scope(top_k_per, "top_k_per");

    params.rules.scale_to_image = scale_to_image;
    params.rules.clip = clip;
    params.rules.center_inside = center_inside;
    params.rules.min_size = Real(not_nan(min_size.value_or(-INFINITY), "min_size"));
    params.rules.plus = pixel_plus_one;

    params.suppression.frames = int32_t(frames);
    params.suppression.iou_threshold =
        Real(in_range(iou_threshold.value_or(1), 0.0, 1.0, "iou_threshold"));
    params.suppression.plus = pixel_plus_one;
    params.suppression.max_per_group = limit(max_per_group, "max_per_group");
    params.suppression.max_output = limit(max_output, "max_output");
    params.nms_per = parse_scope(nms_per, "nms_per");

    std::optional<Tensor> results[5];
    const auto allocate = [&](int64_t places) {
      DetectionsOutputs<Real> outputs;
      results[0] = call.output(outputs.boxes, {images, places, 4 * frames});
      results[1] = call.output(outputs.scores, {images, places});
      results[2] = call.output(outputs.labels, {images, places});
      results[3] = call.output(outputs.indices, {images, places});
      results[4] = call.output(outputs.counts, {images});
      return outputs;
    };
    kernels.detections(params, allocate, call);
    return std::make_tuple(*results[0], *results[1], *results[2], *results[3], *results[4]);
  });
}

}  // namespace

FA_REGISTER_OP(
    "detections",
    "(Tensor[] scores, Tensor[] deltas, Tensor[] factors, Tensor? anchors, "
    "SymInt[]? feature_sizes, float[]? cells, int[]? anchors_per_cell, float[]? strides, "
    "float[]? offsets, bool clip_anchors, int frames, Tensor? image_info, SymInt[]? image_sizes, "
    "str activation, float? iou_threshold, " FA_CODING_SCHEMA
    ", int? background=None, str factor_mode=\"product\", bool best_class=False, "
    "int[]? classes=None, float? score_threshold=None, SymInt? top_k=None, "
    "str top_k_per=\"image\", bool scale_to_image=False, bool clip=False, float? min_size=None, "
    "bool center_inside=False, bool pixel_plus_one=False, str nms_per=\"class\", "
    "SymInt? max_per_group=None, SymInt? max_output=None) "
    "-> (Tensor boxes, Tensor scores, Tensor labels, Tensor indices, Tensor counts)",
    detections)

}  // namespace fastanchors
