#include "core/roi_align.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
Pooling<Real> pooling(Calls<Real>& c) {
  Pooling<Real> p{c.images, c.draw.pick({2, 20, 32}), c.images, 1 + c.draw.below(20), c.frames};
  p.bins_y = 1 + c.draw.below(7);
  p.bins_x = 1 + c.draw.below(7);
  p.sampling_ratio = c.draw.below(3);
  p.aligned = c.draw.below(2);
  p.boxes = c.draw.boxes(c.images, p.rows, c.frames);
  p.min_level = 4, p.canonical_level = 5, p.canonical_scale = 32, p.num_levels = 2;
  p.levels[0] = {15, 17, Real(1) / 16};
  p.levels[1] = {8, 9, Real(1) / 32};
  return p;
}

template <class Real>
FeatureView features(Calls<Real>& c, int64_t count, int64_t channels, int64_t height,
                     int64_t width) {
  const RowView cells = c.draw.uniform(count, c.frames * height * width, channels, -1, 1);
  const int64_t x = cells.row_stride;
  return {cells, cells.image_stride, cells.column_stride, height * width * x, width * x, x};
}

template <class Real>
void roi_align(Calls<Real>& c) {
  RoiAlignParams<Real> p{pooling(c)};
  const Pooling<Real>& on = p.pooling;
  for (int i = 0; i < on.num_levels; ++i) {
    p.maps[i] = features(c, c.images, on.channels, on.levels[i].height, on.levels[i].width);
  }
  p.out = {c.reals(on.num_boxes() * on.channels * c.frames * on.bins()),
           sizeof(Real) == 4 ? DType::Float32 : DType::Float64};
  c.kernels.roi_align(p, c.draw);
}

template <class Real>
void roi_align_backward(Calls<Real>& c) {
  RoiAlignBackwardParams<Real> p{pooling(c)};
  const Pooling<Real>& on = p.pooling;
  p.grad = features(c, on.num_boxes(), on.channels, on.bins_y, on.bins_x);
  p.channels_last = c.draw.below(2);
  for (int i = 0; i < on.num_levels; ++i) {
    const int64_t pixels = on.levels[i].height * on.levels[i].width;
    p.starts[i + 1] = p.starts[i] + c.images * on.channels * c.frames * pixels;
  }
  p.out = c.reals(p.starts[on.num_levels]);
  c.kernels.roi_align_backward(p, c.draw);
}

FA_INSTANTIATE(roi_align);
FA_INSTANTIATE(roi_align_backward);

}  // namespace fastanchors::calls
