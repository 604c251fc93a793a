// The overlap of upright boxes and tubes. An overlap type owns its formula and what may be pruned:
// kernels ask it for both, and assume nothing about either.
#pragma once

#include "core/geometry/box.h"

namespace fastanchors {

// Symmetric, bit for bit. It is 0 for an empty or inverted box, and where an area overflows.
template <class V>
FA_INLINE V iou(const Box<V>& a, const Box<V>& b, ScalarOf<V> plus) {
  const V width = max_of(side(max_of(a.x1, b.x1), min_of(a.x2, b.x2), plus), V{});
  const V height = max_of(side(max_of(a.y1, b.y1), min_of(a.y2, b.y2), plus), V{});
  const V shared = width * height;
  return max_of(shared / ((area(a, plus) + area(b, plus)) - shared), V{});
}

// The mean of the frames' IoUs. `a(frame)` and `b(frame)` give boxes.
template <class V, class A, class B>
FA_INLINE V tube_iou(int frames, A a, B b, ScalarOf<V> plus) {
  V sum = iou<V>(a(0), b(0), plus);
  if (frames == 1) return sum;
  for (int frame = 1; frame < frames; ++frame) sum = sum + iou<V>(a(frame), b(frame), plus);
  return sum / ScalarOf<V>(frames);
}

// A row is `frames` boxes, and is given as a function from a frame's number to its box.
template <class Real>
struct Upright {
  int32_t frames;
  Real plus;  // see box.h

  template <class V, class A, class B>
  FA_INLINE V overlap(A a, B b) const {
    return tube_iou<V>(frames, a, b, plus);
  }

  // Whether a row is finite and has a frame with both sides above 0. Any other overlaps nothing.
  template <class Row>
  FA_INLINE bool is_solid(Row row) const {
    bool finite = true, solid = false;
    for (int frame = 0; frame < frames; ++frame) {
      const Box<Real> box = row(frame);
      finite &= is_finite(box);
      solid |= side(box.x1, box.x2, plus) > 0 && side(box.y1, box.y2, plus) > 0;
    }
    return finite && solid;
  }
};

}  // namespace fastanchors
