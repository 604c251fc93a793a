#include "core/paste_masks.h"

#include "cpu/kernels.h"
#include "cpu/paint/painter.h"

namespace fastanchors::FA_ISA {

template <class Real>
void paste_masks(const PasteMasksParams<Real>& params, Runtime& runtime) {
  paint_masks<PastedMask<Real>>(params, runtime, [](const PastedMask<Real>& mask) {
    return [&mask](int32_t y, PixelSpan span, Real* out) {
      for (int32_t x = span.begin; x < span.end; ++x) *out++ = mask.source(y, x);
    };
  });
}

FA_INSTANTIATE(paste_masks);

}  // namespace fastanchors::FA_ISA
