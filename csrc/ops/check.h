// Argument checks. They throw std::invalid_argument, which reaches Python as a plain ValueError.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "core/key.h"

namespace fastanchors {

// The limit on frames per tube and on bins per delta.
constexpr int64_t kMaxRepeat = 1 << 16;

template <class T>
std::ostream& operator<<(std::ostream& out, const std::vector<T>& values) {
  out << '[';
  for (size_t i = 0; i < values.size(); ++i) out << (i ? ", " : "") << values[i];
  return out << ']';
}

template <class... Parts>
[[noreturn]] __attribute__((cold, noinline)) void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

template <class... Parts>
inline void require(bool condition, const Parts&... parts) {
  if (!condition) fail(parts...);
}

template <class T>
T in_range(T value, T low, T high, const char* name) {
  require(value >= low && value <= high, name, " must be in [", low, ", ", high, "], got ", value);
  return value;
}

inline int32_t narrow(int64_t value, const char* name) {
  return int32_t(in_range<int64_t>(value, 0, INT32_MAX, name));
}

inline double finite(double value, const char* name) {
  require(std::isfinite(value), name, " must be finite, got ", value);
  return value;
}

inline double positive(double value, const char* name) {
  require(value > 0 && std::isfinite(value), name, " must be positive and finite, got ", value);
  return value;
}

inline double not_nan(double value, const char* name) {
  require(!std::isnan(value), name, " must be a number, got nan");
  return value;
}

inline int64_t limit(std::optional<int64_t> value, const char* name) {
  require(!value || *value >= 0, name, " must not be negative, got ", value.value_or(0));
  return value.value_or(kNoLimit);
}

// The product of sizes, refused when it is above `most`.
inline int64_t bounded_product(const std::initializer_list<int64_t> sizes, int64_t most,
                               const char* name) {
  double product = 1;
  for (int64_t size : sizes) product *= double(size);
  require(product <= double(most), name, " must be at most ", most, ", got ", product);
  return int64_t(product);
}

template <class T>
T choice(const std::string& value, const char* name,
         std::initializer_list<std::pair<const char*, T>> options) {
  for (const auto& option : options) {
    if (value == option.first) return option.second;
  }
  std::string names;
  for (const auto& option : options) names += std::string(" '") + option.first + "',";
  fail(name, " must be one of", names, " got '", value, "'");
}

// Whether torch.set_flush_denormal(True) turned a number into 0 that `Real` could have held.
template <class Real>
bool is_flushed(double value) {
  const uint64_t magnitude = bit_cast<uint64_t>(value) << 1 >> 1;
  return Real(value) == 0 && magnitude > (sizeof(Real) == 4 ? bit_cast<uint64_t>(0x1p-150) : 0);
}

// An inclusive threshold in the working precision. One just above 0 stays above it.
template <class Real>
Real at_least(double threshold) {
  const bool lost = is_flushed<Real>(threshold) && !std::signbit(threshold);
  return lost ? std::numeric_limits<Real>::min() : Real(threshold);
}

// The least score that is above `threshold`, so that kernels need only one kind of comparison.
template <class Real>
Real min_score_above(std::optional<double> threshold) {
  if (!threshold) return -infinity<Real>();
  if (is_flushed<Real>(*threshold) && std::signbit(*threshold)) return 0;
  const Real rounded = Real(not_nan(*threshold, "score_threshold"));
  if (rounded == infinity<Real>()) return Real(NAN);
  const Real next = std::nextafter(rounded, infinity<Real>());
  return next > rounded ? next : std::numeric_limits<Real>::min();
}

}  // namespace fastanchors
