// Box codings: from a head's four numbers and an anchor to a box, and back. The two axes are
// independent, so each formula is written for one: axis 0 is x, and axis 1 is y.
#pragma once

#include "core/geometry/box.h"
#include "core/grid.h"
#include "core/math.h"

namespace fastanchors {

// With u = delta * variance + mean, for an axis's first and second delta:
enum class CodingKind : int32_t {
  Delta,     // centre + u0 * size; size * exp(u1)
  Linear,    // centre + u0 * size; size * u1
  Distance,  // centre - u0 * size to centre + u1 * size
  YoloV3,    // as Delta, but the centre moves by (sigmoid(delta) - 0.5) * variance * stride
  YoloV5,    // that centre; size * (sigmoid(delta) * variance)^2
};

template <class Real>
struct Coding {
  CodingKind kind;
  AnchorForm form;
  Real variances[4], means[4];      // x, y, w, h; or left, top, right, bottom
  Real min_log_size, max_log_size;  // limits on the argument of exp
  Real max_shift;                   // limit on how far a centre moves
  Real plus;                        // added to x2 - x1 to give a size
  Real corner_offset;               // added to a decoded x2 and y2
  int32_t bins;                     // above 1, each delta is the mean of so many softmax bins
  int32_t swap;                     // 1 when the head gives y before x

  FA_INLINE bool is_yolo() const { return kind >= CodingKind::YoloV3; }

