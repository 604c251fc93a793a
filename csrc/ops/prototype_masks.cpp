#include "core/prototype_masks.h"

#include "ops/masks.h"
#include "ops/schema.h"

namespace fastanchors {
namespace {

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensor, prototypes);
  FA_ARGUMENT(Tensor, coefficients);
  FA_ARGUMENT(Tensor, boxes);
  FA_SIZE(Ints, image_size);
  FA_ARGUMENT(bool, letterbox, "False");
  FA_ARGUMENT(Maybe<double>, threshold, "None");
};

// The network's input is this many times as large as the prototypes.
constexpr int32_t kPrototypeStride = 4;

// Centres the image in the prototypes, enlarged by `factor`, as a letterbox does.
template <class Real>
void fit_image(PrototypeMasksParams<Real>& params, int32_t factor) {
  const double height = params.canvas.height, width = params.canvas.width;
  const double gain = std::min(factor * params.y.size / height, factor * params.x.size / width);
  for (const auto& [axis, side] : {std::pair(&params.y, height), std::pair(&params.x, width)}) {
    axis->length = std::max(int32_t(std::nearbyint(side * gain)), 1);
    axis->first = (factor * axis->size - axis->length) / 2;
  }
  params.factor = factor;
}

// The prototypes are enlarged just so much that the input's padding is whole pixels of theirs.
template <class Real>
void cut_padding(PrototypeMasksParams<Real>& params) {
  fit_image(params, kPrototypeStride);
  int32_t unit = kPrototypeStride;
  for (const PrototypeAxis& axis : {params.y, params.x}) {
    while (axis.first % unit != 0 || axis.length % unit != 0) unit /= 2;
  }
  fit_image(params, kPrototypeStride / unit);
}

Tensor prototype_masks(const Arguments& given) {
  Call call(given.prototypes);
  const Input prototypes = call.floating(given.prototypes, "prototypes");
  const Input coefficients = call.floating(given.coefficients, "coefficients");
  const Input boxes = call.floating(given.boxes, "boxes");
  check_source(prototypes, "[C, h, w]");
  const int64_t channels = prototypes.size(0);
  bounded_product({channels, prototypes.size(1), prototypes.size(2)}, INT32_MAX,
                  "the elements of prototypes");
  coefficients.expect(coefficients.rank == 2 && coefficients.size(1) == channels, "[K, ", channels,
                      "], a column for each prototype");
  boxes.expect(boxes.rank == 2 && boxes.size(0) == coefficients.size(0) && boxes.size(1) == 4, "[",
               coefficients.size(0), ", 4], a row for each of coefficients");
  Maybe<double> logit;
  if (given.threshold) {
    const double probability = in_range(*given.threshold, 0.0, 1.0, "threshold");
    logit = std::log(probability / (1 - probability));
  }
  return call.dispatch([&](const auto& kernels, auto real) {
    PrototypeMasksParams<decltype(real)> params;
    Tensor result = make_canvas(call, boxes, given.image_size, logit, params.canvas);
    const int32_t height = int32_t(prototypes.size(1)), width = int32_t(prototypes.size(2));
    params.channels = channels;
    params.factor = 1;
    params.y = {height, 0, height};
    params.x = {width, 0, width};
    if (given.letterbox) cut_padding(params);
    params.prototypes = prototypes.rows();
    params.coefficients = coefficients.rows();
    params.boxes = boxes.rows();
    kernels.prototype_masks(params, call);
    return result;
  });
}

}  // namespace

FA_REGISTER_OP("prototype_masks", "Tensor", prototype_masks)

}  // namespace fastanchors
