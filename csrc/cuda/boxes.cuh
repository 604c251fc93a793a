// Moving boxes 16 bytes at a time.
#pragma once

#include "core/geometry/box.h"
#include "cuda/threads.cuh"

namespace fastanchors::cuda {

template <class Real>
struct alignas(16) AlignedBox : Box<Real> {};

template <class Real>
FA_DEVICE Box<Real> load_box(const AlignedBox<Real>* box) {
  const AlignedBox<Real> whole = *box;
  return whole;
}

// `out` is aligned to 16 bytes, as every output is.
template <class Real>
FA_DEVICE void store_box(Real* out, int64_t number, const Box<Real>& box) {
  reinterpret_cast<AlignedBox<Real>*>(out)[number] = {box};
}

template <class Real>
FA_DEVICE Box<Real> hull_of_lanes(const Box<Real>& box) {
  return across_lanes(box, [](const Box<Real>& a, const Box<Real>& b) { return hull_of(a, b); });
}

// Calls `body(geometry)`. For plain boxes the number of frames is then a constant, so that no loop
// or branch is left of it.
template <class Geometry, class Body>
FA_DEVICE void with_frames(const Geometry& geometry, Body body) {
  if (geometry.frames == 1) {
    Geometry plain = geometry;
    plain.frames = 1;
    body(plain);
  } else {
    body(geometry);
  }
}

// Bit i tells whether `box` meets `others[i]`, for 32 others.
template <class Real>
FA_DEVICE uint32_t boxes_met(const Box<Real>& box, const AlignedBox<Real>* others) {
  uint32_t bits = 0;
#pragma unroll 8
  for (int i = 0; i < kWarp; ++i) {
    if (meet(box, load_box(others + i))) bits |= 1u << i;
  }
  return bits;
}

}  // namespace fastanchors::cuda
