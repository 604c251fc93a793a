// Vectors of the native width. All of csrc/cpu is compiled once per instruction set, into namespace
// FA_ISA, and this is the only file that knows which one.
#pragma once

#include <type_traits>

#include "core/geometry/box.h"
#include "core/view.h"

#if defined(__x86_64__)
// GCC 12 warns about its own AVX-512 header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <arm_neon.h>
#endif

#if defined(__AVX512F__)
#define FA_VECTOR_BYTES 64
#define FA_INTRINSIC(x86, neon) _mm512_##x86
#elif defined(__AVX2__)
#define FA_VECTOR_BYTES 32
#define FA_INTRINSIC(x86, neon) _mm256_##x86
#elif defined(__x86_64__)
#define FA_VECTOR_BYTES 16
#define FA_INTRINSIC(x86, neon) _mm_##x86
#else
#define FA_VECTOR_BYTES 16
#define FA_INTRINSIC(x86, neon) neon
#endif

// For a lambda that is the body of a hot loop, and too long for the compiler to inline unasked.
#define FA_BODY __attribute__((always_inline))

namespace fastanchors {
namespace FA_ISA {

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};

template <class T>
using Vec = typename VectorOf<T, FA_VECTOR_BYTES>::type;
template <class T>
constexpr int kLanes = FA_VECTOR_BYTES / sizeof(T);

// An int32 for each lane of Vec<Real>.
template <class Real>
using Int32s = typename VectorOf<int32_t, 4 * kLanes<Real>>::type;

}  // namespace FA_ISA

// NEON's own min and max treat NaN differently.
#if defined(__x86_64__)
#define FA_SELECT(x86, comparison) FA_INTRINSIC(x86, )(a, b)
#else
#define FA_SELECT(x86, comparison) comparison ? a : b
#endif

template <>
struct Lanes<FA_ISA::Vec<float>> {
  using V = FA_ISA::Vec<float>;
  using Scalar = float;
  using Bits = FA_ISA::Vec<uint32_t>;
  static FA_INLINE V min(V a, V b) { return FA_SELECT(min_ps, a < b); }
  static FA_INLINE V max(V a, V b) { return FA_SELECT(max_ps, a > b); }
  static FA_INLINE V sqrt(V a) { return FA_INTRINSIC(sqrt_ps, vsqrtq_f32)(a); }
};

template <>
struct Lanes<FA_ISA::Vec<double>> {
  using V = FA_ISA::Vec<double>;
  using Scalar = double;
  using Bits = FA_ISA::Vec<uint64_t>;
  static FA_INLINE V min(V a, V b) { return FA_SELECT(min_pd, a < b); }
  static FA_INLINE V max(V a, V b) { return FA_SELECT(max_pd, a > b); }
  static FA_INLINE V sqrt(V a) { return FA_INTRINSIC(sqrt_pd, vsqrtq_f64)(a); }
};

namespace FA_ISA {

template <class T>
FA_INLINE Vec<T> load(const T* from) {
  Vec<T> value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class T, class V>
FA_INLINE void store(T* to, V value) {
  memcpy(to, &value, sizeof value);
}

// The vector of lane(0), lane(1), ...
template <class Real, class Lane>
FA_INLINE Vec<Real> gather(Lane lane) {
  Vec<Real> value{};
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<Real>; ++i) value[i] = lane(i);
  return value;
}

// Bit i tells whether lane i of a comparison holds.
template <class Mask>
FA_INLINE uint32_t mask_bits(Mask mask) {
  constexpr bool narrow = sizeof(mask[0]) == 4;
#if defined(__AVX512F__)
  return narrow ? _mm512_movepi32_mask((__m512i)mask) : _mm512_movepi64_mask((__m512i)mask);
#elif defined(__x86_64__)
  return narrow ? FA_INTRINSIC(movemask_ps, )((Vec<float>)mask)
                : FA_INTRINSIC(movemask_pd, )((Vec<double>)mask);
#else
  return narrow ? vaddvq_u32((uint32x4_t)mask & uint32x4_t{1, 2, 4, 8})
                : uint32_t(vaddvq_u64((uint64x2_t)mask & uint64x2_t{1, 2}));
#endif
}

// mask_bits(a > b). For AVX-512, GCC would move the bits to a vector and back.
template <class V>
FA_INLINE uint32_t bits_above(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(a[0]) == 4) return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
#endif
  return mask_bits(a > b);
}

// The bits of the first `count` lanes, of which there may be more than a vector has.
template <class Real>
FA_INLINE uint32_t first_lanes(int64_t count) {
  return (1u << (count < kLanes<Real> ? count : kLanes<Real>)) - 1;
}

template <class Visit>
FA_INLINE void for_each_bit(uint64_t bits, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

template <class V>
FA_INLINE ScalarOf<V> least(V value) {
  ScalarOf<V> result = value[0];
  for (int i = 1; i < kLanes<ScalarOf<V>>; ++i) result = min_of<ScalarOf<V>>(result, value[i]);
  return result;
}

template <class V>
FA_INLINE ScalarOf<V> greatest(V value) {
  return -least(-value);
}

FA_INLINE Vec<float> load_float16(const uint16_t* from) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#elif defined(__x86_64__)
  return gather<float>([&](int i) { return widen_float16(from[i]); });
#else
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#endif
}

