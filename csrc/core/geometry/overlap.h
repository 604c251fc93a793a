// The overlap types, and the choice among them that `overlap=` and `rotation=` make.
//
// A kernel holds a row as `quads()` quads, which are four numbers in a Box: a frame's corners each,
// or the two halves of a RotatedBox. `AnyOverlap::read_quad` makes them from a user's row, and
// `rotated_box` from a decoder's numbers. A type takes a row as a function from a quad's number to
// the quad. Upright, Measured, Polygon, Gaussian and AnyOverlap all have:
//
//   quads()
//   overlap<V>(a, b)       at most 1, and at most 0 for a bad row. IoF divides by a's area, and NMS
//                          gives the better row as `a`. It need not be symmetric in its last bits.
//   is_solid(row)          false if the row overlaps nothing
//   hull<V>(row)           of a finite row: an upright box, or nowhere()
//   may_overlap(h, k)      false only if rows with those hulls have an overlap of at most 0
//   Pruning(type, t).footprint(row)    see Footprint: what is left when only overlaps above t
//   matter
//
// A CPU kernel calls `visit`, and so has an instance for each type. A CUDA kernel uses AnyOverlap
// itself, which branches, and so has one instance.
#pragma once

#include "core/geometry/gaussian.h"
#include "core/geometry/measured.h"
#include "core/geometry/polygon.h"

namespace fastanchors {

template <class Real>
struct AnyOverlap {
  int32_t frames;  // 1 if rotated
  Real plus;       // 0 if rotated
  Measure measure = Measure::IoU;
  Rotation rotation = Rotation::None;

  FA_INLINE bool is_rotated() const { return rotation != Rotation::None; }
  // Whether `upright()` is all of it.
  FA_INLINE bool is_plain() const { return !is_rotated() && measure == Measure::IoU; }
  FA_INLINE int32_t quads() const { return is_rotated() ? kRotatedQuads : frames; }
  // Of a user's row.
  FA_INLINE int32_t columns() const { return is_rotated() ? kRotatedColumns : 4 * frames; }

  FA_INLINE Upright<Real> upright() const { return {frames, plus}; }
  FA_INLINE Measured<Real> measured() const { return {upright(), measure}; }
  FA_INLINE Polygon<Real> polygon() const { return {{}, measure}; }

  // Calls body(type) with a Measured, a Polygon or a Gaussian.
  template <class Body>
  FA_INLINE auto visit(Body body) const {
    if (!is_rotated()) return body(measured());
    return measure == Measure::ProbIoU ? body(Gaussian<Real>{}) : body(polygon());
  }

  // Sets `quad`, and tells whether the numbers that it is made from are finite.
  FA_INLINE bool read_quad(const RowView& boxes, int64_t image, int64_t row, int index,
                           Box<Real>& quad) const {
    if (!is_rotated() || index == 0) {
      return is_finite(quad = read_box<Real>(boxes, image, row, index));
    }
    const RotatedBox<Real> box = read_rotated<Real>(boxes, image, row, rotation);
    quad = box.quad(1);
    return is_finite(box);
  }

  template <class V, class A, class B>
  FA_INLINE V overlap(A a, B b) const {
    if (!is_rotated()) return measured().template overlap<V>(a, b);
    return measure == Measure::ProbIoU ? Gaussian<Real>{}.template overlap<V>(a, b)
                                       : polygon().template overlap<V>(a, b);
  }

  template <class Row>
  FA_INLINE bool is_solid(Row row) const {
    return is_rotated() ? polygon().is_solid(row) : upright().is_solid(row);
  }

  template <class V, class Row>
  FA_INLINE Box<V> hull(Row row) const {
    if (!is_rotated()) return upright().template hull<V>(row);
    return measure == Measure::ProbIoU ? Gaussian<Real>{}.template hull<V>(row)
                                       : polygon().template hull<V>(row);
  }

  template <class V>
  FA_INLINE auto may_overlap(const Box<V>& a, const Box<V>& b) const {
    return upright().may_overlap(a, b);
  }

  class Pruning {
   public:
    FA_INLINE Pruning(const AnyOverlap& geometry, Real threshold)
        : rotated_(geometry.is_rotated()),
          probabilistic_(geometry.measure == Measure::ProbIoU),
          measured_(geometry.measured(), threshold),
          polygon_(geometry.polygon(), threshold),
          gaussian_({}, threshold) {}

    template <class Row>
    FA_INLINE Footprint<Real> footprint(Row row) const {
      if (!rotated_) return measured_.footprint(row);
      return probabilistic_ ? gaussian_.footprint(row) : polygon_.footprint(row);
    }

   private:
    bool rotated_, probabilistic_;
    typename Measured<Real>::Pruning measured_;
    typename Polygon<Real>::Pruning polygon_;
    typename Gaussian<Real>::Pruning gaussian_;
  };
};

}  // namespace fastanchors
