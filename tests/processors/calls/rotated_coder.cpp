#include "core/rotated_coder.h"

#include "../calls.h"

namespace fastanchors::calls {

// With `last_kind` YoloV5, the values are deltas, and else boxes.
template <class Real>
CoderParams<Real> rotated_coder(Calls<Real>& c, CodingKind last_kind) {
  CoderParams<Real> p{c.images, c.size(1000), c.draw.pick({1, 1, 5}), 1};
  p.coding = c.coding(last_kind);
  if (!p.coding.is_yolo() && c.draw.below(2)) p.coding.form = AnchorForm::Rotated;
  const bool deltas = last_kind == CodingKind::YoloV5;
  const int64_t width = p.sets * (angle_channel(p.coding) + 1);
  p.values = c.draw.uniform(c.images, p.rows, width, deltas ? -2 : 1, deltas ? 2 : 300);
  p.anchors = c.draw.uniform(c.images, p.rows, form_columns(p.coding.form), 1, 300);
  if (deltas && c.draw.below(2)) p.clip = c.image_sizes();
  return p;
}

template <class Real>
void decode_rotated_boxes(Calls<Real>& c) {
  CoderParams<Real> p = rotated_coder(c, CodingKind::YoloV5);
  p.out = c.reals(p.num_items() * kRotatedColumns);
  c.kernels.decode_rotated_boxes({p, c.angle()}, c.draw);
}

template <class Real>
void decode_rotated_boxes_backward(Calls<Real>& c) {
  const CoderParams<Real> p = rotated_coder(c, CodingKind::YoloV5);
  c.kernels.decode_rotated_boxes_backward(
      {{p, c.draw.uniform(c.images, p.rows, p.sets * kRotatedColumns, -1, 1),
        c.reals(p.num_items() * (angle_channel(p.coding) + 1)),
        c.reals(p.num_items() * form_columns(p.coding.form))},
       c.angle()},
      c.draw);
}

template <class Real>
void encode_rotated_boxes(Calls<Real>& c) {
  CoderParams<Real> p = rotated_coder(c, CodingKind::Distance);
  p.out = c.reals(p.num_items() * kRotatedColumns);
  AngleCoding<Real> angle = c.angle();
  angle.sigmoid = false;  // few of these angles are within its reach
  c.kernels.encode_rotated_boxes({p, angle}, c.draw);
}

FA_INSTANTIATE(decode_rotated_boxes);
FA_INSTANTIATE(decode_rotated_boxes_backward);
FA_INSTANTIATE(encode_rotated_boxes);

}  // namespace fastanchors::calls
