#pragma once

#include "core/grid.h"

namespace fastanchors {

template <class Real>
struct GridAnchorsParams {
  Grid grid;
  Real* out;  // [anchor, frame, column]; the first level's first anchor is number 0
};

}  // namespace fastanchors
