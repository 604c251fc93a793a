// Exact greedy NMS within one group.
#pragma once

#include "core/nms.h"
#include "cpu/scratch.h"

namespace fastanchors::FA_ISA {

// Some of a table's tubes, best first.
template <class Real>
struct Members {
  const Real* table;     // [row, frame, 4], all finite
  const uint32_t* rows;  // null for the first `size` rows
  int64_t size;
  int64_t width;  // 4 * frames

  FA_INLINE int64_t row(int64_t member) const { return rows ? rows[member] : member; }
  FA_INLINE const Real* operator[](int64_t member) const { return table + row(member) * width; }
};

// Writes the rows of the members that stay to `kept`, best first, and returns how many: at most
// `limit`. `kept` may be `members.rows`.
template <class Real>
int64_t greedy_nms(const Members<Real>& members, const Suppression<Real>& rule, int64_t limit,
                   uint32_t* kept);

}  // namespace fastanchors::FA_ISA
