// Greedy NMS by sweeps. Each kept row sweeps the members near it and marks those that it
// suppresses. A suppressed row thus costs only its filing, and the sweeps take no branch on an
// overlap. A sweep also marks rows whose turn has passed, itself included, which does no harm.
#pragma once

#include "cpu/index/center_index.h"
#include "cpu/suppress/row_blocks.h"

namespace fastanchors::FA_ISA {

// Very different sizes, one crowded spot or frames that lie far apart can fill every vicinity with
// members that do not matter. This tells when a HullTree would have cost less than the sweeps.
class SweepBudget {
 public:
  explicit SweepBudget(int64_t members) : left_(kBlocksPerMember * members) {}

  // Accounts for one kept row's sweep.
  FA_INLINE void spend(int64_t blocks) { left_ += kBlocksPerKept - blocks; }
  FA_INLINE bool is_spent() const { return left_ < 0; }

 private:
  static constexpr int64_t kBlocksPerMember = 16, kBlocksPerKept = 128;
  int64_t left_;
};

// Without an index. The arguments and the result are those of greedy_nms.
template <bool Tubes, class Real, class Overlap>
int64_t greedy_all_pairs(const Members<Real> members, const Overlap& geometry, Real threshold,
                         int64_t limit, uint32_t* kept, Runtime& runtime) {
  const auto place = [](int64_t i) { return uint32_t(i); };
  const RowBlocks<Real, Overlap, Tubes> blocks(members, geometry, threshold, place);
  const Marks<Real> gone(members.size);
  int64_t count = 0, swept = 0;
  for (int64_t i = 0; i < members.size && count < limit; ++i) {
    if (gone.has(place(i))) continue;
    if constexpr (kIsHulled<Overlap>) gone.add(place(i));
    swept += blocks.sweep(members[i], gone,
                          [&](auto sweep) FA_BODY { sweep(place(i + 1), place(members.size)); });
    kept[count++] = uint32_t(members.row(i));
  }
  runtime.count("greedy: all pairs");
  runtime.count("overlaps", swept * kLanes<Real> * geometry.frames);
  return count;
}

// Over a CenterIndex. If the budget runs out, the rows that are still open go to `undecided`: no
// kept row suppresses one of them.
template <bool Tubes, class Real, class Overlap>
int64_t greedy_on_grid(const Members<Real> members, const Overlap& geometry, Real threshold,
                       int64_t limit, uint32_t* kept, std::vector<uint32_t>& undecided,
                       Runtime& runtime) {
  const CenterIndex<Real, Overlap, Tubes> index(members, geometry, threshold, runtime);
  const auto place = [of = index.places()](int64_t i) { return of[i]; };
  const RowBlocks<Real, Overlap, Tubes> blocks(members, geometry, threshold, place);
  const Marks<Real> gone(members.size);
  SweepBudget budget(members.size);
  int64_t count = 0, swept = 0, next = 0;
  gone.for_each_unmarked(members.size, place, [&](int64_t i) FA_BODY {
    const Real* row = members[i];
    if constexpr (kIsHulled<Overlap>) gone.add(place(i));
    const int64_t cost =
        blocks.sweep(row, gone, [&](auto sweep) FA_BODY { index.for_each_run_near(row, sweep); });
    swept += cost;
    budget.spend(cost);
    kept[count++] = uint32_t(members.row(i));
    next = i + 1;
    return count < limit && !budget.is_spent();
  });
  for (; budget.is_spent() && count < limit && next < members.size; ++next) {
    if (!gone.has(place(next))) undecided.push_back(uint32_t(members.row(next)));
  }
  runtime.count("greedy: grid");
  runtime.count("overlaps", swept * kLanes<Real> * geometry.frames);
  return count;
}

}  // namespace fastanchors::FA_ISA
