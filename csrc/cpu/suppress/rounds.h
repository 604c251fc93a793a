// From one image's unordered candidates to its kept boxes.
#pragma once

#include "core/runtime.h"
#include "core/suppression.h"
#include "cpu/select/ranked.h"
#include "cpu/suppress/groups.h"

namespace fastanchors::FA_ISA {

// load(keys, count, ranked) appends those of `count` sorted candidates that have a valid box. It is
// called on successive runs of the order, and there is room for them all.
template <class Real>
using Load = FunctionRef<void(const Key<Real>*, int64_t, Ranked<Real>&)>;

// Greedy NMS never looks ahead in the order. So under a cap, candidates are sorted, loaded and
// suppressed in growing rounds, and those beyond the round that fills the cap are never touched.
// `keys` is reordered.
template <class Real>
Ranked<Real> suppress(Key<Real>* keys, int64_t count, const Suppression<Real>& rule, bool grouped,
                      Load<Real> load, Runtime& runtime);

// Roughly what a candidate costs.
constexpr double kSuppressNanoseconds = 25;

}  // namespace fastanchors::FA_ISA
