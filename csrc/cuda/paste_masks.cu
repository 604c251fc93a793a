#include "core/paste_masks.h"
#include "cuda/kernels.h"
#include "cuda/masks.cuh"

namespace fastanchors::cuda {

template <class Real>
void paste_masks(const PasteMasksParams<Real>& params, Runtime& runtime) {
  paint_masks<PastedMask<Real>>(params, runtime);
}

FA_INSTANTIATE(paste_masks);

}  // namespace fastanchors::cuda
