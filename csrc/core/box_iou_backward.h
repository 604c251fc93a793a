// The gradient of the overlap of upright boxes in the rows of one input, the own rows. The rows of
// the other input are summed in runs, so that long sums have many workers and little rounding.
#pragma once

#include "core/geometry/measured.h"

namespace fastanchors {

constexpr int64_t kOthersInRun = 64;

template <class Real>
struct BoxIouBackwardParams {
  int64_t images, rows, other_rows, runs;
  RowView own, others;
  RowView grad;  // [image, own row, other row], with one column if aligned
  Measured<Real> geometry;
  bool own_is_first, aligned;
  Real* out;  // [images, runs, rows, frames, 4]

  // How many rows of the other input an own row meets in this run.
  FA_INLINE int64_t run_length(int64_t run) const {
    const int64_t left = other_rows - run * kOthersInRun;
    return aligned ? 1 : left < kOthersInRun ? left : kOthersInRun;
  }
};

namespace detail {

// The derivative of min(own, other) in `own`. Equal values share it, as in torch.
template <class V>
FA_INLINE V share_of_lesser(V own, V other) {
  return own < other ? splat<V>(1) : own == other ? splat<V>(0.5) : V{};
}

// A share of 0 gives 0 even if `value` has overflowed, as it may where an area is denormal.
template <class V>
FA_INLINE V part(V share, V value) {
  return share > ScalarOf<V>(0) ? share * value : V{};
}

template <class Mask, class V>
FA_INLINE void add_where(Mask defined, const Box<V>& term, Box<V>& sum) {
  sum = {sum.x1 + (defined ? term.x1 : V{}), sum.y1 + (defined ? term.y1 : V{}),
         sum.x2 + (defined ? term.x2 : V{}), sum.y2 + (defined ? term.y2 : V{})};
}

}  // namespace detail

// Adds to `sum` the gradient in `own` of one frame's overlap, whose own gradient is `grad`.
template <class V>
FA_INLINE void add_overlap_gradient(const Measured<ScalarOf<V>>& geometry, bool own_is_first,
                                    const Box<V>& own, const Box<V>& other, V grad, Box<V>& sum) {
  using Real = ScalarOf<V>;
  using detail::part, detail::share_of_lesser;
  const Real plus = geometry.plus;
  const Measure measure = geometry.measure;
  // How far each edge is one of the shared box. For the rest, it is one of the box around both.
  const Box<V> inner{share_of_lesser(other.x1, own.x1), share_of_lesser(other.y1, own.y1),
                     share_of_lesser(own.x2, other.x2), share_of_lesser(own.y2, other.y2)};

  const V width = max_of(side(max_of(own.x1, other.x1), min_of(own.x2, other.x2), plus), V{});
  const V height = max_of(side(max_of(own.y1, other.y1), min_of(own.y2, other.y2), plus), V{});
  const V shared = width * height, own_area = area(own, plus), other_area = area(other, plus);
  V divisor = (own_area + other_area) - shared, own_part = splat<V>(1), shared_part = own_part;
  if (measure == Measure::IoS) {
    divisor = min_of(own_area, other_area), own_part = share_of_lesser(own_area, other_area);
    shared_part = V{};
  } else if (measure == Measure::IoF) {
    divisor = own_is_first ? own_area : other_area, own_part = splat<V>(own_is_first);
    shared_part = V{};
  }
  const V scaled = grad / divisor, of_divisor = scaled * (shared / divisor);  // negated
  const V of_shared = scaled + part(shared_part, of_divisor), of_area = part(own_part, of_divisor);
  const V of_width = height * of_shared, of_own_width = side(own.y1, own.y2, plus) * of_area;
  const V of_height = width * of_shared, of_own_height = side(own.x1, own.x2, plus) * of_area;
  detail::add_where(
      (shared > Real(0)) & (own_area + other_area < infinity<Real>()),
      Box<V>{of_own_width - part(inner.x1, of_width), of_own_height - part(inner.y1, of_height),
             part(inner.x2, of_width) - of_own_width, part(inner.y2, of_height) - of_own_height},
      sum);
  if (measure != Measure::DIoU) return;

  const V x = midpoint(own.x1, own.x2) - midpoint(other.x1, other.x2);
  const V y = midpoint(own.y1, own.y2) - midpoint(other.y1, other.y2);
  const Box<V> both = hull_of(own, other);
  const V across = side(both.x1, both.x2, plus), down = side(both.y1, both.y2, plus);
  const V diagonal = across * across + down * down, penalty = (x * x + y * y) / diagonal;
  const V of_distance = grad / diagonal, of_diagonal = Real(2) * (of_distance * penalty);
  const V of_x = x * -of_distance, of_across = across * of_diagonal;
  const V of_y = y * -of_distance, of_down = down * of_diagonal;
  detail::add_where((penalty <= Real(1)) & (diagonal < infinity<Real>()),
                    Box<V>{of_x - part<V>(Real(1) - inner.x1, of_across),
                           of_y - part<V>(Real(1) - inner.y1, of_down),
                           of_x + part<V>(Real(1) - inner.x2, of_across),
                           of_y + part<V>(Real(1) - inner.y2, of_down)},
                    sum);
}

// The gradient in one frame of an own row, through a run. `other(i)` gives that frame of the run's
// row i, and `grad(i)` the gradient of their rows' overlap.
template <class V, class Other, class Grad>
FA_INLINE Box<V> gradient_of_run(const BoxIouBackwardParams<ScalarOf<V>>& params, int64_t run,
                                 const Box<V>& own, Other other, Grad grad) {
  const auto geometry = params.geometry;
  const bool own_is_first = params.own_is_first;
  const ScalarOf<V> share = ScalarOf<V>(1) / ScalarOf<V>(geometry.frames);
  Box<V> sum{};
  for (int64_t i = 0, count = params.run_length(run); i < count; ++i) {
    add_overlap_gradient<V>(geometry, own_is_first, own, other(i), grad(i) * share, sum);
  }
  return sum;
}

}  // namespace fastanchors
