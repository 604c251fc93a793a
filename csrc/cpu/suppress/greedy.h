// Exact greedy NMS within one group, for any overlap type.
#pragma once

#include "cpu/suppress/greedy_grid.h"
#include "cpu/suppress/greedy_tree.h"

namespace fastanchors::FA_ISA {

// `members` come best first. Writes the rows of those that stay to `kept`, and returns how many: at
// most `limit`. `kept` may be `members.rows`.
template <class Real, class Overlap>
int64_t greedy_nms(const Members<Real>& members, const Overlap& geometry, Real threshold,
                   int64_t limit, uint32_t* kept, Runtime& runtime) {
  // Up to so many members, sweeping them all is faster than filing them.
  constexpr int64_t kFewMembers = 160;
  if (members.size <= 1 || limit <= 1 || threshold >= 1) {
    const int64_t count = std::min(members.size, limit);
    for (int64_t i = 0; i < count; ++i) kept[i] = uint32_t(members.row(i));
    return count;
  }
  constexpr bool kTubes = !kIsHulled<Overlap>;
  const bool tubes = geometry.frames > 1;
  if (members.size <= kFewMembers) {
    return (tubes ? greedy_all_pairs<kTubes, Real, Overlap>
                  : greedy_all_pairs<false, Real, Overlap>)(members, geometry, threshold, limit,
                                                            kept, runtime);
  }
  std::vector<uint32_t> undecided;
  const int64_t count =
      (tubes ? greedy_on_grid<kTubes, Real, Overlap>
             : greedy_on_grid<false, Real, Overlap>)(members, geometry, threshold, limit, kept,
                                                     undecided, runtime);
  if (undecided.empty()) return count;
  const Members<Real> rest{members.table, undecided.data(), int64_t(undecided.size()),
                           members.width};
  return count + TreeGreedy<Real, Overlap>(rest, geometry, threshold)
                     .run(limit - count, kept + count, runtime);
}

}  // namespace fastanchors::FA_ISA
