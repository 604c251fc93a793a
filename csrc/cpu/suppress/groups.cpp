#include "cpu/suppress/groups.h"

#include <utility>

#include "cpu/common/scratch.h"

namespace fastanchors::FA_ISA {
namespace {

// Numbers the groups from 0, and returns how many numbers there are. Some may have no row.
int64_t number_groups(const int64_t* ids, int64_t count, uint32_t* groups) {
  // Classes and levels are their own numbers.
  uint64_t bits = 0;
  for (int64_t row = 0; row < count; ++row) {
    bits |= uint64_t(ids[row]);
    groups[row] = uint32_t(ids[row]);
  }
  if (bits < uint64_t(2 * count + 128) && bits < INT32_MAX) return int64_t(bits) + 1;

  // An open hash table of group numbers, from 1.
  int length = 4;
  while (int64_t(1) << length < 2 * count) ++length;
  std::vector<uint32_t> table(size_t(1) << length), founders;
  for (int64_t row = 0; row < count; ++row) {
    size_t slot = hash_id(ids[row]) >> (64 - length);
    while (table[slot] && ids[founders[table[slot] - 1]] != ids[row]) {
      slot = (slot + 1) & (table.size() - 1);
    }
    if (!table[slot]) {
      founders.push_back(uint32_t(row));
      table[slot] = uint32_t(founders.size());
    }
    groups[row] = table[slot] - 1;
  }
  return int64_t(founders.size());
}

}  // namespace

std::vector<uint32_t> list_by_group(const int64_t* ids, int64_t count, uint32_t* rows) {
  const Scratch<uint32_t> groups(count);
  std::vector<uint32_t> ends(number_groups(ids, count, groups.data()));
  for (int64_t row = 0; row < count; ++row) ++ends[groups[row]];
  uint32_t total = 0;
  for (uint32_t& end : ends) total += std::exchange(end, total);
  for (int64_t row = 0; row < count; ++row) rows[ends[groups[row]]++] = uint32_t(row);
  // Groups without a row are left out.
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  return ends;
}

}  // namespace fastanchors::FA_ISA
