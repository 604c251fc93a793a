#pragma once

#include "core/lanes.h"

namespace fastanchors {

// The shared area over the union, the smaller area or the first; distance IoU; probabilistic IoU.
enum class Measure : int32_t { IoU, IoS, IoF, DIoU, ProbIoU };

// For IoU, IoS and IoF.
template <class V>
FA_INLINE V over_area(Measure measure, V shared, V first, V second) {
  if (measure == Measure::IoU) return shared / ((first + second) - shared);
  return shared / (measure == Measure::IoS ? min_of(first, second) : first);
}

}  // namespace fastanchors
