// The one pass over a level's scores. It offers the candidates to a selection, and reads the scores
// in the order in which they lie in memory.
#pragma once

#include "core/candidates.h"
#include "cpu/common/parallel.h"
#include "cpu/select/selection.h"

namespace fastanchors::FA_ISA {

// Scans share `task` of `tasks` of the level's scores. Its deltas are not used.
template <class Real>
void scan_level(const HeadLevel& level, int64_t image, const Scoring<Real>& scoring, int64_t task,
                int64_t tasks, Selections<Real> selections, Runtime& runtime);

// Roughly what a score costs to scan.
constexpr double kScanNanoseconds = 0.15;

}  // namespace fastanchors::FA_ISA
