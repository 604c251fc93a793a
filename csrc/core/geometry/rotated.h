// Rotated boxes. Users give five numbers, and kernels hold two quads (see overlap.h).
#pragma once

#include <limits>

#include "core/geometry/box.h"
#include "core/geometry/rotation.h"

namespace fastanchors {

constexpr int kRotatedColumns = 5, kRotatedQuads = 2;

template <class V>
struct RotatedBox {
  V x, y, width, height;
  V angle;     // as it was given
  V cos, sin;  // the direction of the width
  V area;      // 0 if the box overlaps nothing: it is empty, not finite, or too large to square

  FA_INLINE Box<V> quad(int index) const {
    return index == 0 ? Box<V>{x, y, width, height} : Box<V>{angle, cos, sin, area};
  }

  // From a function that gives the quads.
  template <class Row>
  static FA_INLINE RotatedBox of(Row row) {
    const Box<V> first = row(0), second = row(1);
    return {first.x1, first.y1, first.x2, first.y2, second.x1, second.y1, second.x2, second.y2};
  }
};

template <class V>
FA_INLINE auto is_finite(const RotatedBox<V>& box) {
  return is_finite(box.quad(0)) & (box.angle - box.angle == ScalarOf<V>(0));
}

template <class V>
FA_INLINE RotatedBox<V> rotated_box(V x, V y, V width, V height, V angle, Rotation rotation) {
  using Real = ScalarOf<V>;
  const Direction<V> direction = direction_of(angle, rotation);
  RotatedBox<V> box{x, y, width, height, angle, direction.cos, direction.sin, V{}};
  const auto solid = is_finite(box) & (min_of(width, height) > Real(0)) &
                     ((width + height) * (width + height) < infinity<Real>());
  box.area = solid ? width * height : V{};
  return box;
}

template <class Real>
FA_INLINE RotatedBox<Real> read_rotated(const RowView& boxes, int64_t image, int64_t row,
                                        Rotation rotation) {
  const Box<Real> first = read_box<Real>(boxes, image, row, 0);
  const Real angle = boxes.real<Real>(boxes.offset(image, row, 4));
  return rotated_box(first.x1, first.y1, first.x2, first.y2, angle, rotation);
}

// The finite box that reaches so far from a rotated box's centre, or nowhere() if that overlaps
// nothing. It is widened by far more than rounding, of the reach and of the centre.
template <class V>
FA_INLINE Box<V> around(const RotatedBox<V>& box, V across, V down) {
  using Real = ScalarOf<V>;
  constexpr Real ulps = 4 * std::numeric_limits<Real>::epsilon();
  const V most = splat<V>(std::numeric_limits<Real>::max());
  const V margin = Real(1e-5) * (box.width + box.height) +
                   ulps * max_of(absolute(box.x), absolute(box.y)) + Real(1e-36);
  const V x = across + margin, y = down + margin;
  return only_if(box.area > Real(0), Box<V>{max_of(box.x - x, -most), max_of(box.y - y, -most),
                                            min_of(box.x + x, most), min_of(box.y + y, most)});
}

// How a second box lies to a first.
template <class V>
struct Placement {
  V along, across;              // the second's centre, on the first's axes
  V other_along, other_across;  // the same step, on the second's axes
  V cos, sin;                   // the second's turn from the first

  FA_INLINE Placement(const RotatedBox<V>& a, const RotatedBox<V>& b) {
    const V x = b.x - a.x, y = b.y - a.y;
    along = x * a.cos + y * a.sin;
    across = y * a.cos - x * a.sin;
    other_along = x * b.cos + y * b.sin;
    other_across = y * b.cos - x * b.sin;
    cos = b.cos * a.cos + b.sin * a.sin;
    sin = b.sin * a.cos - b.cos * a.sin;
  }
};

// What the overlap types of rotated boxes share. `Type::Pruning` has `hull(row)`, `least_area()`
// and `least_size()`. The last two are shares: two rows whose overlap is above the threshold have
// areas, and hulls' longer sides, of which the smaller is at least that much of the larger.
template <class Real, class Type>
struct RotatedOverlap {
  static constexpr FA_INLINE int32_t quads() { return kRotatedQuads; }

  template <class Row>
  FA_INLINE bool is_solid(Row row) const {
    return RotatedBox<Real>::of(row).area > 0;
  }

  template <class V, class Row>
  FA_INLINE Box<V> hull(Row row) const {
    return typename Type::Pruning(static_cast<const Type&>(*this), 0).template hull<V>(row);
  }

  template <class V>
  FA_INLINE auto may_overlap(const Box<V>& a, const Box<V>& b) const {
    return meet(a, b);
  }

 protected:
  template <class Pruning, class Row>
  static FA_INLINE Footprint<Real> footprint_by(const Pruning& pruning, Row row) {
    const Real area = RotatedBox<Real>::of(row).area;
    if (!(area > 0)) return {nowhere<Real>(), infinity<Real>(), -infinity<Real>()};
    const Real least = area > Real(1e-30) ? pruning.least_area() * area : 0;
    return {pruning.template hull<Real>(row), least, area};
  }
};

}  // namespace fastanchors
