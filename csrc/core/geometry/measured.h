// Upright boxes and tubes under IoU, IoS, IoF or DIoU. `Upright` is the quicker type for IoU alone.
#pragma once

#include "core/geometry/measure.h"
#include "core/geometry/upright.h"

namespace fastanchors {

// The squared distance of the centres over the squared diagonal of the box around both, in [0, 1].
template <class V>
FA_INLINE V distance_penalty(const Box<V>& a, const Box<V>& b, ScalarOf<V> plus) {
  using Real = ScalarOf<V>;
  const V x = midpoint(a.x1, a.x2) - midpoint(b.x1, b.x2);
  const V y = midpoint(a.y1, a.y2) - midpoint(b.y1, b.y2);
  const Box<V> both = hull_of(a, b);
  const V width = side(both.x1, both.x2, plus), height = side(both.y1, both.y2, plus);
  const V distance = x * x + y * y, diagonal = width * width + height * height;
  const auto defined = (distance < infinity<Real>()) & (diagonal > Real(0));
  return defined ? min_of(distance / diagonal, splat<V>(1)) : V{};
}

template <class Real>
struct Measured : Upright<Real> {
  Measure measure;

  // The mean over the frames.
  template <class V, class A, class B>
  FA_INLINE V overlap(A a, B b) const {
    V sum = of_frame<V>(a(0), b(0));
    if (this->frames == 1) return sum;
    for (int frame = 1; frame < this->frames; ++frame) sum = sum + of_frame<V>(a(frame), b(frame));
    return sum / Real(this->frames);
  }

  template <class V>
  FA_INLINE V of_frame(const Box<V>& a, const Box<V>& b) const {
    const Real plus = this->plus;
    if (measure == Measure::IoU) return iou(a, b, plus);
    if (measure == Measure::DIoU) return iou(a, b, plus) - distance_penalty(a, b, plus);
    const V shared = shared_area(a, b, plus), first = area(a, plus), second = area(b, plus);
    const auto defined = (shared > Real(0)) & (first + second < infinity<Real>());
    return defined ? over_area(measure, shared, first, second) : V{};
  }

  // DIoU is at most IoU, and so has its bounds. Under IoS and IoF the least touch may be enough.
  class Pruning : public Upright<Real>::Pruning {
    using OfIoU = typename Upright<Real>::Pruning;

   public:
    FA_INLINE Pruning(const Measured& geometry, Real threshold, int32_t ignored = 0)
        : OfIoU(geometry.measure == Measure::IoU || geometry.measure == Measure::DIoU
                    ? OfIoU(geometry, threshold, ignored)
                    : OfIoU(geometry, 0)),
          possible_(OfIoU(geometry, threshold, ignored).is_possible()) {}

    FA_INLINE bool is_possible() const { return possible_; }

   private:
    bool possible_;
  };
};

}  // namespace fastanchors
