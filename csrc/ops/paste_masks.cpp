#include "core/paste_masks.h"

#include "ops/masks.h"
#include "ops/schema.h"

namespace fastanchors {
namespace {

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensor, masks);
  FA_ARGUMENT(Tensor, boxes);
  FA_SIZE(Ints, image_size);
  FA_ARGUMENT(std::string, rule);
  FA_ARGUMENT(Maybe<double>, threshold, "None");
};

Tensor paste_masks(const Arguments& given) {
  Call call(given.masks);
  const Input masks = call.floating(given.masks, "masks");
  const Input boxes = call.floating(given.boxes, "boxes");
  check_source(masks, "[K, h, w]");
  boxes.expect(boxes.rank == 2 && boxes.size(0) == masks.size(0) && boxes.size(1) == 4, "[",
               masks.size(0), ", 4], a row for each mask");
  if (given.threshold) not_nan(*given.threshold, "threshold");
  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    PasteMasksParams<Real> params;
    params.rule = choice<PasteRule>(given.rule, "rule",
                                    {{"torchvision", PasteRule::Torchvision},
                                     {"detectron2", PasteRule::Detectron2},
                                     {"mmdetection", PasteRule::Mmdetection}});
    params.height = int32_t(masks.size(1));
    params.width = int32_t(masks.size(2));
    params.masks = masks.rows();
    params.boxes = boxes.rows();
    params.growth = Real(double(params.width + 2) / params.width);
    Tensor result = make_canvas(call, boxes, given.image_size, given.threshold, params.canvas);
    kernels.paste_masks(params, call);
    return result;
  });
}

}  // namespace

FA_REGISTER_OP("paste_masks", "Tensor", paste_masks)

}  // namespace fastanchors
