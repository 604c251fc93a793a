// Rotated box codings. Each axis is placed as in coding.h, and a fifth value turns the box.
#pragma once

#include "core/coding.h"
#include "core/geometry/rotated.h"

namespace fastanchors {

// A rotated box, or its deltas or gradient, as users hold it.
template <class V>
struct RotatedRow {
  V x, y, width, height, angle;
};

template <class V>
FA_INLINE auto is_finite(const RotatedRow<V>& row) {
  return is_finite(Box<V>{row.x, row.y, row.width, row.height}) &
         (row.angle - row.angle == ScalarOf<V>(0));
}

template <class V>
FA_INLINE RotatedBox<V> rotated_box(const RotatedRow<V>& row, Rotation rotation) {
  return rotated_box(row.x, row.y, row.width, row.height, row.angle, rotation);
}

enum class Clipping : int32_t {
  Center,   // only the centre, to the last pixel
  Upright,  // only boxes within one degree of angle 0, as if they were upright
};

// All angles are in the unit and direction of `rotation`.
template <class Real>
struct AngleCoding {
  Rotation rotation;  // None beside an upright coding
  Real variance, mean;
  Real low, period;  // angles are wrapped into [low, low + period), unless the period is 0
  Real quarter_turn, one_degree;
  bool sigmoid, anchor_axes, long_side_first;
  Clipping clipping;

  FA_INLINE bool given() const { return rotation != Rotation::None; }
};

// A rotated box has 4 * bins channels for its sides, and then one for its angle.
template <class Real>
FA_INLINE int angle_channel(const Coding<Real>& coding) {
  return 4 * coding.bins;
}

template <class V>
FA_INLINE V wrapped(const AngleCoding<ScalarOf<V>>& coding, V angle) {
  if (coding.period == 0) return angle;
  using Real = ScalarOf<V>;
  // Adding this rounds to an integer. Anything as large is one already.
  constexpr Real whole = Real(BitsOf<Real>(1) << Format<Real>::kMantissaBits);
  const V shifted = angle - coding.low, periods = shifted / coding.period;
  const V rounder = periods < Real(0) ? splat<V>(-whole) : splat<V>(whole);
  const V nearest = absolute(periods) < whole ? (periods + rounder) - rounder : periods;
  const V rest = shifted - nearest * coding.period;
  return (rest < Real(0) ? rest + coding.period : rest) + coding.low;
}

// From a box's own axes to the image's.
template <class V>
FA_INLINE Pair<V> turned(const Pair<V>& vector, V cos, V sin) {
  return {vector.first * cos - vector.second * sin, vector.first * sin + vector.second * cos};
}

// Whether the centre's move is given along turned axes: the box's own, or else its anchor's.
template <class Real>
FA_INLINE bool moves_turned(const Coding<Real>& coding, const AngleCoding<Real>& angle) {
  return coding.kind == CodingKind::Distance || angle.anchor_axes;
}

template <class V, class Column>
FA_INLINE V anchor_angle(const Coding<ScalarOf<V>>& coding, Column column) {
  return coding.form == AnchorForm::Rotated ? column(4) : V{};
}

// The centre's move along one axis, and the box's size there.
template <class V>
FA_INLINE Pair<V> shift_and_size(const Coding<ScalarOf<V>>& coding, int axis, const Pair<V>& deltas,
                                 const Extent<V>& anchor) {
  if (coding.kind == CodingKind::Distance) {
    const V before = scaled_delta(coding, axis, deltas.first);
    const V after = scaled_delta(coding, axis + 2, deltas.second);
    return {(ScalarOf<V>(0.5) * (after - before)) * anchor.size, (before + after) * anchor.size};
  }
  return {limited_shift(coding, axis, deltas.first, anchor),
          size_ratio(coding, axis, deltas.second) * anchor.size};
}

// A decoded box, with the steps on the way that its gradient needs.
template <class V>
struct RotatedDecoding {
  Pair<V> deltas[2];
  Extent<V> anchor[2];
  V angle_delta;  // after its sigmoid
  V cos, sin;     // of the axes along which the centre moved
  Pair<V> move;   // along the image's axes
  Pair<V> sizes;  // before the long side is put first
  RotatedRow<V> box;

