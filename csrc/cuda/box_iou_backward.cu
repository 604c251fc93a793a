// A thread takes one frame of an own row through one run of the others.
#include "core/box_iou_backward.h"
#include "cuda/boxes.cuh"
#include "cuda/elementwise.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {
namespace {

template <class Real>
struct Backward {
  BoxIouBackwardParams<Real> params;

  FA_DEVICE void operator()(int64_t item) const {
    const int64_t frames = params.geometry.frames, line = quotient(item, frames);
    const int64_t list = quotient(line, params.rows), image = quotient(list, params.runs);
    const int64_t row = line - list * params.rows, run = list - image * params.runs;
    const int frame = int(item - line * frames);
    const int64_t first = run * kOthersInRun, first_other = params.aligned ? row : first;
    const Box<Real> sum = gradient_of_run<Real>(
        params, run, read_box<Real>(params.own, image, row, frame),
        [&](int64_t i) { return read_box<Real>(params.others, image, first_other + i, frame); },
        [&](int64_t i) {
          return params.grad.template real<Real>(params.grad.offset(image, row, first + i));
        });
    store_box(params.out, item, sum);
  }
};

}  // namespace

template <class Real>
void box_iou_backward(const BoxIouBackwardParams<Real>& params, Runtime& runtime) {
  const int64_t items = params.images * params.runs * params.rows * params.geometry.frames;
  run_elementwise(Backward<Real>{params}, items, nullptr, runtime);
}

FA_INSTANTIATE(box_iou_backward);

}  // namespace fastanchors::cuda
