#include "core/assign_levels.h"
#include "cuda/elementwise.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {
namespace {

template <class Real>
struct AssignLevel {
  AssignLevelsParams<Real> params;

  FA_DEVICE void operator()(int64_t number) const {
    const int64_t image = number / params.rows, row = number - image * params.rows;
    params.out[number] = int64_t(fractional_level<Real>(
        params, [&](int frame) { return read_box<Real>(params.boxes, image, row, frame); }));
  }
};

}  // namespace

template <class Real>
void assign_levels(const AssignLevelsParams<Real>& params, Runtime& runtime) {
  run_elementwise(AssignLevel<Real>{params}, params.images * params.rows, nullptr, runtime);
}

FA_INSTANTIATE(assign_levels);

}  // namespace fastanchors::cuda
