// Exact greedy NMS within one group.
#pragma once

#include "cpu/field.h"

namespace fastanchors::FA_ISA {

// Writes the rows of the members that stay to `kept`, best first, and returns how many: at most
// `limit`. `kept` may be `members.rows`.
template <class Real>
int64_t greedy_nms(const Members<Real>& members, const Suppression<Real>& rule, int64_t limit,
                   uint32_t* kept);

}  // namespace fastanchors::FA_ISA