  // `channel(i)` gives one of the box's head values, `column(i)` one of its anchor's.
  template <class Channel, class Column>
  FA_INLINE RotatedDecoding(const Coding<ScalarOf<V>>& coding,
                            const AngleCoding<ScalarOf<V>>& angle, Channel channel, Column column) {
    const auto place = [&](int axis) FA_LAMBDA {
      deltas[axis] = {read_delta<V>(coding, axis, channel),
                      read_delta<V>(coding, axis + 2, channel)};
      anchor[axis] = anchor_extent<V>(coding, axis, column);
      return shift_and_size(coding, axis, deltas[axis], anchor[axis]);
    };
    const Pair<V> x = place(0), y = place(1);
    move = {x.first, y.first};
    sizes = {x.second, y.second};

    angle_delta = channel(angle_channel(coding));
    if (angle.sigmoid) angle_delta = sigmoid(angle_delta);
    const V base = anchor_angle<V>(coding, column);
    const V own = base + (angle_delta * angle.variance + angle.mean);
    cos = splat<V>(1), sin = V{};
    if (moves_turned(coding, angle)) {
      const auto axes =
          direction_of(coding.kind == CodingKind::Distance ? own : base, angle.rotation);
      cos = axes.cos, sin = axes.sin;
      move = turned(move, cos, sin);
    }

    box = {anchor[0].center + move.first, anchor[1].center + move.second, sizes.first, sizes.second,
           wrapped(angle, own)};
    if (!angle.long_side_first) return;
    const auto wide = sizes.first > sizes.second;
    box.width = wide ? sizes.first : sizes.second;
    box.height = wide ? sizes.second : sizes.first;
    box.angle = wrapped<V>(angle, wide ? box.angle : box.angle + angle.quarter_turn);
  }
};

template <class V>
FA_INLINE auto is_nearly_upright(const AngleCoding<ScalarOf<V>>& coding, V angle) {
  return absolute(angle) <= coding.one_degree;
}

// A box's two ends along one axis, as if it were upright.
template <class V>
FA_INLINE Pair<V> ends_of(V center, V size) {
  return {center - ScalarOf<V>(0.5) * size, center + ScalarOf<V>(0.5) * size};
}

template <class V>
FA_INLINE RotatedRow<V> clip_to_image(RotatedRow<V> box, const ImageSize<ScalarOf<V>>& size,
                                      const AngleCoding<ScalarOf<V>>& coding) {
  using Real = ScalarOf<V>;
  const auto clip_axis = [&](V& center, V& side, Real limit) FA_LAMBDA {
    if (coding.clipping == Clipping::Center) {
      center = clamp(center, 0, limit - 1);
      return;
    }
    const auto upright = is_nearly_upright(coding, box.angle);
    const Pair<V> ends = ends_of(center, side);
    const V low = clamp(ends.first, 0, limit), high = clamp(ends.second, 0, limit);
    center = upright ? Real(0.5) * (low + high) : center;
    side = upright ? min_of(side, high - low) : side;
  };
  clip_axis(box.x, box.width, size.width);
  clip_axis(box.y, box.height, size.height);
  return box;
}

// The five deltas, in the head's order. For the Delta, Linear and Distance kinds.
template <class V, class Column>
FA_INLINE RotatedRow<V> encode_rotated_box(const Coding<ScalarOf<V>>& coding,
                                           const AngleCoding<ScalarOf<V>>& angle,
                                           const RotatedRow<V>& box, Column column) {
  using Real = ScalarOf<V>;
  const bool distances = coding.kind == CodingKind::Distance;
  const Extent<V> x = anchor_extent<V>(coding, 0, column), y = anchor_extent<V>(coding, 1, column);
  const V base = anchor_angle<V>(coding, column);
  Pair<V> move{box.x - x.center, box.y - y.center}, sizes{box.width, box.height};
  if (moves_turned(coding, angle)) {
    const auto axes = direction_of(distances ? box.angle : base, angle.rotation);
    move = turned<V>(move, axes.cos, -axes.sin);
  }

  // Distances belong to the axes of the box as it is given.
  V turn = box.angle - base;
  if (!distances && angle.long_side_first) {
    const V first = wrapped(angle, turn), second = wrapped(angle, turn + angle.quarter_turn);
    const auto stays = absolute(first) < absolute(second);
    sizes = {stays ? box.width : box.height, stays ? box.height : box.width};
    turn = stays ? first : second;
  } else if (!distances) {
    turn = wrapped(angle, turn);
  }
  V delta = (turn - angle.mean) / angle.variance;
  if (angle.sigmoid) delta = logarithm(delta / (Real(1) - delta));

  const auto encode = [&](int axis, V shift, V size, V unit) FA_LAMBDA {
    const V half = Real(0.5) * size, ratio = size / unit;
    if (distances) return unscaled<V>(coding, axis, {(half - shift) / unit, (half + shift) / unit});
    return unscaled<V>(
        coding, axis, {shift / unit, coding.kind == CodingKind::Linear ? ratio : logarithm(ratio)});
  };
  const Pair<V> along = encode(0, move.first, sizes.first, x.size);
  const Pair<V> across = encode(1, move.second, sizes.second, y.size);
  if (coding.swap) return {across.first, along.first, across.second, along.second, delta};
  return {along.first, across.first, along.second, across.second, delta};
}

}  // namespace fastanchors
