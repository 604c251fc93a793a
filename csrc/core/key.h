// The one order of candidates: value descending, then index ascending. A key holds both, so keys
// are distinct and a smaller key is a better candidate.
#pragma once

#include <type_traits>

#include "core/lanes.h"

namespace fastanchors {

// The index fills the low 32 bits, and the value the 32 or 64 above them.
template <class Real>
using Key = std::conditional_t<sizeof(Real) == 4, uint64_t, unsigned __int128>;

// The most candidates of one image: boxes, or anchors times classes.
constexpr int64_t kMaxCandidates = INT32_MAX;
constexpr int64_t kNoLimit = INT64_MAX;

namespace detail {

// Maps a float's bits to an integer that falls as the float rises. It is its own inverse.
template <class Word>
FA_INLINE Word reverse_order(Word bits) {
  constexpr int sign = 8 * sizeof(Word) - 1;
  return bits ^ (Word((bits >> sign) - 1) >> 1);
}

}  // namespace detail

// `value` is not NaN. Adding 0 makes -0 equal to 0.
template <class Real>
FA_INLINE Key<Real> make_key(Real value, uint32_t index) {
  return Key<Real>(detail::reverse_order(bit_cast<BitsOf<Real>>(value + Real(0)))) << 32 | index;
}

template <class Real>
FA_INLINE Real key_value(Key<Real> key) {
  return bit_cast<Real>(detail::reverse_order(BitsOf<Real>(key >> 32)));
}

template <class AnyKey>
FA_INLINE uint32_t key_index(AnyKey key) {
  return uint32_t(key);
}

}  // namespace fastanchors
