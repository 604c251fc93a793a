#include "cpu/select/sort.h"

#include <algorithm>

#include "cpu/common/simd.h"

namespace fastanchors::FA_ISA {
namespace {

constexpr int kMaxDigitBits = 11;
constexpr int64_t kFewKeys = 24;

int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

int bit_length(unsigned __int128 value) {
  return value >> 64 ? 64 + bit_length(uint64_t(value >> 64)) : bit_length(uint64_t(value));
}

// Counting the smaller keys takes no branch that depends on them.
template <class AnyKey>
void sort_few(AnyKey* keys, int64_t count) {
  AnyKey copy[kFewKeys];
  std::copy_n(keys, count, copy);
  for (int64_t i = 0; i < count; ++i) {
    int64_t rank = 0;
    for (int64_t j = 0; j < count; ++j) rank += copy[j] < copy[i];
    keys[rank] = copy[i];
  }
}

// A stable radix sort on `Passes` digits of key - low, from bit `shift` up.
template <int Passes, class AnyKey>
void sort_by_digits(AnyKey* keys, int64_t count, AnyKey* spare, AnyKey low, int shift, int bits) {
  uint32_t starts[Passes][1 << kMaxDigitBits];
  const uint32_t mask = (1u << bits) - 1;
  for (auto& table : starts) std::fill_n(table, mask + 1, 0);
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t prefix = uint64_t((keys[i] - low) >> shift);
    for (int pass = 0; pass < Passes; ++pass) ++starts[pass][prefix >> pass * bits & mask];
  }
  uint32_t totals[Passes] = {};
  for (uint32_t digit = 0; digit <= mask; ++digit) {
    for (int pass = 0; pass < Passes; ++pass) {
      const uint32_t size = starts[pass][digit];
      starts[pass][digit] = totals[pass];
      totals[pass] += size;
    }
  }
  for (int pass = 0; pass < Passes; ++pass, std::swap(keys, spare)) {
    const int own_shift = std::min<int>(shift + pass * bits, 8 * sizeof(AnyKey) - 1);
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      const AnyKey key = keys[i];
      spare[starts[pass][uint32_t((key - low) >> own_shift) & mask]++] = key;
    }
  }
  if (Passes % 2) std::copy_n(keys, count, spare);
}

// Moves the keys below `pivot` to the front, and returns how many there are.
template <class AnyKey>
int64_t partition(AnyKey* keys, int64_t count, AnyKey pivot, bool few_are_below) {
  int64_t smaller = 0, i = 0;
  if constexpr (sizeof(AnyKey) == 8 && kLanes<uint64_t> > 2) {
    for (; few_are_below && i + 64 <= count; i += 64) {
      uint64_t below = 0;
#pragma GCC unroll 16
      for (int at = 0; at < 64; at += kLanes<uint64_t>) {
        below |= uint64_t(mask_bits(load(keys + i + at) < pivot)) << at;
      }
      for_each_bit(below, [&](int at) { std::swap(keys[i + at], keys[smaller++]); });
    }
  }
#pragma GCC unroll 4
  for (; i < count; ++i) {
    const AnyKey key = keys[i];
    keys[i] = keys[smaller];
    keys[smaller] = key;
    smaller += key < pivot;
  }
  return smaller;
}

}  // namespace

// Only the leading bits that tell most keys apart are radix sorted. The few runs that share those
// bits and are still out of order are then sorted in the same way, on their own range.
template <class AnyKey>
void sort_keys(AnyKey* keys, int64_t count, AnyKey* spare) {
  if (count <= kFewKeys) return sort_few(keys, count);
  if (std::is_sorted(keys, keys + count)) return;
  AnyKey low = keys[0], high = keys[0];
  for (int64_t i = 1; i < count; ++i) {
    low = std::min(low, keys[i]);
    high = std::max(high, keys[i]);
  }
  const int span = bit_length(high - low);
  const int length = bit_length(uint64_t(count));
  const int wanted = std::min({span, length + 8, 2 * length - 2, 3 * kMaxDigitBits});
  const int passes = wanted > 2 * kMaxDigitBits ? 3 : 2, bits = (wanted + passes - 1) / passes;
  const int shift = std::max(span - passes * bits, 0);
  (passes == 2 ? sort_by_digits<2, AnyKey> : sort_by_digits<3, AnyKey>)(keys, count, spare, low,
                                                                        shift, bits);
  for (int64_t i = 1; i < count; ++i) {
    if (keys[i - 1] < keys[i]) continue;
    const AnyKey prefix = (keys[i] - low) >> shift;
    int64_t begin = i - 1, end = i + 1;
    while (begin > 0 && (keys[begin - 1] - low) >> shift == prefix) --begin;
    while (end < count && (keys[end] - low) >> shift == prefix) ++end;
    if (end - begin == 2) {
      std::swap(keys[i - 1], keys[i]);
    } else {
      sort_keys(keys + begin, end - begin, spare);
    }
    i = end;
  }
}

// Quickselect, with a partition that has no branch on the keys. Each pivot is the sample's key at
// the rank that is wanted, which leaves little to do after it.
template <class AnyKey>
void partition_best(AnyKey* keys, int64_t count, int64_t k) {
  constexpr int64_t kSample = 15;
  for (int round = 0; k > 0 && k < count; ++round) {
    if (count <= kFewKeys) return sort_few(keys, count);
    if (round == 64) return std::nth_element(keys, keys + k, keys + count);
    AnyKey sample[kSample];
    const int64_t step = count / kSample;
    for (int64_t i = 0; i < kSample; ++i) sample[i] = keys[i * step + step / 2];
    sort_few(sample, kSample);
    const int64_t rank = k * kSample / count + (2 * k < count ? 1 : -1);
    const int64_t smaller = partition(keys, count, sample[rank], 3 * rank < kSample);
    if (k <= smaller) {
      count = smaller;
    } else {
      keys += smaller;
      count -= smaller;
      k -= smaller;
    }
  }
}

template void sort_keys(Key<float>*, int64_t, Key<float>*);
template void sort_keys(Key<double>*, int64_t, Key<double>*);
template void partition_best(Key<float>*, int64_t, int64_t);
template void partition_best(Key<double>*, int64_t, int64_t);

}  // namespace fastanchors::FA_ISA
