// Boxes and their overlap. `plus` is 1 under the legacy rule that a side is x2 - x1 + 1, else 0.
#pragma once

#include "core/lanes.h"

namespace fastanchors {

template <class V>
struct Box {
  V x1, y1, x2, y2;
};

template <class V>
FA_INLINE Box<V> splat_box(const Box<ScalarOf<V>>& box) {
  return {splat<V>(box.x1), splat<V>(box.y1), splat<V>(box.x2), splat<V>(box.y2)};
}

template <class V>
FA_INLINE V corner(const Box<V>& box, int index) {
  return index == 0 ? box.x1 : index == 1 ? box.y1 : index == 2 ? box.x2 : box.y2;
}

template <class V>
FA_INLINE V side(V low, V high, ScalarOf<V> plus) {
  return (high - low) + plus;
}

template <class V>
FA_INLINE V area(const Box<V>& box, ScalarOf<V> plus) {
  return side(box.x1, box.x2, plus) * side(box.y1, box.y2, plus);
}

template <class V>
FA_INLINE auto is_finite(const Box<V>& box) {
  return ((box.x1 - box.x1) + (box.y1 - box.y1)) + ((box.x2 - box.x2) + (box.y2 - box.y2)) ==
         ScalarOf<V>(0);
}

template <class V>
FA_INLINE Box<V> clip(const Box<V>& box, ScalarOf<V> right, ScalarOf<V> bottom) {
  return {clamp(box.x1, 0, right), clamp(box.y1, 0, bottom), clamp(box.x2, 0, right),
          clamp(box.y2, 0, bottom)};
}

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

}  // namespace fastanchors
