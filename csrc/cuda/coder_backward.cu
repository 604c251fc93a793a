#include "core/coder_backward.h"
#include "cuda/elementwise.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {
namespace {

template <class Real, bool Boxes>
struct Backward {
  CoderBackwardParams<Real> params;

  FA_DEVICE void operator()(int64_t number) const {
    if constexpr (Boxes) {
      decode_box_backward_item(params, item_at(params.forward, number));
    } else {
      decode_point_backward_item(params, item_at(params.forward, number));
    }
  }
};

template <class Op>
void run(Op op, Runtime& runtime) {
  run_elementwise(op, op.params.forward.num_items(), &op.params.forward.clip.table, runtime);
}

}  // namespace

template <class Real>
void decode_boxes_backward(const CoderBackwardParams<Real>& params, Runtime& runtime) {
  run(Backward<Real, true>{params}, runtime);
}

template <class Real>
void decode_points_backward(const CoderBackwardParams<Real>& params, Runtime& runtime) {
  run(Backward<Real, false>{params}, runtime);
}

FA_INSTANTIATE(decode_boxes_backward);
FA_INSTANTIATE(decode_points_backward);

}  // namespace fastanchors::cuda
