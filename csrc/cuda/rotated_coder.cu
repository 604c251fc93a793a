#include "core/rotated_coder.h"
#include "cuda/elementwise.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {
namespace {

template <class Real>
FA_DEVICE RotatedRow<Real> read_item(const RowView& view, const Item& item) {
  const auto value = item_reader<Real>(view, item, 5);
  return {value(0), value(1), value(2), value(3), value(4)};
}

template <class Real, bool Encodes>
struct Forward {
  RotatedCoderParams<Real> params;

  FA_DEVICE void operator()(int64_t number) const {
    const Item item = item_at(params, number);
    const auto column = anchor_reader(params, item);
    RotatedRow<Real> box;
    if constexpr (Encodes) {
      box = encode_rotated_box(params.coding, params.angle, read_item<Real>(params.values, item),
                               column);
    } else {
      const auto channel = item_reader<Real>(params.values, item, angle_channel(params.coding) + 1);
      box = RotatedDecoding<Real>(params.coding, params.angle, channel, column).box;
      if (params.clip.given) {
        box = clip_to_image(box, params.clip.template of<Real>(item.image), params.angle);
      }
    }
    reinterpret_cast<RotatedRow<Real>*>(params.out)[number] = box;
  }
};

template <class Real>
struct Backward {
  RotatedCoderBackwardParams<Real> params;

  FA_DEVICE void operator()(int64_t number) const {
    const CoderParams<Real>& forward = params.forward;
    const Item item = item_at(forward, number);
    const int64_t width = angle_channel(forward.coding) + 1;
    decode_rotated_box_backward<Real>(
        forward.coding, params.angle, forward.clip.given,
        forward.clip.template of<Real>(item.image), read_item<Real>(params.grad, item),
        item_reader<Real>(forward.values, item, width), anchor_reader(forward, item),
        RowWriter<Real>{params.grad_values, number, width}, anchor_writer(params, item));
  }
};

}  // namespace

template <class Real>
void decode_rotated_boxes(const RotatedCoderParams<Real>& params, Runtime& runtime) {
  Forward<Real, false> op{params};
  run_elementwise(op, params.num_items(), &op.params.clip.table, runtime);
}

template <class Real>
void encode_rotated_boxes(const RotatedCoderParams<Real>& params, Runtime& runtime) {
  run_elementwise(Forward<Real, true>{params}, params.num_items(), nullptr, runtime);
}

template <class Real>
void decode_rotated_boxes_backward(const RotatedCoderBackwardParams<Real>& params,
                                   Runtime& runtime) {
  Backward<Real> op{params};
  run_elementwise(op, params.forward.num_items(), &op.params.forward.clip.table, runtime);
}

FA_INSTANTIATE(decode_rotated_boxes);
FA_INSTANTIATE(encode_rotated_boxes);
FA_INSTANTIATE(decode_rotated_boxes_backward);

}  // namespace fastanchors::cuda
