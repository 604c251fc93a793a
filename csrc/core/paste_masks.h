#pragma once

#include "core/masks.h"

namespace fastanchors {

enum class PasteRule : int32_t { Torchvision, Detectron2, Mmdetection };

template <class Real>
struct PasteMasksParams {
  Canvas<Real> canvas;
  PasteRule rule;
  int32_t height, width;  // of a small mask, at least 1
  RowView masks;          // [mask, y, x]
  RowView boxes;
  Real growth;  // torchvision's: (width + 2) / width, on both axes
};

// Where a small mask of `size` pixels lies along one axis of the image.
template <class Real>
struct PastedAxis : PixelSpan {
  PasteRule rule;
  int32_t cells;
  Real start, length;

  FA_INLINE PastedAxis(const PasteMasksParams<Real>& params, Real low, Real high, int32_t size,
                       int32_t image_size)
      : PixelSpan{0, 0}, rule(params.rule), cells(size), start(low), length(high - low) {
    Real first = std::floor(low) - 1, last = std::ceil(high) + 1;
    if (rule == PasteRule::Torchvision) {
      const Real half = length * Real(0.5) * params.growth, center = (high + low) * Real(0.5);
      first = start = std::trunc(center - half);
      last = std::trunc(center + half) + 1;
      length = last - first;
    }
    if (length - length == 0) PixelSpan::operator=(within(first, last, image_size));
  }

  FA_INLINE Taps<Real, 2> taps(int32_t pixel) const {
    if (rule == PasteRule::Torchvision) {
      return resizing_taps(Real(pixel) - start, Real(cells + 2) / length, cells + 2);
    }
    const Real offset = (Real(pixel) + Real(0.5)) - start;
    const bool middle = rule == PasteRule::Mmdetection && offset != 0;
    const Real share = length != 0 ? offset / length : middle ? Real(0.5) : Real(-1);
    return taps_around(share * Real(cells) + Real(0.5), cells + 2);
  }
};

// Its source is the small mask inside a border of zeros, one pixel wide.
template <class Real>
struct PastedMask {
  using Params = PasteMasksParams<Real>;
  static constexpr int kTaps = 2;

  const Params& params;
  int64_t number;
  PastedAxis<Real> rows, columns;

  FA_INLINE PastedMask(const Params& params, int64_t number)
      : PastedMask(params, number, read_box<Real>(params.boxes, 0, number, 0)) {}

  FA_INLINE PastedMask(const Params& params, int64_t number, const Box<Real>& box)
      : params(params),
        number(number),
        rows(params, box.y1, box.y2, params.height, params.canvas.height),
        columns(params, box.x1, box.x2, params.width, params.canvas.width) {}

  FA_INLINE Taps<Real, 2> row_taps(int32_t y) const { return rows.taps(y); }
  FA_INLINE Taps<Real, 2> column_taps(int32_t x) const { return columns.taps(x); }

  FA_INLINE Real source(int32_t y, int32_t x) const {
    if (y == 0 || y > params.height || x == 0 || x > params.width) return 0;
    return params.masks.template real<Real>(params.masks.offset(number, y - 1, x - 1));
  }

  template <class V>
  static FA_INLINE V probability(V value) {
    return value;
  }
};

}  // namespace fastanchors
