// What an index knows of many hulls at once, so that an overlap type can rule them all out.
#pragma once

#include "core/geometry/box.h"

namespace fastanchors {

template <class V>
struct HullBounds {
  Box<V> outer;
  V widest, tallest, least_area;
};

template <class V>
FA_INLINE HullBounds<V> bounds_of(const Box<V>& hull, ScalarOf<V> plus) {
  return {hull, side(hull.x1, hull.x2, plus), side(hull.y1, hull.y2, plus), area(hull, plus)};
}

}  // namespace fastanchors
