// The dense coding ops for rotated boxes: their parameters, and the gradients of decoding.
#pragma once

#include "core/coder_backward.h"
#include "core/rotated_coding.h"

namespace fastanchors {

// An item has five values in `out`, and there is one frame.
template <class Real>
struct RotatedCoderParams : CoderParams<Real> {
  AngleCoding<Real> angle;
};

template <class Real>
struct RotatedCoderBackwardParams : CoderBackwardParams<Real> {
  AngleCoding<Real> angle;
};

// Turns the gradient of a clipped box into that of `box`, from which it was clipped.
template <class V>
FA_INLINE RotatedRow<V> clip_to_image_backward(const RotatedRow<V>& box,
                                               const ImageSize<ScalarOf<V>>& size,
                                               const AngleCoding<ScalarOf<V>>& coding,
                                               RotatedRow<V> grad) {
  using Real = ScalarOf<V>;
  const auto axis = [&](V center, V side, Real limit, V& of_center, V& of_side) FA_LAMBDA {
    if (coding.clipping == Clipping::Center) {
      of_center = if_within(center, 0, limit - 1, of_center);
      return;
    }
    const Pair<V> ends = ends_of(center, side);
    const auto own = side < clamp(ends.second, 0, limit) - clamp(ends.first, 0, limit);
    const V of_span = own ? V{} : of_side, half = Real(0.5) * of_center;
    const V of_low = if_within(ends.first, 0, limit, half - of_span);
    const V of_high = if_within(ends.second, 0, limit, half + of_span);
    const auto upright = is_nearly_upright(coding, box.angle);
    of_center = upright ? of_low + of_high : of_center;
    of_side = upright ? (of_side - of_span) + Real(0.5) * (of_high - of_low) : of_side;
  };
  axis(box.x, box.width, size.width, grad.x, grad.width);
  axis(box.y, box.height, size.height, grad.y, grad.height);
  return grad;
}

// The counterpart of shift_and_size.
template <class V>
FA_INLINE AxisGradient<V> shift_and_size_backward(const Coding<ScalarOf<V>>& coding, int axis,
                                                  const Pair<V>& deltas, const Extent<V>& anchor,
                                                  V grad_shift, V grad_size) {
  if (coding.kind != CodingKind::Distance) {
    return center_and_size_backward(coding, axis, deltas, anchor, grad_shift, grad_size);
  }
  const V half = ScalarOf<V>(0.5) * grad_shift;
  return decode_axis_backward(coding, axis, deltas, anchor, {half - grad_size, half + grad_size});
}

// The counterpart of RotatedDecoding, and of clipping to `size` if `clips`.
template <class V, class Channel, class Column, class PutChannel, class PutColumn>
FA_INLINE void decode_rotated_box_backward(const Coding<ScalarOf<V>>& coding,
                                           const AngleCoding<ScalarOf<V>>& angle, bool clips,
                                           const ImageSize<ScalarOf<V>>& size, RotatedRow<V> grad,
                                           Channel channel, Column column, PutChannel put_channel,
                                           PutColumn put_column) {
  using Real = ScalarOf<V>;
  const RotatedDecoding<V> steps(coding, angle, channel, column);
  if (clips) grad = clip_to_image_backward(steps.box, size, angle, grad);
  Pair<V> of_move{grad.x, grad.y}, of_sizes{grad.width, grad.height};
  if (angle.long_side_first) {
    const auto wide = steps.sizes.first > steps.sizes.second;
    of_sizes = {wide ? grad.width : grad.height, wide ? grad.height : grad.width};
  }

  V of_anchor_angle = grad.angle, of_turn = grad.angle;
  if (moves_turned(coding, angle)) {
    of_move = turned<V>(of_move, steps.cos, -steps.sin);
    const Real radians = Real(1.5707963267948966) / angle.quarter_turn;
    of_anchor_angle += (grad.y * steps.move.first - grad.x * steps.move.second) *
                       (is_clockwise(angle.rotation) ? radians : -radians);
    if (coding.kind == CodingKind::Distance) of_turn = of_anchor_angle;
  }
  V slope = splat<V>(angle.variance);
  if (angle.sigmoid) slope *= steps.angle_delta * (Real(1) - steps.angle_delta);
  put_channel(angle_channel(coding), of_turn * slope);
  if (coding.form == AnchorForm::Rotated) put_column(4, of_anchor_angle);

  const auto along = [&](int axis, V of_center, V of_shift, V of_size) FA_LAMBDA {
    const Pair<V>& deltas = steps.deltas[axis];
    AxisGradient<V> result =
        shift_and_size_backward(coding, axis, deltas, steps.anchor[axis], of_shift, of_size);
    result.anchor.center = of_center;
    read_delta_backward(coding, axis, channel, deltas.first, result.deltas.first, put_channel);
    read_delta_backward(coding, axis + 2, channel, deltas.second, result.deltas.second,
                        put_channel);
    anchor_extent_backward(coding.form, axis, result.anchor, put_column);
  };
  along(0, grad.x, of_move.first, of_sizes.first);
  along(1, grad.y, of_move.second, of_sizes.second);
}

}  // namespace fastanchors
