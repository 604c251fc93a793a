// Moving boxes 16 bytes at a time, and ruling out an overlap in four comparisons.
#pragma once

#include "core/geometry/upright.h"
#include "cuda/threads.cuh"

namespace fastanchors::cuda {

template <class Real>
struct alignas(16) AlignedBox : Box<Real> {};

// `out` is aligned to 16 bytes, as every output is.
template <class Real>
FA_DEVICE void store_box(Real* out, int64_t number, const Box<Real>& box) {
  reinterpret_cast<AlignedBox<Real>*>(out)[number] = {box};
}

// It touches nothing.
template <class Real>
FA_DEVICE AlignedBox<Real> absent_box() {
  return {{Real(NAN), Real(NAN), Real(NAN), Real(NAN)}};
}

template <class Real>
FA_DEVICE bool is_absent(const Box<Real>& box) {
  return box.x1 != box.x1;
}

// The box around a tube's frames; absent unless `frame_box(frame, box)` is true for each.
template <class Real, class FrameBox>
FA_DEVICE AlignedBox<Real> hull(int frames, FrameBox frame_box) {
  const Real far = infinity<Real>();
  Box<Real> result{far, far, -far, -far};
  for (int frame = 0; frame < frames; ++frame) {
    Box<Real> box;
    if (!frame_box(frame, box)) return absent_box<Real>();
    result = {min_of(box.x1, result.x1), min_of(box.y1, result.y1), max_of(box.x2, result.x2),
              max_of(box.y2, result.y2)};
  }
  return {result};
}

// Bit i is set unless the IoU of `box` with `others[i]` is certainly 0, for 32 others. Rounding is
// monotonic, so a rounded bound compared with <= never hides a side above 0.
template <class Real>
FA_DEVICE uint32_t touching(const Box<Real>& box, const AlignedBox<Real>* others, Real plus) {
  const Box<Real> reach{box.x1 - plus, box.y1 - plus, box.x2 + plus, box.y2 + plus};
  uint32_t bits = 0;
#pragma unroll 8
  for (int i = 0; i < 32; ++i) {
    const AlignedBox<Real> other = others[i];
    const bool near = (other.x1 <= reach.x2) & (reach.x1 <= other.x2) & (other.y1 <= reach.y2) &
                      (reach.y1 <= other.y2);
    if (near) bits |= 1u << i;
  }
  return bits;
}

}  // namespace fastanchors::cuda