  // Where delta `index` starts among one box's 4 * bins channels.
  FA_INLINE int channel(int index) const { return (index ^ swap) * bins; }
};

template <class V>
struct Pair {
  V first, second;
};

// An anchor along one axis.
template <class V>
struct Extent {
  V center, size, stride;
};

// `column(i)` gives the anchor's value i in the coding's form.
template <class V, class Column>
FA_INLINE Extent<V> anchor_extent(const Coding<ScalarOf<V>>& coding, int axis, Column column) {
  const V one = splat<V>(1);
  if (coding.form == AnchorForm::None) return {V{}, one, one};
  const V first = column(axis);
  if (coding.form == AnchorForm::Points) return {first, one, one};
  const V second = column(axis + 2);
  if (coding.form == AnchorForm::Centers || coding.form == AnchorForm::Rotated) {
    return {first, second, one};
  }
  if (coding.form == AnchorForm::Strided) return {first, second, column(axis + 4)};
  const V size = side(first, second, coding.plus);
  return {first + ScalarOf<V>(0.5) * size, size, one};
}

// Delta `index` of a box whose channels `channel(i)` gives.
template <class V, class Channel>
FA_INLINE V read_delta(const Coding<ScalarOf<V>>& coding, int index, Channel channel) {
  const int first = coding.channel(index);
  if (coding.bins == 1) return channel(first);
  return expected_bin<V>(coding.bins, [&](int64_t bin) { return channel(first + int(bin)); });
}

template <class V>
FA_INLINE V scaled_delta(const Coding<ScalarOf<V>>& coding, int index, V delta) {
  return delta * coding.variances[index] + coding.means[index];
}

// The centre's move, before its limit.
template <class V>
FA_INLINE V center_shift(const Coding<ScalarOf<V>>& coding, int axis, V delta,
                         const Extent<V>& anchor) {
  if (!coding.is_yolo()) return scaled_delta(coding, axis, delta) * anchor.size;
  return ((sigmoid(delta) - ScalarOf<V>(0.5)) * coding.variances[axis]) * anchor.stride;
}

template <class V>
FA_INLINE V limited_shift(const Coding<ScalarOf<V>>& coding, int axis, V delta,
                          const Extent<V>& anchor) {
  const V shift = center_shift(coding, axis, delta, anchor);
  const bool limited = coding.max_shift < infinity<ScalarOf<V>>();
  return limited ? clamp(shift, -coding.max_shift, coding.max_shift) : shift;
}

// The box's size over the anchor's.
template <class V>
FA_INLINE V size_ratio(const Coding<ScalarOf<V>>& coding, int axis, V delta) {
  if (coding.kind == CodingKind::YoloV5) {
    const V root = sigmoid(delta) * coding.variances[axis + 2];
    return root * root;
  }
  const V scaled = scaled_delta(coding, axis + 2, delta);
  if (coding.kind == CodingKind::Linear) return scaled;
  return exponential(scaled, coding.min_log_size, coding.max_log_size);
}

template <class V>
FA_INLINE Pair<V> decode_axis(const Coding<ScalarOf<V>>& coding, int axis, const Pair<V>& deltas,
                              const Extent<V>& anchor) {
  if (coding.kind == CodingKind::Distance) {
    return {anchor.center - scaled_delta(coding, axis, deltas.first) * anchor.size,
            (anchor.center + scaled_delta(coding, axis + 2, deltas.second) * anchor.size) +
                coding.corner_offset};
  }
  const V center = limited_shift(coding, axis, deltas.first, anchor) + anchor.center;
  const V half = ScalarOf<V>(0.5) * (size_ratio(coding, axis, deltas.second) * anchor.size);
  return {center - half, (center + half) + coding.corner_offset};
}

// `channel(i)` gives one of the box's 4 * bins head values, `column(i)` one of its anchor's.
template <class V, class Channel, class Column>
FA_INLINE Box<V> decode_box(const Coding<ScalarOf<V>>& coding, Channel channel, Column column) {
  const Pair<V> x = decode_axis<V>(
      coding, 0, {read_delta<V>(coding, 0, channel), read_delta<V>(coding, 2, channel)},
      anchor_extent<V>(coding, 0, column));
  const Pair<V> y = decode_axis<V>(
      coding, 1, {read_delta<V>(coding, 1, channel), read_delta<V>(coding, 3, channel)},
      anchor_extent<V>(coding, 1, column));
  return {x.first, y.first, x.second, y.second};
}

template <class V>
FA_INLINE V decode_point(const Coding<ScalarOf<V>>& coding, int axis, V delta,
                         const Extent<V>& anchor) {
  return scaled_delta(coding, axis, delta) * anchor.size + anchor.center;
}

// The inverse of scaled_delta, for an axis's two values.
template <class V>
FA_INLINE Pair<V> unscaled(const Coding<ScalarOf<V>>& coding, int axis, const Pair<V>& scaled) {
  return {(scaled.first - coding.means[axis]) / coding.variances[axis],
          (scaled.second - coding.means[axis + 2]) / coding.variances[axis + 2]};
}

// For the Delta, Linear and Distance kinds.
template <class V>
FA_INLINE Pair<V> encode_axis(const Coding<ScalarOf<V>>& coding, int axis, V low, V high,
                              const Extent<V>& anchor) {
  using Real = ScalarOf<V>;
  Pair<V> scaled;
  if (coding.kind == CodingKind::Distance) {
    scaled = {(anchor.center - low) / anchor.size, (high - anchor.center) / anchor.size};
  } else {
    // Subtracting two centres magnifies their rounding, so each family's own expression is used.
    const V size = side(low, high, coding.plus);
    const V center = coding.form == AnchorForm::Corners ? low + Real(0.5) * size
                                                        : Real(0.5) * ((low + high) + coding.plus);
    const V ratio = size / anchor.size;
    scaled = {(center - anchor.center) / anchor.size,
              coding.kind == CodingKind::Linear ? ratio : logarithm(ratio)};
  }
  return unscaled(coding, axis, scaled);
}

// The four deltas, in the head's order.
template <class V, class Column>
FA_INLINE Box<V> encode_box(const Coding<ScalarOf<V>>& coding, const Box<V>& box, Column column) {
  const Pair<V> x = encode_axis(coding, 0, box.x1, box.x2, anchor_extent<V>(coding, 0, column));
  const Pair<V> y = encode_axis(coding, 1, box.y1, box.y2, anchor_extent<V>(coding, 1, column));
  if (coding.swap) return {y.first, x.first, y.second, x.second};
  return {x.first, y.first, x.second, y.second};
}

}  // namespace fastanchors