FA_INLINE Vec<float> load_bfloat16(const uint16_t* from) {
  Vec<uint32_t> bits{};
#if defined(__AVX512F__)
  bits = (Vec<uint32_t>)_mm512_cvtepu16_epi32(
      _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(__AVX2__)
  bits =
      (Vec<uint32_t>)_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#else
  for (int i = 0; i < kLanes<float>; ++i) bits[i] = from[i];
#endif
  return (Vec<float>)(bits << 16);
}

namespace detail {

// Transposes the 4x4 matrix that lies in each 16 bytes of four vectors.
FA_INLINE Box<Vec<float>> transpose(const Box<Vec<float>>& in) {
  const auto low = [](Vec<float> a, Vec<float> b) -> Vec<float> {
    return FA_INTRINSIC(unpacklo_ps, vzip1q_f32)(a, b);
  };
  const auto high = [](Vec<float> a, Vec<float> b) -> Vec<float> {
    return FA_INTRINSIC(unpackhi_ps, vzip2q_f32)(a, b);
  };
  const Vec<float> a = low(in.x1, in.x2), b = low(in.y1, in.y2);
  const Vec<float> c = high(in.x1, in.x2), d = high(in.y1, in.y2);
  return {low(a, b), high(a, b), low(c, d), high(c, d)};
}

// Rows `first`, `first` + 4, ... side by side.
template <class Row>
FA_INLINE Vec<float> load_rows(Row row, int first) {
#if defined(__AVX512F__)
  const __m256 low = _mm256_set_m128(_mm_loadu_ps(row(first + 4)), _mm_loadu_ps(row(first)));
  const __m256 high = _mm256_set_m128(_mm_loadu_ps(row(first + 12)), _mm_loadu_ps(row(first + 8)));
  return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
#elif defined(__AVX2__)
  return _mm256_set_m128(_mm_loadu_ps(row(first + 4)), _mm_loadu_ps(row(first)));
#else
  return load<float>(row(first));
#endif
}

template <class Row>
FA_INLINE void store_rows(Row row, int first, Vec<float> rows) {
#if defined(__AVX512F__)
  _mm_storeu_ps(row(first), _mm512_castps512_ps128(rows));
  _mm_storeu_ps(row(first + 4), _mm512_extractf32x4_ps(rows, 1));
  _mm_storeu_ps(row(first + 8), _mm512_extractf32x4_ps(rows, 2));
  _mm_storeu_ps(row(first + 12), _mm512_extractf32x4_ps(rows, 3));
#elif defined(__AVX2__)
  _mm_storeu_ps(row(first), _mm256_castps256_ps128(rows));
  _mm_storeu_ps(row(first + 4), _mm256_extractf128_ps(rows, 1));
#else
  store(row(first), rows);
#endif
}

}  // namespace detail

// A box in each lane. `row(lane)` points to its four values.
template <class Real, class Row>
FA_INLINE Box<Vec<Real>> load_boxes(Row row) {
  if constexpr (std::is_same_v<Real, float>) {
    return detail::transpose({detail::load_rows(row, 0), detail::load_rows(row, 1),
                              detail::load_rows(row, 2), detail::load_rows(row, 3)});
  } else {
    const auto column = [&](int c) { return gather<Real>([&](int i) { return row(i)[c]; }); };
    return {column(0), column(1), column(2), column(3)};
  }
}

template <class Real, class Row>
FA_INLINE void store_boxes(Row row, const Box<Vec<Real>>& boxes) {
  if constexpr (std::is_same_v<Real, float>) {
    const Box<Vec<float>> rows = detail::transpose(boxes);
    detail::store_rows(row, 0, rows.x1);
    detail::store_rows(row, 1, rows.y1);
    detail::store_rows(row, 2, rows.x2);
    detail::store_rows(row, 3, rows.y2);
  } else {
    for (int i = 0; i < kLanes<Real>; ++i) {
      store(row(i), Box<Real>{boxes.x1[i], boxes.y1[i], boxes.x2[i], boxes.y2[i]});
    }
  }
}

// A vector of consecutive boxes in another order of the lanes, which takes fewer instructions.
// Only `store_shuffled` knows that order.
FA_INLINE Box<Vec<float>> load_shuffled(const float* from) {
  constexpr int lanes = kLanes<float>;
  return detail::transpose(
      {load(from), load(from + lanes), load(from + 2 * lanes), load(from + 3 * lanes)});
}

FA_INLINE void store_shuffled(float* to, const Box<Vec<float>>& boxes) {
  const Box<Vec<float>> rows = detail::transpose(boxes);
  for (int i = 0; i < 4; ++i) store(to + i * kLanes<float>, corner(rows, i));
}

// Turns two vectors of boxes into one of their first two values and one of their last two, and
// back.
FA_INLINE void swap_halves(Vec<float>& a, Vec<float>& b) {
  const Vec<double> p = (Vec<double>)a, q = (Vec<double>)b;
  a = (Vec<float>)FA_INTRINSIC(unpacklo_pd, vzip1q_f64)(p, q);
  b = (Vec<float>)FA_INTRINSIC(unpackhi_pd, vzip2q_f64)(p, q);
}

// Asks for the values that a pass through memory will reach 8 KB after `count` of them at `at`.
template <class T>
FA_INLINE void prefetch_ahead(const T* at, int count) {
  for (size_t byte = 0; byte < count * sizeof(T); byte += 64) {
    __builtin_prefetch(reinterpret_cast<const char*>(at) + byte + 8192);
  }
}

// Calls block(first, lane) for each vector of [0, count). `lane(i)` is the element in lane i; the
// spare lanes of the last vector repeat the last element.
template <class Real, class Block>
FA_INLINE void for_each_vector(int64_t count, Block block) {
  int64_t first = 0;
  for (; first + kLanes<Real> <= count; first += kLanes<Real>) {
    block(first, [first](int i) { return first + i; });
  }
  if (first < count) {
    block(first, [first, count](int i) { return first + i < count ? first + i : count - 1; });
  }
}

}  // namespace FA_ISA
}  // namespace fastanchors
