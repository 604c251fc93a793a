// exp, log and the activations, from basic IEEE operations in a fixed order. Built without FMA
// contraction, they give the same bits on every device and at every vector width.
#pragma once

#include "core/lanes.h"

namespace fastanchors {

template <class Real>
struct Format;

template <>
struct Format<float> {
  static constexpr int kMantissaBits = 23;
  static constexpr int kBias = 127;
  static constexpr int kLogTerms = 4;
  static constexpr float kExpLimit = 105;  // exp is 0 or infinite beyond it
  static constexpr float kSmallestNormal = 0x1p-126f;
};

template <>
struct Format<double> {
  static constexpr int kMantissaBits = 52;
  static constexpr int kBias = 1023;
  static constexpr int kLogTerms = 10;
  static constexpr double kExpLimit = 747;
  static constexpr double kSmallestNormal = 0x1p-1022;
};

namespace detail {

// ln 2 as two terms; the first is short enough that its product with an exponent is exact.
constexpr double kLn2High = 0x1.63p-1;
constexpr double kLn2Low = -2.121944400546905827679e-4;
constexpr double kLog2E = 1.442695040888963407360;

// The terms of exp's series from r^First / First! to r^13 / 13!, divided by r^First.
template <int First, class V>
FA_INLINE V exp_series(V r, double coefficient) {
  if constexpr (First == 13) {
    return splat<V>(coefficient);
  } else {
    return exp_series<First + 1>(r, coefficient / (First + 1)) * r + coefficient;
  }
}

// exp(r) for |r| <= ln(2) / 2. For float it is a minimax polynomial, within 4e-9 before rounding.
// Its terms are summed in pairs, which halves the chain of operations that wait for each other.
template <class V>
FA_INLINE V exp_near_zero(V r) {
  if constexpr (sizeof(ScalarOf<V>) == 8) {
    return exp_series<0>(r, 1.0);
  } else {
    const V z = r * r;
    const V high = z * 0.001381454f + (r * 0.008368745f + 0.04166839f);
    return ((high * z + (r * 0.16666521f + 0.49999994f)) * z + r) + 1.0f;
  }
}

// 2/3 + 2z/5 + 2z^2/7 + ..., from term `First` on.
template <int First, class V>
FA_INLINE V log_series(V z) {
  using Real = ScalarOf<V>;
  constexpr Real coefficient = Real(2.0 / (2 * First + 1));
  if constexpr (First == Format<Real>::kLogTerms) {
    return splat<V>(coefficient);
  } else {
    return log_series<First + 1>(z) * z + coefficient;
  }
}

// ln x = exponent * ln 2 + rest. Zero, negative and non-finite x show in `rest`.
template <class V>
struct SplitLog {
  V exponent, rest;
};

template <class V>
FA_INLINE SplitLog<V> split_log(V x) {
  using Real = ScalarOf<V>;
  using Word = BitsOf<Real>;
  using F = Format<Real>;
  constexpr Real unit = Real(Word(1) << F::kMantissaBits);
  const Word one = bit_cast<Word>(Real(1)), root_half = bit_cast<Word>(Real(0.7071067811865476));

  const auto denormal = x < F::kSmallestNormal;
  const BitsOf<V> bits = bit_cast<BitsOf<V>>(V(denormal ? x * unit : x)) + (one - root_half);
  const V biased = bit_cast<V>((bits >> F::kMantissaBits) | bit_cast<Word>(unit)) - unit;
  const V bias = denormal ? splat<V>(F::kBias + F::kMantissaBits) : splat<V>(F::kBias);
  const V f = bit_cast<V>((bits & ((Word(1) << F::kMantissaBits) - 1)) + root_half) - Real(1);
  const V s = f / (f + Real(2)), z = s * s;
  const V rest = f - s * (f - z * log_series<1>(z));

  const V special = x == Real(0) ? splat<V>(-infinity<Real>()) : x > Real(0) ? x : splat<V>(NAN);
  return {biased - bias, ((x > Real(0)) & (x < infinity<Real>())) ? rest : special};
}

}  // namespace detail

// exp(clamp(x, low, high)).
template <class V>
FA_INLINE V exponential(V x, ScalarOf<V> low = -Format<ScalarOf<V>>::kExpLimit,
                        ScalarOf<V> high = Format<ScalarOf<V>>::kExpLimit) {
  using Real = ScalarOf<V>;
  using Word = BitsOf<Real>;
  using F = Format<Real>;
  // Adding this rounds to an integer n and leaves n + 2 * bias in the low mantissa bits.
  constexpr Real rounder = Real(Word(3) << (F::kMantissaBits - 1)) + 2 * F::kBias;

  x = clamp(x, clamp(low, -F::kExpLimit, F::kExpLimit), clamp(high, -F::kExpLimit, F::kExpLimit));
  const V shifted = x * Real(detail::kLog2E) + rounder;
  const V n = shifted - rounder;
  const V r = (x - n * Real(detail::kLn2High)) - n * Real(detail::kLn2Low);
  // 2^n as two factors, so that overflow and underflow round as they should.
  const BitsOf<V> whole = bit_cast<BitsOf<V>>(shifted), half = whole >> 1;
  return (detail::exp_near_zero(r) * bit_cast<V>(half << F::kMantissaBits)) *
         bit_cast<V>((whole - half) << F::kMantissaBits);
}

template <class V>
FA_INLINE V logarithm(V x) {
  using Real = ScalarOf<V>;
  const auto log = detail::split_log(x);
  return (log.rest + log.exponent * Real(detail::kLn2Low)) + log.exponent * Real(detail::kLn2High);
}

// Exact at powers of two.
template <class V>
FA_INLINE V binary_logarithm(V x) {
  const auto log = detail::split_log(x);
  return log.exponent + log.rest * ScalarOf<V>(detail::kLog2E);
}

template <class V>
FA_INLINE V sigmoid(V x) {
  using Real = ScalarOf<V>;
  return Real(1) / (Real(1) + exponential(-x));
}

constexpr int kSumRun = 16;

// For x >= 0. Halving the angle twice leaves a short series.
template <class V>
FA_INLINE V arctangent(V x) {
  using Real = ScalarOf<V>;
  constexpr int terms = sizeof(Real) == 4 ? 5 : 11;
  const auto steep = x > Real(1);
  V t = steep ? Real(1) / x : x;
  for (int i = 0; i < 2; ++i) t = t / (Real(1) + square_root(Real(1) + t * t));
  V series{};
  for (int i = terms - 1; i >= 0; --i) series = Real(4.0 / (2 * i + 1)) - series * (t * t);
  return steep ? Real(1.5707963267948966) - series * t : series * t;
}

// The sum of term(0) ... term(count - 1). Runs of kSumRun are summed first, which keeps the
// rounding error small with a thousand classes.
template <class V, class Term>
FA_INLINE V ordered_sum(int64_t count, Term term) {
  V total{};
  for (int64_t first = 0; first < count; first += kSumRun) {
    const int64_t last = first + kSumRun < count ? first + kSumRun : count;
    V run{};
    for (int64_t i = first; i < last; ++i) run = run + term(i);
    total = total + run;
  }
  return total;
}

// A softmax over logit(0) ... logit(count - 1). One NaN or +inf makes every probability NaN.
template <class V>
struct Softmax {
  V peak, sum;

