// The gradients of decoding. A value exactly on a limit still passes its own.
#pragma once

#include "core/coder.h"

namespace fastanchors {

template <class Real>
struct CoderBackwardParams {
  CoderParams<Real> forward;  // its `out` is unused
  RowView grad;               // of the forward result
  Real* grad_values;          // dense, shaped as the deltas
  Real* grad_anchors;         // [item, anchor column], still to be summed; null if not wanted
};

template <class V>
struct AxisGradient {
  Pair<V> deltas;
  Extent<V> anchor;
};

// `grad` where `value` is within its limits, and else 0.
template <class V>
FA_INLINE V if_within(V value, ScalarOf<V> low, ScalarOf<V> high, V grad) {
  return ((value >= low) & (value <= high)) ? grad : V{};
}

// For the kinds that move a centre and scale a size.
template <class V>
FA_INLINE AxisGradient<V> center_and_size_backward(const Coding<ScalarOf<V>>& coding, int axis,
                                                   const Pair<V>& deltas, const Extent<V>& anchor,
                                                   V grad_center, V grad_size) {
  using Real = ScalarOf<V>;
  const Real variance0 = coding.variances[axis], variance1 = coding.variances[axis + 2];
  const V scaled0 = scaled_delta(coding, axis, deltas.first);
  const V scaled1 = scaled_delta(coding, axis + 2, deltas.second);
  const V shift = center_shift(coding, axis, deltas.first, anchor);
  const V grad_shift = if_within(shift, -coding.max_shift, coding.max_shift, grad_center);
  const V ratio = size_ratio(coding, axis, deltas.second);
  AxisGradient<V> result{{V{}, V{}}, {grad_center, grad_size * ratio, V{}}};

  if (coding.is_yolo()) {
    const V position = sigmoid(deltas.first);
    result.deltas.first =
        grad_shift * anchor.stride * variance0 * (position * (Real(1) - position));
    result.anchor.stride = grad_shift * (position - Real(0.5)) * variance0;
  } else {
    result.deltas.first = grad_shift * anchor.size * variance0;
    result.anchor.size += grad_shift * scaled0;
  }

  V slope = splat<V>(variance1);  // of the ratio
  if (coding.kind == CodingKind::YoloV5) {
    slope = Real(2) * ratio * (Real(1) - sigmoid(deltas.second));
  } else if (coding.kind != CodingKind::Linear) {
    slope = if_within<V>(scaled1, coding.min_log_size, coding.max_log_size, ratio * variance1);
  }
  result.deltas.second = grad_size * anchor.size * slope;
  return result;
}

template <class V>
FA_INLINE AxisGradient<V> decode_axis_backward(const Coding<ScalarOf<V>>& coding, int axis,
                                               const Pair<V>& deltas, const Extent<V>& anchor,
                                               const Pair<V>& grad) {
  const V grad_center = grad.first + grad.second;
  if (coding.kind != CodingKind::Distance) {
    const V grad_size = ScalarOf<V>(0.5) * (grad.second - grad.first);
    return center_and_size_backward(coding, axis, deltas, anchor, grad_center, grad_size);
  }
  const V scaled0 = scaled_delta(coding, axis, deltas.first);
  const V scaled1 = scaled_delta(coding, axis + 2, deltas.second);
  return {{-grad.first * anchor.size * coding.variances[axis],
           grad.second * anchor.size * coding.variances[axis + 2]},
          {grad_center, grad.second * scaled1 - grad.first * scaled0, V{}}};
}

// `put(i, value)` takes the gradient of the anchor's column i.
template <class V, class Put>
FA_INLINE void anchor_extent_backward(AnchorForm form, int axis, const Extent<V>& grad, Put put) {
  if (form == AnchorForm::Corners) {
    put(axis, ScalarOf<V>(0.5) * grad.center - grad.size);
    put(axis + 2, ScalarOf<V>(0.5) * grad.center + grad.size);
    return;
  }
  put(axis, grad.center);
  if (form != AnchorForm::Points) put(axis + 2, grad.size);
  if (form == AnchorForm::Strided) put(axis + 4, grad.stride);
}

// Passes the gradient of delta `index`, whose value is `delta`, on to put(channel, value).
template <class V, class Channel, class Put>
FA_INLINE void read_delta_backward(const Coding<ScalarOf<V>>& coding, int index, Channel channel,
                                   V delta, V grad, Put put) {
  const int first = coding.channel(index);
  if (coding.bins == 1) return put(first, grad);
  const auto logit = [&](int64_t bin) { return channel(first + int(bin)); };
  const Softmax<V> distribution = softmax<V>(coding.bins, logit);
  for (int bin = 0; bin < coding.bins; ++bin) {
    put(first + bin, grad * distribution.probability(logit(bin)) * (ScalarOf<V>(bin) - delta));
  }
}

// The counterpart of decode_box, and of clipping to `size` if `clips`.
template <class V, class Channel, class Column, class PutChannel, class PutColumn>
FA_INLINE void decode_box_backward(const Coding<ScalarOf<V>>& coding, bool clips,
                                   const ImageSize<ScalarOf<V>>& size, const Box<V>& grad_box,
                                   Channel channel, Column column, PutChannel put_channel,
                                   PutColumn put_column) {
  for (int axis = 0; axis < 2; ++axis) {
    const Pair<V> deltas{read_delta<V>(coding, axis, channel),
                         read_delta<V>(coding, axis + 2, channel)};
    const Extent<V> anchor = anchor_extent<V>(coding, axis, column);
    Pair<V> grad{corner(grad_box, axis), corner(grad_box, axis + 2)};
    if (clips) {
      const ScalarOf<V> limit = (axis ? size.height : size.width) - coding.plus;
      const Pair<V> ends = decode_axis(coding, axis, deltas, anchor);
      grad = {if_within(ends.first, 0, limit, grad.first),
              if_within(ends.second, 0, limit, grad.second)};
    }
    const AxisGradient<V> result = decode_axis_backward(coding, axis, deltas, anchor, grad);
    read_delta_backward(coding, axis, channel, deltas.first, result.deltas.first, put_channel);
    read_delta_backward(coding, axis + 2, channel, deltas.second, result.deltas.second,
                        put_channel);
    anchor_extent_backward(coding.form, axis, result.anchor, put_column);
  }
}

// Writes row `number` of a dense table, or nothing if the table is null.
template <class Real>
struct RowWriter {
  Real* table;
  int64_t number, width;

