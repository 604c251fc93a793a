// Boxes. `plus` is 1 under the legacy rule that a side is x2 - x1 + 1, else 0.
#pragma once

#include "core/view.h"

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

// It does not overflow.
template <class V>
FA_INLINE V midpoint(V low, V high) {
  return ScalarOf<V>(0.5) * low + ScalarOf<V>(0.5) * high;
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

// It touches nothing and adds nothing to a hull.
template <class V>
FA_INLINE Box<V> nowhere() {
  const V far = splat<V>(infinity<ScalarOf<V>>());
  return {far, far, -far, -far};
}

// `box` where `keep` holds, and else nowhere.
template <class Mask, class V>
FA_INLINE Box<V> only_if(Mask keep, const Box<V>& box) {
  const Box<V> none = nowhere<V>();
  return {keep ? box.x1 : none.x1, keep ? box.y1 : none.y1, keep ? box.x2 : none.x2,
          keep ? box.y2 : none.y2};
}

template <class V>
FA_INLINE Box<V> hull_of(const Box<V>& a, const Box<V>& b) {
  return {min_of(a.x1, b.x1), min_of(a.y1, b.y1), max_of(a.x2, b.x2), max_of(a.y2, b.y2)};
}

// Whether two boxes have a point in common, edges included.
template <class V>
FA_INLINE auto meet(const Box<V>& a, const Box<V>& b) {
  return (b.x1 <= a.x2) & (a.x1 <= b.x2) & (b.y1 <= a.y2) & (a.y1 <= b.y2);
}

// What an overlap type knows of one row at one threshold. Two rows can have an overlap above it
// only if their boxes meet, and so do their ranges of area. A row that overlaps nothing is nowhere.
template <class Real>
struct Footprint {
  Box<Real> box;
  Real least_area, most_area;
};

template <class Real>
FA_INLINE Box<Real> read_box(const RowView& boxes, int64_t image, int64_t row, int frame) {
  const int64_t at = boxes.offset(image, row, 4 * frame), step = boxes.column_stride;
  return {boxes.real<Real>(at), boxes.real<Real>(at + step), boxes.real<Real>(at + 2 * step),
          boxes.real<Real>(at + 3 * step)};
}

}  // namespace fastanchors
