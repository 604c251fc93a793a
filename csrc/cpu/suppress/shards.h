// One large NMS as many small ones, its shards, which fit the cache and run on all threads.
#pragma once

#include "cpu/suppress/rounds.h"

namespace fastanchors::FA_ISA {

// Like `suppress`, but only the result's keys are filled in. `load` is also given unsorted keys,
// and is called from several threads and more than once for a key.
template <class Real>
Ranked<Real> suppress_in_shards(Key<Real>* keys, int64_t count, const Suppression<Real>& rule,
                                bool grouped, Load<Real> load, int64_t threads, Runtime& runtime);

}  // namespace fastanchors::FA_ISA
