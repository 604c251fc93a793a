// Candidates, and then greedy NMS. The two are fused, so that work stops when the cap is full.
#pragma once

#include "core/candidates.h"
#include "core/runtime.h"
#include "core/suppression.h"

namespace fastanchors {

// Each is [images, places, ...], padded with 0, or with -1 for labels and indices.
template <class Real>
struct DetectionsOutputs {
  Real* boxes;
  Real* scores;
  int64_t* labels;
  int64_t* indices;  // anchor numbers
  int64_t* counts;   // [images]
};

template <class Real>
struct DetectionsParams : CandidatesParams<Real> {
  // A row of the result is `max_output` long or, without that limit, as the largest count.
  Suppression<Real> suppression;
  Scope nms_per;
  Allocate<DetectionsOutputs<Real>> allocate;
};

}  // namespace fastanchors
