#include "core/prototype_masks.h"

#include "cpu/common/pages.h"
#include "cpu/common/read.h"
#include "cpu/kernels.h"
#include "cpu/paint/painter.h"

namespace fastanchors::FA_ISA {
namespace {

// The prototypes in the working precision, with dense rows.
template <class Real>
struct Planes {
  const Real* data;
  int64_t channels, width, channel_stride, row_stride;
};

template <class Real>
Planes<Real> read_planes(const PrototypeMasksParams<Real>& params, Scratch<Real>& spare) {
  const RowView& view = params.prototypes;
  const int64_t channels = params.channels, width = params.x.size;
  if (holds<Real>(view) && view.column_stride == 1) {
    return {view.as<Real>(), channels, width, view.image_stride, view.row_stride};
  }
  Real* copy = spare.reserve(params.y.size * channels * width);
  for (int64_t y = 0; y < params.y.size; ++y) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      copy_run(view, view.offset(channel, y), view.column_stride, width,
               copy + (y * channels + channel) * width);
    }
  }
  return {copy, channels, width, width, channels * width};
}

// Several vectors of logits at once, since each is one chain of additions.
template <int Vectors, class Real>
FA_INLINE void combine(const Planes<Real>& planes, const Real* coefficients, const Real* from,
                       Real* out) {
  Vec<Real> logits[Vectors] = {};
  for (int64_t channel = 0; channel < planes.channels; ++channel, from += planes.channel_stride) {
    for (int i = 0; i < Vectors; ++i) {
      logits[i] += coefficients[channel] * load(from + i * kLanes<Real>);
    }
  }
  for (int i = 0; i < Vectors; ++i) store(out + i * kLanes<Real>, logits[i]);
}

template <class Real, class Mask>
void logit_row(const Planes<Real>& planes, const Mask& mask, const Real* coefficients, int32_t y,
               PixelSpan span, Real* out) {
  constexpr int lanes = kLanes<Real>;
  if (planes.width < lanes || planes.channels == 0) {
    for (int32_t x = span.begin; x < span.end; ++x) *out++ = mask.source(y, x);
    return;
  }
  const Real* row = planes.data + y * planes.row_stride;
  int64_t x = span.begin;
  for (; x + 3 * lanes < span.end && x + 4 * lanes <= planes.width; x += 4 * lanes) {
    combine<4>(planes, coefficients, row + x, out + (x - span.begin));
  }
  for (; x < span.end; x += lanes) {
    // The last vector must not read beyond the row.
    const int64_t first = std::min(x, planes.width - lanes);
    Real logits[lanes];
    combine<1>(planes, coefficients, row + first, logits);
    std::copy(logits + (x - first), logits + lanes, out + (x - span.begin));
  }
}

template <class Mask, class Real>
void paint(const PrototypeMasksParams<Real>& params, const Planes<Real>& planes, Runtime& runtime) {
  paint_masks<Mask>(params, runtime, [&](const Mask& mask) {
    Scratch<Real> coefficients(planes.channels);
    for (int64_t i = 0; i < planes.channels; ++i) coefficients[i] = mask.coefficient(i);
    return [&, coefficients = std::move(coefficients)](int32_t y, PixelSpan span, Real* out) {
      logit_row(planes, mask, coefficients.data(), y, span, out);
    };
  });
}

}  // namespace

template <class Real>
void prototype_masks(const PrototypeMasksParams<Real>& params, Runtime& runtime) {
  const Canvas<Real>& canvas = params.canvas;
  if (canvas.count == 0) return;
  // This pays where calls follow each other quickly. paste_masks goes without: over the seconds
  // that an R-CNN takes, a virtual machine may return free huge pages to its host, and fetching
  // them again costs more than small pages do.
  if (canvas.thresholded) prefer_huge_pages(canvas.flags, canvas.count * canvas.pixels());
  Scratch<Real> spare;
  const Planes<Real> planes = read_planes(params, spare);
  if (params.factor > 1) {
    paint<PrototypeMask<Real, true>>(params, planes, runtime);
  } else {
    paint<PrototypeMask<Real, false>>(params, planes, runtime);
  }
}

FA_INSTANTIATE(prototype_masks);

}  // namespace fastanchors::FA_ISA
