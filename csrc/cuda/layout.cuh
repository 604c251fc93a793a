// Segments
//
// An image's candidates are divided by level, by class or not at all, and each part is a segment.
// Segment s of image i has number i * per_image + s, and one launch serves them all.
#pragma once

#include "core/candidates.h"
#include "cuda/launch.cuh"
#include "cuda/threads.cuh"

namespace fastanchors::cuda {

// Where each segment lies in an array. Every start is a multiple of a warp.
struct Layout {
  int32_t per_image;
  bool by_level;
  int64_t image_size;
  int64_t starts[kMaxLevels + 1];  // unless by level, all segments are as long as the first

  template <class Capacity>
  static Layout make(Scope scope, int32_t per_image, Capacity capacity_of) {
    Layout layout{per_image, scope == Scope::Level, 0, {}};
    for (int s = 0; s < (layout.by_level ? per_image : 1); ++s) {
      layout.starts[s + 1] = layout.starts[s] + ceil_div<int64_t>(capacity_of(s), kWarp) * kWarp;
    }
    layout.image_size = layout.start(0, per_image);
    return layout;
  }

  FA_INLINE int64_t start(int64_t image, int32_t s) const {
    return image * image_size + (by_level ? starts[s] : s * starts[1]);
  }

  FA_INLINE uint32_t capacity(int32_t s) const { return uint32_t(start(0, s + 1) - start(0, s)); }
};

// A segment's keys after sorting.
struct Segment {
  int64_t start;
  uint32_t count;
  uint32_t ticket;  // for `finishes_last`
};

// How many of the ascending `keys` are less than `key`.
template <class AnyKey>
FA_DEVICE uint32_t count_less(const AnyKey* keys, uint32_t count, AnyKey key) {
  uint32_t low = 0;
  while (low < count) {
    const uint32_t middle = low + (count - low) / 2;
    if (keys[middle] < key) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

}  // namespace fastanchors::cuda
