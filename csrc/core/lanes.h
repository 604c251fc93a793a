// The few operations that let one formula serve scalar, SIMD and CUDA code. In csrc/core, `V` is
// float, double or a vector of either, and `Real` is float or double.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define FA_INLINE __host__ __device__ __forceinline__
#else
#define FA_INLINE inline __attribute__((always_inline))
#endif

// For a lambda that is the body of a hot loop.
#define FA_LAMBDA __attribute__((always_inline))

namespace fastanchors {

// Specialised here for scalars and in cpu/common/simd.h for vectors.
template <class V>
struct Lanes;

template <class Real, class Unsigned>
struct OneLane {
  using Scalar = Real;
  using Bits = Unsigned;
  static FA_INLINE Real min(Real a, Real b) { return a < b ? a : b; }
  static FA_INLINE Real max(Real a, Real b) { return a > b ? a : b; }
  static FA_INLINE Real sqrt(Real a) { return std::sqrt(a); }
};

template <>
struct Lanes<float> : OneLane<float, uint32_t> {};
template <>
struct Lanes<double> : OneLane<double, uint64_t> {};

template <class V>
using ScalarOf = typename Lanes<V>::Scalar;
template <class V>
using BitsOf = typename Lanes<V>::Bits;

template <class To, class From>
FA_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class V>
FA_INLINE V splat(ScalarOf<V> value) {
  return value - V{};
}

// Both give `b` when either is NaN, so the order of the arguments decides whether a NaN survives.
template <class V>
FA_INLINE V min_of(V a, V b) {
  return Lanes<V>::min(a, b);
}

template <class V>
FA_INLINE V max_of(V a, V b) {
  return Lanes<V>::max(a, b);
}

// A NaN stays NaN.
template <class V>
FA_INLINE V clamp(V value, ScalarOf<V> low, ScalarOf<V> high) {
  return min_of(splat<V>(high), max_of(splat<V>(low), value));
}

template <class V>
FA_INLINE V square_root(V value) {
  return Lanes<V>::sqrt(value);
}

template <class Real>
FA_INLINE Real infinity() {
  return Real(INFINITY);
}

}  // namespace fastanchors
