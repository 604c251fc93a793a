#pragma once

#include "core/grid.h"
#include "core/key.h"

namespace fastanchors {

struct TopkLevel {
  LevelShape shape;
  MapView scores;       // one channel
  int64_t k;            // at most the level's size
  int64_t first_place;  // of the level's results in a row of the outputs
};

// A NaN is never selected; the places that it leaves unfilled get value 0 and index -1.
template <class Real>
struct TopkPerLevelParams {
  int64_t images;
  int32_t num_levels;
  TopkLevel levels[kMaxLevels];
  int64_t places;    // the sum of the levels' k
  Real* values;      // [images, places]
  int64_t* indices;  // [images, places]: anchor numbers
};

}  // namespace fastanchors
