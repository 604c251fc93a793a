// Angles. Like exp and log in math.h, the sine and cosine give the same bits on every device.
#pragma once

#include "core/math.h"

namespace fastanchors {

// What an angle's number means on the screen, where y points down. None is for upright boxes.
enum class Rotation : int32_t { None, CwRadians, CwDegrees, CcwRadians, CcwDegrees };

FA_INLINE bool in_degrees(Rotation rotation) {
  return rotation == Rotation::CwDegrees || rotation == Rotation::CcwDegrees;
}

FA_INLINE bool is_clockwise(Rotation rotation) { return rotation < Rotation::CcwRadians; }

// A unit vector.
template <class V>
struct Direction {
  V cos, sin;
};

template <class V>
FA_INLINE V absolute(V value) {
  return max_of(value, -value);
}

namespace detail {

// Larger angles count as this one. In float32 they are half a unit apart.
constexpr double kLargestAngle = 0x1p22;

template <class V>
class QuarterTurns {
  using Real = ScalarOf<V>;
  // Adding this rounds to an integer, and leaves it in the low mantissa bits.
  static constexpr Real kRounder = Real(BitsOf<Real>(3) << (Format<Real>::kMantissaBits - 1));

 public:
  FA_INLINE explicit QuarterTurns(V about) : shifted_(about + kRounder) {}

  FA_INLINE V count() const { return shifted_ - kRounder; }

  FA_INLINE Direction<V> turn(const Direction<V>& from) const {
    const BitsOf<V> bits = bit_cast<BitsOf<V>>(shifted_);
    const auto quarter = (bits & 1) != 0, half = (bits & 2) != 0;
    const V cos = quarter ? -from.sin : from.cos, sin = quarter ? from.cos : from.sin;
    return {half ? -cos : cos, half ? -sin : sin};
  }

 private:
  V shifted_;
};

// 1 / Power! - z / (Power + 2)! + ..., as far as a quarter of pi needs.
template <int Power, class V>
FA_INLINE V alternating_series(V z, double coefficient) {
  using Real = ScalarOf<V>;
  if constexpr (Power >= (sizeof(Real) == 4 ? 9 : 17)) {
    return splat<V>(Real(coefficient));
  } else {
    const double next = coefficient / ((Power + 1) * (Power + 2));
    return Real(coefficient) - alternating_series<Power + 2>(z, next) * z;
  }
}

}  // namespace detail

// In float32 it is within 1e-7 up to 10,000 radians, and then within the spacing of the angles.
template <class V>
FA_INLINE Direction<V> cosine_and_sine(V radians) {
  using Real = ScalarOf<V>;
  // Half of pi as three terms. The first two are so short that their multiples are exact.
  constexpr bool wide = sizeof(Real) == 8;
  constexpr Real high = wide ? 0x1.921fb4p0 : 0x1.92p0, middle = wide ? 0x1.4442dp-24 : 0x1.fb4p-12;
  constexpr Real low = Real(wide ? 5.390302858158119e-15 : 7.549789954891882e-8);
  radians = clamp(radians, -detail::kLargestAngle, detail::kLargestAngle);
  const detail::QuarterTurns<V> quarters(radians * Real(0.6366197723675814));
  const V n = quarters.count(), r = ((radians - n * high) - n * middle) - n * low, z = r * r;
  return quarters.turn({Real(1) - detail::alternating_series<2>(z, 1.0 / 2) * z,
                        r - (detail::alternating_series<3>(z, 1.0 / 6) * z) * r});
}

// Where a box's width points. Multiples of 90 degrees are exact.
template <class V>
FA_INLINE Direction<V> direction_of(V angle, Rotation rotation) {
  using Real = ScalarOf<V>;
  if (!is_clockwise(rotation)) angle = -angle;
  angle = clamp(angle, -detail::kLargestAngle, detail::kLargestAngle);
  const bool degrees = in_degrees(rotation);
  const detail::QuarterTurns<V> quarters(degrees ? angle * Real(1.0 / 90) : V{});
  const V rest = (angle - quarters.count() * Real(90)) * Real(degrees ? 0.017453292519943295 : 1);
  return quarters.turn(cosine_and_sine(rest));
}

}  // namespace fastanchors
