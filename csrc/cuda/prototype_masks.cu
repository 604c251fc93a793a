#include "core/prototype_masks.h"
#include "cuda/kernels.h"
#include "cuda/masks.cuh"

namespace fastanchors::cuda {

template <class Real>
void prototype_masks(const PrototypeMasksParams<Real>& params, Runtime& runtime) {
  if (params.factor > 1) {
    paint_masks<PrototypeMask<Real, true>>(params, runtime);
  } else {
    paint_masks<PrototypeMask<Real, false>>(params, runtime);
  }
}

FA_INSTANTIATE(prototype_masks);

}  // namespace fastanchors::cuda
