#include "cpu/suppress/any_overlap.h"

#include "cpu/kernels.h"
#include "cpu/suppress/all_better.h"
#include "cpu/suppress/greedy.h"

namespace fastanchors::FA_ISA {
namespace {

template <class Real, class Overlap>
int64_t run_nms(const Members<Real>& members, const Overlap& geometry,
                const Suppression<Real>& rule, int64_t limit, uint32_t* kept, Runtime& runtime) {
  const Real threshold = rule.iou_threshold;
  // Among two, the better one stays, so the rules are the same.
  if (rule.greedy || members.size <= 2 || threshold >= 1) {
    return greedy_nms(members, geometry, threshold, limit, kept, runtime);
  }
  const auto staying = AllBetter<Real, Overlap>(members, geometry, threshold, runtime).run(limit);
  for (size_t i = 0; i < staying.size(); ++i) kept[i] = uint32_t(members.row(staying[i]));
  return int64_t(staying.size());
}

}  // namespace

template <class Real>
int64_t nms_by_any_overlap(const Members<Real>& members, const Suppression<Real>& rule,
                           int64_t limit, uint32_t* kept, Runtime& runtime) {
  return rule.geometry.visit([&](auto type) {
    if constexpr (std::is_same_v<decltype(type), Measured<Real>>) {
      return run_nms(members, type, rule, limit, kept, runtime);
    } else {
      const Hulled<Real, decltype(type)> hulled{type};
      Scratch<Real> table;
      const Scratch<uint32_t> staying(members.size);
      const int64_t count = run_nms(hulled.rows_of(members, rule.iou_threshold, table), hulled,
                                    rule, limit, staying.data(), runtime);
      for (int64_t i = 0; i < count; ++i) kept[i] = uint32_t(members.row(staying[i]));
      return count;
    }
  });
}

FA_INSTANTIATE(nms_by_any_overlap);

}  // namespace fastanchors::FA_ISA
