// The exact overlap of rotated boxes: IoU, IoS or IoF.
//
// On its own axes, one box is [-a, a] x [-b, b]. The shared area is the integral of clamp(y, -b, b)
// dx around the other's edges, each cut to |x| <= a. That is continuous in the boxes, so it needs
// no tolerance, and shared edges are no special case.
#pragma once

#include "core/geometry/measure.h"
#include "core/geometry/rotated.h"

namespace fastanchors {
namespace detail {

template <class V>
struct Point {
  V x, y;
};

template <class V>
FA_INLINE V within(V value, V limit) {
  return min_of(limit, max_of(-limit, value));
}

// Twice the integral along one edge.
template <class V>
FA_INLINE V edge_integral(Point<V> from, Point<V> to, V slope, V a, V b) {
  const V x0 = within(from.x, a), x1 = within(to.x, a);
  const V y0 = from.y + (x0 - from.x) * slope, y1 = to.y + (x1 - to.x) * slope;
  const V level0 = within(y0, b), level1 = within(y1, b), rise = y1 - y0;
  const V inside = (level1 - level0) / (rise == ScalarOf<V>(0) ? splat<V>(1) : rise);
  return (x1 - x0) * ((level0 + level1) + inside * ((y0 - level0) + (y1 - level1)));
}

// A steeper edge has no extent along x to speak of.
template <class V>
FA_INLINE V slope_of(V rise, V run) {
  return absolute(run) > ScalarOf<V>(1e-18) ? rise / run : V{};
}

// The length that two intervals share, from their half lengths and the distance of their middles.
template <class V>
FA_INLINE V shared_length(V first, V second, V distance) {
  const V nested = ScalarOf<V>(2) * min_of(first, second);
  return max_of(min_of(nested, (first + second) - absolute(distance)), V{});
}

template <class Mask, class V>
FA_INLINE RotatedBox<V> either(Mask first, const RotatedBox<V>& a, const RotatedBox<V>& b) {
  return {first ? a.x : b.x,
          first ? a.y : b.y,
          first ? a.width : b.width,
          first ? a.height : b.height,
          V{},
          first ? a.cos : b.cos,
          first ? a.sin : b.sin,
          V{}};
}

}  // namespace detail

// Of boxes that have an area.
template <class V>
FA_INLINE V shared_area(const RotatedBox<V>& first, const RotatedBox<V>& second) {
  using namespace detail;
  using Real = ScalarOf<V>;
  // On the smaller box's axes, the error is a share of the smaller area.
  const auto in_order = first.area <= second.area;
  const RotatedBox<V> own = either(in_order, first, second),
                      other = either(in_order, second, first);
  const V a = Real(0.5) * own.width, b = Real(0.5) * own.height;
  const V p = Real(0.5) * other.width, q = Real(0.5) * other.height;
  const Placement<V> at(own, other);
  // Parallel sides are exactly so, and a box covers all of itself.
  const V one = splat<V>(1);
  const V cos = at.sin == Real(0) ? (at.cos < Real(0) ? -one : one) : at.cos;
  const V sin = at.cos == Real(0) ? (at.sin < Real(0) ? -one : one) : at.sin;

  // What is shared lies within the boxes' shadows on either's axes. This makes the result exactly 0
  // for boxes that are apart, and at most either area.
  const V c = absolute(cos), s = absolute(sin);
  const V most =
      min_of(shared_length(a, p * c + q * s, at.along) * shared_length(b, p * s + q * c, at.across),
             shared_length(p, a * c + b * s, at.other_along) *
                 shared_length(q, a * s + b * c, at.other_across));

  const Point<V> left{at.along - p * cos, at.across - p * sin};
  const Point<V> right{at.along + p * cos, at.across + p * sin}, down{-(q * sin), q * cos};
  const Point<V> k0{left.x - down.x, left.y - down.y}, k1{right.x - down.x, right.y - down.y};
  const Point<V> k2{right.x + down.x, right.y + down.y}, k3{left.x + down.x, left.y + down.y};
  const V flat = slope_of(sin, cos), steep = slope_of(-cos, sin);
  const V sum = (edge_integral(k0, k1, flat, a, b) + edge_integral(k2, k3, flat, a, b)) +
                (edge_integral(k1, k2, steep, a, b) + edge_integral(k3, k0, steep, a, b));
  return min_of(max_of(Real(-0.5) * sum, V{}), most);
}

template <class Real>
struct Polygon : RotatedOverlap<Real, Polygon<Real>> {
  Measure measure;

  template <class V, class A, class B>
  FA_INLINE V overlap(A a, B b) const {
    const RotatedBox<V> first = RotatedBox<V>::of(a), second = RotatedBox<V>::of(b);
    const V shared = min_of(shared_area(first, second), min_of(first.area, second.area));
    return shared > Real(0) ? over_area(measure, shared, first.area, second.area) : V{};
  }

  class Pruning {
   public:
    FA_INLINE Pruning(const Polygon& geometry, Real threshold)
        : share_(geometry.measure == Measure::IoU && threshold > Real(1e-3) ? threshold : 0) {}

    // An IoU above t needs more than t of either box. A strip at one end of a box's upright hull,
    // up to half of it, holds at most its own share of the box. So each end gives up t / 2 of a
    // side, unless the box is so thin that rounding could matter.
    template <class V, class Row>
    FA_INLINE Box<V> hull(Row row) const {
      const RotatedBox<V> box = RotatedBox<V>::of(row);
      const auto stout = (box.width < Real(100) * box.height) &
                         (box.height < Real(100) * box.width) & (box.area > Real(1e-30));
      const Real given_up = clamp(share_ - Real(0.01), 0, Real(0.49));
      const V half = stout ? splat<V>(Real(0.5) * (1 - given_up)) : splat<V>(Real(0.5));
      const V c = half * absolute(box.cos), s = half * absolute(box.sin);
      return around(box, box.width * c + box.height * s, box.width * s + box.height * c);
    }

    FA_INLINE Real least_area() const { return Real(0.99) * share_; }
    // More than t of a box's length lies along the other's diagonal.
    FA_INLINE Real least_size() const { return Real(0.125) * share_; }

    template <class Row>
    FA_INLINE Footprint<Real> footprint(Row row) const {
      return Polygon::footprint_by(*this, row);
    }

   private:
    Real share_;
  };
};

}  // namespace fastanchors
