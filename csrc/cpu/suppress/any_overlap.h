#pragma once

#include "core/runtime.h"
#include "core/suppression.h"
#include "cpu/common/rows.h"

namespace fastanchors::FA_ISA {

// As greedy_nms, for a rule that is not plain.
template <class Real>
int64_t nms_by_any_overlap(const Members<Real>& members, const Suppression<Real>& rule,
                           int64_t limit, uint32_t* kept, Runtime& runtime);

}  // namespace fastanchors::FA_ISA