  FA_INLINE V weight(V logit) const { return exponential(logit - peak); }
  FA_INLINE V probability(V logit) const { return weight(logit) / sum; }
};

// `keep(i, weight)` sees each weight, for callers that would otherwise compute it again.
template <class V, class Logit, class Keep>
FA_INLINE Softmax<V> softmax(int64_t count, Logit logit, Keep keep) {
  Softmax<V> result{splat<V>(-infinity<ScalarOf<V>>()), V{}};
  for (int64_t i = 0; i < count; ++i) result.peak = max_of(logit(i), result.peak);
  result.sum = ordered_sum<V>(count, [&](int64_t i) {
    const V weight = result.weight(logit(i));
    keep(i, weight);
    return weight;
  });
  return result;
}

template <class V, class Logit>
FA_INLINE Softmax<V> softmax(int64_t count, Logit logit) {
  return softmax<V>(count, logit, [](int64_t, V) {});
}

// The mean bin under a softmax: distribution focal loss's way to predict a distance.
template <class V, class Logit>
FA_INLINE V expected_bin(int64_t bins, Logit logit) {
  V moment{};
  const Softmax<V> distribution = softmax<V>(
      bins, logit, [&](int64_t bin, V weight) { moment = moment + weight * ScalarOf<V>(bin); });
  return moment / distribution.sum;
}

}  // namespace fastanchors
