// ProbIoU: each rotated box is the Gaussian of its mean and covariance, and the overlap is one less
// their Hellinger distance. That is sqrt(1 - C), for the Bhattacharyya coefficient C.
//
// C is written here in sums of squares without a unit, so nothing cancels, and no divisor needs the
// small number that would make the result depend on the scale.
#pragma once

#include "core/geometry/rotated.h"

namespace fastanchors {

template <class Real>
struct Gaussian : RotatedOverlap<Real, Gaussian<Real>> {
  template <class V, class A, class B>
  FA_INLINE V overlap(A a, B b) const {
    const RotatedBox<V> p = widened<V>(a), q = widened<V>(b);
    const Placement<V> at(p, q);
    const V p_area = p.width * p.height, q_area = q.width * q.height;
    const V unit = Real(1) / (square_root(p_area) * square_root(q_area));
    const auto squared = [&](V value) { return (value * unit) * (value * unit); };
    // With S the sum of the covariances, these are det S and the centres' step under adj S.
    const V spread = Real(4) + (squared(p_area - q_area) +
                                (squared(at.cos * (p.width * q.height - p.height * q.width)) +
                                 squared(at.sin * (p.width * q.width - p.height * q.height))));
    const V step = (squared(p.height * at.along) + squared(p.width * at.across)) +
                   (squared(q.height * at.other_along) + squared(q.width * at.other_across));
    const V inverse = Real(1) / spread;
    // Beyond the limit the overlap is 0 anyway, and denormal numbers would be slow.
    const V coefficient =
        exponential(Real(-3) * step * inverse, Real(-30)) * (Real(2) * square_root(inverse));
    const V small = splat<V>(Real(1e-7));
    const V result = Real(1) - square_root(max_of(small, Real(1) - coefficient) + small);
    return ((min_of(p.area, q.area) > Real(0)) & (result > Real(0))) ? result : V{};
  }

  // Along any axis, the Gaussians' shadows have a coefficient of at least C. For deviations p and q
  // and a distance d, that is exp(-d^2 / (4 (p^2 + q^2))) * sqrt(2 p q / (p^2 + q^2)).
  class Pruning {
   public:
    FA_INLINE Pruning(const Gaussian&, Real threshold)
        : least_(max_of(Real(0.99) * threshold * (2 - threshold) - Real(1e-6), Real(1e-8))) {
      // The most that d / (p + q) can be.
      const Real limit = -logarithm(least_);
      const Real deviations = limit <= 1
                                  ? square_root(2 * limit)
                                  : min_of(Real(0.7072) * (limit + 1), 2 * square_root(limit));
      reach_ = Real(1.02 * 0.28868) * deviations;
    }

    template <class V, class Row>
    FA_INLINE Box<V> hull(Row row) const {
      const RotatedBox<V> box = widened<V>(row);
      // Without a unit, so that the squares of small sides do not vanish.
      const V size = box.width + box.height, width = box.width / size, height = box.height / size;
      const auto reach = [&](V p, V q) { return reach_ * size * square_root(p * p + q * q); };
      return around(box, reach(width * box.cos, height * box.sin),
                    reach(width * box.sin, height * box.cos));
    }

    // Widening makes the areas of the thinnest boxes larger than they are given.
    FA_INLINE Real least_area() const { return 0; }
    FA_INLINE Real least_size() const { return Real(0.25) * least_ * least_; }

    template <class Row>
    FA_INLINE Footprint<Real> footprint(Row row) const {
      return Gaussian::footprint_by(*this, row);
    }

   private:
    Real least_;  // coefficient
    Real reach_;  // in sides, each of which is sqrt(12) deviations
  };

 private:
  // A thinner Gaussian's overlaps would be decided by the rounding of its angle.
  template <class V, class Row>
  static FA_INLINE RotatedBox<V> widened(Row row) {
    RotatedBox<V> box = RotatedBox<V>::of(row);
    const V least = Real(1e-4) * max_of(box.width, box.height);
    box.width = max_of(box.width, least);
    box.height = max_of(box.height, least);
    return box;
  }
};

}  // namespace fastanchors