  FA_INLINE void operator()(int column, Real value) const {
    if (table) table[number * width + column] = value;
  }
};

template <class Real>
FA_INLINE RowWriter<Real> anchor_writer(const CoderBackwardParams<Real>& params, const Item& item) {
  return {params.grad_anchors, item.number, form_columns(params.forward.coding.form)};
}

template <class Real>
FA_INLINE void decode_box_backward_item(const CoderBackwardParams<Real>& params, const Item& item) {
  const CoderParams<Real>& forward = params.forward;
  const int64_t width = 4 * forward.coding.bins;
  const auto grad = item_reader<Real>(params.grad, item, 4);
  decode_box_backward<Real>(
      forward.coding, forward.clip.given, forward.clip.template of<Real>(item.image),
      {grad(0), grad(1), grad(2), grad(3)}, item_reader<Real>(forward.values, item, width),
      anchor_reader(forward, item), RowWriter<Real>{params.grad_values, item.number, width},
      anchor_writer(params, item));
}

template <class Real>
FA_INLINE void decode_point_backward_item(const CoderBackwardParams<Real>& params,
                                          const Item& item) {
  const Coding<Real>& coding = params.forward.coding;
  const auto delta = item_reader<Real>(params.forward.values, item, 2);
  const auto grad_of = item_reader<Real>(params.grad, item, 2);
  const auto column = anchor_reader(params.forward, item);
  for (int axis = 0; axis < 2; ++axis) {
    const int channel = axis ^ coding.swap;
    const Real grad = grad_of(axis), size = anchor_extent<Real>(coding, axis, column).size;
    params.grad_values[2 * item.number + channel] = grad * size * coding.variances[axis];
    anchor_extent_backward<Real>(coding.form, axis,
                                 {grad, grad * scaled_delta(coding, axis, delta(channel)), 0},
                                 anchor_writer(params, item));
  }
}

}  // namespace fastanchors
