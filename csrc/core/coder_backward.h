// The gradients of decoding. As in torch.clamp, a value exactly on a limit still passes its own.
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

template <class Real>
struct AxisGradient {
  Pair<Real> deltas;
  Extent<Real> anchor;
};

template <class Real>
FA_INLINE bool within(Real value, Real low, Real high) {
  return (value >= low) & (value <= high);
}

template <class Real>
FA_INLINE AxisGradient<Real> decode_axis_backward(const Coding<Real>& coding, int axis,
                                                  const Pair<Real>& deltas,
                                                  const Extent<Real>& anchor,
                                                  const Pair<Real>& grad) {
  const Real variance0 = coding.variances[axis], variance1 = coding.variances[axis + 2];
  const Real scaled0 = scaled_delta(coding, axis, deltas.first);
  const Real scaled1 = scaled_delta(coding, axis + 2, deltas.second);
  const Real grad_center = grad.first + grad.second;
  if (coding.kind == CodingKind::Distance) {
    return {{-grad.first * anchor.size * variance0, grad.second * anchor.size * variance1},
            {grad_center, grad.second * scaled1 - grad.first * scaled0, 0}};
  }

  const Real shift = center_shift(coding, axis, deltas.first, anchor);
  const Real grad_shift = within(shift, -coding.max_shift, coding.max_shift) ? grad_center : 0;
  const Real grad_size = Real(0.5) * (grad.second - grad.first);
  const Real ratio = size_ratio(coding, axis, deltas.second);
  AxisGradient<Real> result{{0, 0}, {grad_center, grad_size * ratio, 0}};

  if (coding.is_yolo()) {
    const Real position = sigmoid(deltas.first);
    result.deltas.first = grad_shift * anchor.stride * variance0 * (position * (1 - position));
    result.anchor.stride = grad_shift * (position - Real(0.5)) * variance0;
  } else {
    result.deltas.first = grad_shift * anchor.size * variance0;
    result.anchor.size += grad_shift * scaled0;
  }

  Real slope = variance1;  // of the ratio
  if (coding.kind == CodingKind::YoloV5) {
    slope = 2 * ratio * (1 - sigmoid(deltas.second));
  } else if (coding.kind != CodingKind::Linear) {
    slope = within(scaled1, coding.min_log_size, coding.max_log_size) ? ratio * variance1 : 0;
  }
  result.deltas.second = grad_size * anchor.size * slope;
  return result;
}

template <class Real>
FA_INLINE void store_anchor_gradient(const CoderBackwardParams<Real>& params, const Item& item,
                                     int axis, const Extent<Real>& grad) {
  if (params.grad_anchors == nullptr) return;
  const AnchorForm form = params.forward.coding.form;
  Real* out = params.grad_anchors + item.number * form_columns(form) + axis;
  if (form == AnchorForm::Corners) {
    out[0] = Real(0.5) * grad.center - grad.size;
    out[2] = Real(0.5) * grad.center + grad.size;
    return;
  }
  out[0] = grad.center;
  if (form != AnchorForm::Points) out[2] = grad.size;
  if (form == AnchorForm::Strided) out[4] = grad.stride;
}

// Passes the gradient of delta `index`, whose value is `delta`, on to its channels.
template <class Real>
FA_INLINE void store_delta_gradient(const Coding<Real>& coding, int index,
                                    const RowReader<Real>& channel, Real delta, Real grad,
                                    Real* out) {
  const int first = coding.channel(index);
  if (coding.bins == 1) {
    out[first] = grad;
    return;
  }
  const auto logit = [&](int64_t bin) { return channel(first + bin); };
  const Softmax<Real> distribution = softmax<Real>(coding.bins, logit);
  for (int bin = 0; bin < coding.bins; ++bin) {
    out[first + bin] = grad * distribution.probability(logit(bin)) * (Real(bin) - delta);
  }
}

template <class Real>
FA_INLINE void decode_box_backward_item(const CoderBackwardParams<Real>& params, const Item& item) {
  const CoderParams<Real>& forward = params.forward;
  const Coding<Real>& coding = forward.coding;
  const auto channel = item_reader<Real>(forward.values, item, 4 * coding.bins);
  const auto grad_of = item_reader<Real>(params.grad, item, 4);
  const auto column = anchor_reader(forward, item);
  Real* out = params.grad_values + item.number * 4 * coding.bins;

  for (int axis = 0; axis < 2; ++axis) {
    const Pair<Real> deltas{read_delta<Real>(coding, axis, channel),
                            read_delta<Real>(coding, axis + 2, channel)};
    const Extent<Real> anchor = anchor_extent<Real>(coding, axis, column);
    Pair<Real> grad{grad_of(axis), grad_of(axis + 2)};
    if (forward.clip.given) {
      const ImageSize<Real> size = forward.clip.template of<Real>(item.image);
      const Real limit = (axis ? size.height : size.width) - coding.plus;
      const Pair<Real> ends = decode_axis(coding, axis, deltas, anchor);
      if (!within<Real>(ends.first, 0, limit)) grad.first = 0;
      if (!within<Real>(ends.second, 0, limit)) grad.second = 0;
    }
    const AxisGradient<Real> result = decode_axis_backward(coding, axis, deltas, anchor, grad);
    store_delta_gradient(coding, axis, channel, deltas.first, result.deltas.first, out);
    store_delta_gradient(coding, axis + 2, channel, deltas.second, result.deltas.second, out);
    store_anchor_gradient(params, item, axis, result.anchor);
  }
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
    store_anchor_gradient<Real>(params, item, axis,
                                {grad, grad * scaled_delta(coding, axis, delta(channel)), 0});
  }
}

}  // namespace fastanchors
