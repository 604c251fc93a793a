// SSD's priors are a grid of centre-form cell anchors, in fractions of the image.
#include "ops/anchors.h"

namespace fastanchors {
namespace {

Tensor ssd_priors_pairs(const Ints& image_size, const Ints& feature_maps, const Floats& steps,
                        const Floats& min_sizes, const Floats& max_sizes,
                        const std::vector<Floats>& aspect_ratios, bool clip, double offset,
                        std::optional<ScalarType> dtype, std::optional<Device> device) {
  require(image_size.size() == 2 && image_size[0] > 0 && image_size[1] > 0,
          "image_size must be a positive height and width, got ", image_size);
  require(feature_maps.size() % 2 == 0, "feature_maps must hold (height, width) pairs, got ",
          feature_maps);
  const size_t levels = feature_maps.size() / 2;
  const auto check_length = [&](bool fits, size_t length, const char* name) {
    require(fits, name, " must have an entry for each of the ", levels, " feature_maps, got ",
            length);
  };
  check_length(steps.size() == 2 * levels, steps.size() / 2, "steps");
  check_length(min_sizes.size() == levels, min_sizes.size(), "min_sizes");
  check_length(max_sizes.size() == levels || max_sizes.empty(), max_sizes.size(), "max_sizes");
  check_length(aspect_ratios.size() == levels, aspect_ratios.size(), "aspect_ratios");
  for (int64_t side : feature_maps) narrow(side, "feature_maps");

  const double height = double(image_size[0]), width = double(image_size[1]);
  Floats cells, strides;
  Ints anchors_per_cell;
  cells.reserve(32 * levels);
  strides.reserve(2 * levels);
  anchors_per_cell.reserve(levels);
  for (size_t level = 0; level < levels; ++level) {
    const size_t before = cells.size();
    const auto add = [&](double w, double h) { cells.insert(cells.end(), {0, 0, w, h}); };
    const double w = positive(min_sizes[level], "min_sizes") / width, h = min_sizes[level] / height;
    add(w, h);
    if (!max_sizes.empty()) {
      const double larger = positive(max_sizes[level], "max_sizes");
      add(std::sqrt(w * (larger / width)), std::sqrt(h * (larger / height)));
    }
    for (double ratio : aspect_ratios[level]) {
      const double root = std::sqrt(positive(ratio, "aspect_ratios"));
      add(w * root, h / root);
      add(w / root, h * root);
    }
    anchors_per_cell.push_back(int64_t(cells.size() - before) / 4);
    strides.push_back(positive(steps[2 * level], "steps") / height);
    strides.push_back(positive(steps[2 * level + 1], "steps") / width);
  }

  Call call(device, dtype);
  const Floats offsets(2 * levels, finite(offset, "offset"));
  return make_anchors(
      call, {feature_maps, cells, anchors_per_cell, strides, offsets, AnchorForm::Centers, clip, 1},
      false);
}

template <class T>
std::vector<T> doubled(const std::vector<T>& values) {
  std::vector<T> pairs(2 * values.size());
  for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = values[i / 2];
  return pairs;
}

Tensor ssd_priors(int64_t image_size, const Ints& feature_maps, const Floats& steps,
                  const Floats& min_sizes, const Floats& max_sizes,
                  const std::vector<Floats>& aspect_ratios, bool clip, double offset,
                  std::optional<ScalarType> dtype, std::optional<Device> device) {
  return ssd_priors_pairs({image_size, image_size}, doubled(feature_maps), doubled(steps),
                          min_sizes, max_sizes, aspect_ratios, clip, offset, dtype, device);
}

}  // namespace

#define FA_PRIORS                                                                             \
  " image_size, SymInt[] feature_maps, float[] steps, float[] min_sizes, float[] max_sizes, " \
  "float[][] aspect_ratios, bool clip=True, *, float offset=0.5, ScalarType? dtype=None, "    \
  "Device? device=None) -> Tensor"

FA_REGISTER_OP("ssd_priors", "(SymInt" FA_PRIORS, ssd_priors)
// The image size, feature maps and steps are flat (height, width) pairs.
FA_REGISTER_OP("ssd_priors.pairs", "(SymInt[]" FA_PRIORS, ssd_priors_pairs)

}  // namespace fastanchors
