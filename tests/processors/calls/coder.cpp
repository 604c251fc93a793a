#include "../calls.h"
#include "core/coder_backward.h"

namespace fastanchors::calls {

// `width` is 4 for boxes and 2 for points.
template <class Real>
CoderParams<Real> coder(Calls<Real>& c, CodingKind last_kind, int width) {
  CoderParams<Real> p{c.images, c.size(1000), c.draw.pick({1, 1, 5}), width == 4 ? c.frames : 1};
  p.coding = c.coding(last_kind);
  p.values = c.draw.uniform(c.images, p.rows, p.items_per_row() * width * p.coding.bins, -4, 4);
  p.anchors = c.draw.uniform(c.images, p.rows, p.frames * form_columns(p.coding.form), 1, 300);
  if (last_kind == CodingKind::YoloV5 && c.draw.below(2)) p.clip = c.image_sizes();
  return p;
}

template <class Real, class Kernel>
void forward(Calls<Real>& c, Kernel kernel, CoderParams<Real> p, int width) {
  p.out = c.reals(p.num_items() * width);
  kernel(p, c.draw);
}

template <class Real, class Kernel>
void backward(Calls<Real>& c, Kernel kernel, const CoderParams<Real>& p, int width) {
  kernel({p, c.draw.uniform(c.images, p.rows, p.items_per_row() * width, -1, 1),
          c.reals(p.num_items() * width * p.coding.bins),
          c.reals(p.num_items() * form_columns(p.coding.form))},
         c.draw);
}

template <class Real>
void decode_boxes(Calls<Real>& c) {
  forward(c, c.kernels.decode_boxes, coder(c, CodingKind::YoloV5, 4), 4);
}
template <class Real>
void decode_points(Calls<Real>& c) {
  forward(c, c.kernels.decode_points, coder(c, CodingKind::Linear, 2), 2);
}

template <class Real>
void decode_boxes_backward(Calls<Real>& c) {
  backward(c, c.kernels.decode_boxes_backward, coder(c, CodingKind::YoloV5, 4), 4);
}

template <class Real>
void decode_points_backward(Calls<Real>& c) {
  backward(c, c.kernels.decode_points_backward, coder(c, CodingKind::Linear, 2), 2);
}

template <class Real>
void encode_boxes(Calls<Real>& c) {
  CoderParams<Real> p = coder(c, CodingKind::Distance, 4);
  p.values = c.draw.boxes(c.images, p.rows, p.items_per_row());
  forward(c, c.kernels.encode_boxes, p, 4);
}

FA_INSTANTIATE(decode_boxes);
FA_INSTANTIATE(decode_points);
FA_INSTANTIATE(decode_boxes_backward);
FA_INSTANTIATE(decode_points_backward);
FA_INSTANTIATE(encode_boxes);

}  // namespace fastanchors::calls
