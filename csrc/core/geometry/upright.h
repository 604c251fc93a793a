// The IoU of upright boxes and tubes. An overlap type (see overlap.h) owns its formula and what may
// be pruned: kernels ask it for both, and assume nothing about either.
#pragma once

#include "core/geometry/hulls.h"

namespace fastanchors {

template <class V>
FA_INLINE V shared_area(const Box<V>& a, const Box<V>& b, ScalarOf<V> plus) {
  const V width = max_of(side(max_of(a.x1, b.x1), min_of(a.x2, b.x2), plus), V{});
  const V height = max_of(side(max_of(a.y1, b.y1), min_of(a.y2, b.y2), plus), V{});
  return width * height;
}

// Symmetric, bit for bit. It is 0 for an empty or inverted box, and where an area overflows.
template <class V>
FA_INLINE V iou(const Box<V>& a, const Box<V>& b, ScalarOf<V> plus) {
  const V shared = shared_area(a, b, plus);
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

  FA_INLINE int32_t quads() const { return frames; }

  template <class V, class A, class B>
  FA_INLINE V overlap(A a, B b) const {
    return tube_iou<V>(frames, a, b, plus);
  }

  // Whether a frame has both sides above 0. Any other overlaps nothing.
  template <class V>
  FA_INLINE auto has_area(const Box<V>& box) const {
    return (side(box.x1, box.x2, plus) > Real(0)) & (side(box.y1, box.y2, plus) > Real(0));
  }

  // Whether a row is finite and has a frame with an area. Any other overlaps nothing.
  template <class Row>
  FA_INLINE bool is_solid(Row row) const {
    bool finite = true, solid = false;
    for (int frame = 0; frame < frames; ++frame) {
      const Box<Real> box = row(frame);
      finite &= is_finite(box);
      solid |= has_area(box);
    }
    return finite && solid;
  }

  // The box around all of a finite frame that can overlap another; nowhere() if nothing can.
  template <class V>
  FA_INLINE Box<V> frame_hull(const Box<V>& box) const {
    return only_if(has_area(box), box);
  }

  // The same for a whole row.
  template <class V, class Row>
  FA_INLINE Box<V> hull(Row row) const {
    Box<V> result = frame_hull<V>(row(0));
    for (int frame = 1; frame < frames; ++frame) {
      result = hull_of(result, frame_hull<V>(row(frame)));
    }
    return result;
  }

  // False only if all that lies in hull `a` has an overlap of 0 with all in hull `b`. It is false
  // for NaN. Rounding is monotonic, so a rounded bound compared with <= never hides a side above 0.
  template <class V>
  FA_INLINE auto may_overlap(const Box<V>& a, const Box<V>& b) const {
    return (b.x1 <= a.x2 + plus) & (a.x1 - plus <= b.x2) & (b.y1 <= a.y2 + plus) &
           (a.y1 - plus <= b.y2);
  }

  // What can be ruled out when only an overlap above a threshold matters. Such an overlap of two
  // rows needs one of their frames to have it. Every bound is widened by far more than rounding.
  class Pruning {
   public:
    // With `ignored` frames left out, one of the others must have a somewhat smaller overlap.
    FA_INLINE Pruning(const Upright& geometry, Real threshold, int32_t ignored = 0)
        : frames_(geometry.frames), plus_(geometry.plus) {
      const Real frames = Real(geometry.frames);
      threshold = threshold > Real(1e-30) ? threshold * (Real(1 - 1e-4) - Real(2e-7) * frames) : 0;
      if (ignored > 0) threshold = (threshold * frames - Real(ignored)) / (frames - Real(ignored));
      threshold_ = threshold;
      const bool usable = threshold > Real(1e-3);
      reach_ = usable ? (1 - threshold) / (2 * threshold) : 0;
      // The IoU of a smaller box can be far off, as its shared area may be denormal.
      least_area_ = usable ? Real(1e-30) : infinity<Real>();
    }

    // False if the ignored frames alone can make up the overlap, so that nothing is ruled out.
    FA_INLINE bool is_possible() const { return threshold_ >= 0; }

    // Whether `reach` is a small multiple of a hull's own size, however large the others are.
    FA_INLINE bool has_short_reach() const { return threshold_ > Real(0.197); }

    // False only if the frame in `hull` has too small an overlap with each frame in `others`.
    // Rounding is monotonic, so `shared` is at least what iou() computes, even where it is
    // denormal.
    template <class V>
    FA_INLINE auto may_exceed(const Box<V>& hull, const HullBounds<V>& others) const {
      const Box<V>& outer = others.outer;
      const V width = side(max_of(hull.x1, outer.x1), min_of(hull.x2, outer.x2), plus_);
      const V height = side(max_of(hull.y1, outer.y1), min_of(hull.y2, outer.y2), plus_);
      const V shared =
          max_of(min_of(width, others.widest), V{}) * max_of(min_of(height, others.tallest), V{});
      const V least_union = area(hull, plus_) + max_of(others.least_area - shared, V{});
      return (shared > Real(0)) & (shared >= threshold_ * least_union);
    }

    // How far from the centre of a frame's hull, along x and y, the centre of another's can lie,
    // if that one's sides are at most `largest`. False if the frame overlaps nothing.
    //
    // Boxes that overlap at all have centres less than their mean size apart. And their IoU is at
    // most that of their extents along one axis: if that is above t, their centres are less than
    // size * (1 - t) / (2 * t) apart, for either box's size.
    FA_INLINE bool reach(const Box<Real>& hull, const Real (&largest)[2], Real (&out)[2]) const {
      const Real sides[2] = {side(hull.x1, hull.x2, plus_), side(hull.y1, hull.y2, plus_)};
      const Real own_area = sides[0] * sides[1];
      if (!(sides[0] > 0 && own_area > 0 && own_area < infinity<Real>())) return false;
      for (int axis = 0; axis < 2; ++axis) {
        const Real size = sides[axis] + Real(1e-3) * plus_;
        out[axis] = midpoint(size, largest[axis]);
        if (own_area > least_area_) out[axis] = min_of(out[axis], size * reach_);
      }
      return true;
    }

    // An IoU above t needs more than t of either box's width, height and area. So each end of a
    // side gives up t / 2 of it.
    template <class Row>
    FA_INLINE Footprint<Real> footprint(Row row) const {
      Footprint<Real> result{nowhere<Real>(), infinity<Real>(), -infinity<Real>()};
      for (int frame = 0; frame < frames_; ++frame) {
        const Box<Real> box = row(frame);
        const Real width = side(box.x1, box.x2, plus_), height = side(box.y1, box.y2, plus_);
        const Real own_area = width * height;
        if (!(width > 0 && own_area > 0 && own_area < infinity<Real>())) continue;
        const Real share = own_area > least_area_ ? threshold_ : 0;
        const Real x = Real(0.5) * share * width - Real(1e-3) * plus_;
        const Real y = Real(0.5) * share * height - Real(1e-3) * plus_;
        const Box<Real> inner{box.x1 + x, box.y1 + y, box.x2 + (plus_ - x), box.y2 + (plus_ - y)};
        result = {hull_of(result.box, inner), min_of(result.least_area, share * own_area),
                  max_of(result.most_area, own_area)};
      }
      return result;
    }

   private:
    int32_t frames_;
    Real plus_, threshold_, reach_, least_area_;
  };
};

}  // namespace fastanchors
