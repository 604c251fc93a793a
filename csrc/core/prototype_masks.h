#pragma once

#include "core/masks.h"
#include "core/math.h"

namespace fastanchors {

// How one axis of the prototypes becomes the image's: its `size` pixels are enlarged by a whole
// factor, and of those, `length` from `first` on are resized to the image.
struct PrototypeAxis {
  int32_t size, first, length;
};

template <class Real>
struct PrototypeMasksParams {
  Canvas<Real> canvas;
  int64_t channels;
  int32_t factor;
  PrototypeAxis y, x;    // no size or length is 0
  RowView prototypes;    // [channel, y, x]
  RowView coefficients;  // [0, mask, channel]
  RowView boxes;
};

// Its source is the logits at the prototypes' size. Two resizings in a row take four taps.
template <class Real, bool Enlarged>
struct PrototypeMask {
  using Params = PrototypeMasksParams<Real>;
  static constexpr int kTaps = Enlarged ? 4 : 2;

  const Params& params;
  int64_t number;
  PixelSpan rows, columns;
  Real row_step, column_step;

  FA_INLINE PrototypeMask(const Params& params, int64_t number)
      : params(params),
        number(number),
        row_step(Real(params.y.length) / Real(params.canvas.height)),
        column_step(Real(params.x.length) / Real(params.canvas.width)) {
    const Box<Real> box = read_box<Real>(params.boxes, 0, number, 0);
    rows = PixelSpan::within(std::ceil(box.y1), std::ceil(box.y2), params.canvas.height);
    columns = PixelSpan::within(std::ceil(box.x1), std::ceil(box.x2), params.canvas.width);
  }

  FA_INLINE Taps<Real, kTaps> row_taps(int32_t y) const { return taps(params.y, row_step, y); }
  FA_INLINE Taps<Real, kTaps> column_taps(int32_t x) const {
    return taps(params.x, column_step, x);
  }

  FA_INLINE Real coefficient(int64_t channel) const {
    return params.coefficients.template real<Real>(params.coefficients.offset(0, number, channel));
  }

  FA_INLINE Real source(int32_t y, int32_t x) const {
    const RowView& prototypes = params.prototypes;
    Real logit = 0;
    for (int64_t channel = 0; channel < params.channels; ++channel) {
      logit += coefficient(channel) * prototypes.real<Real>(prototypes.offset(channel, y, x));
    }
    return logit;
  }

  template <class V>
  static FA_INLINE V probability(V logit) {
    return sigmoid(logit);
  }

 private:
  FA_INLINE Taps<Real, kTaps> taps(const PrototypeAxis& axis, Real step, int32_t pixel) const {
    const Taps<Real, 2> outer = resizing_taps(Real(pixel), step, axis.length);
    Taps<Real, kTaps> result;
    for (int i = 0; i < 2; ++i) {
      const int32_t index = axis.first + outer.index[i];
      if constexpr (Enlarged) {
        const Taps<Real, 2> inner = resizing_taps(Real(index), 1 / Real(params.factor), axis.size);
        for (int j = 0; j < 2; ++j) {
          result.index[2 * i + j] = inner.index[j];
          result.weight[2 * i + j] = outer.weight[i] * inner.weight[j];
        }
      } else {
        result.index[i] = index;
        result.weight[i] = outer.weight[i];
      }
    }
    return result;
  }
};

}  // namespace fastanchors
