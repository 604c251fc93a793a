// Numbers a level's scores in the order of their addresses, so that neighbouring threads read
// neighbouring values whatever the memory layout.
#pragma once

#include <algorithm>
#include <array>

#include "core/grid.h"
#include "cuda/threads.cuh"

namespace fastanchors::cuda {

// Division by multiplication, for numbers below 2^31.
struct Divisor {
  uint32_t multiplier, shift;

  static Divisor of(uint32_t divisor) {
    uint32_t shift = 31;
    while ((uint64_t(1) << (shift - 31)) < divisor) ++shift;
    return {uint32_t(((uint64_t(1) << shift) + divisor - 1) / divisor), shift};
  }

  FA_DEVICE uint32_t divide(uint32_t number) const {
    return uint32_t(uint64_t(number) * multiplier >> shift);
  }
};

struct Walk {
  struct Axis {
    Divisor step, turn;  // the items after which the coordinate changes, and repeats
    uint32_t extent;

    FA_DEVICE int32_t at(uint32_t item) const {
      return step.divide(item) - turn.divide(item) * extent;
    }
  };

  Axis y, x, slot, channel;
  uint32_t items;
  bool dense;  // whether an item's number is its offset within the image

  static Walk over(const LevelShape& shape, const MapView& view, int32_t channels) {
    Walk walk{};
    if (shape.size() * channels == 0) return walk;
    struct Strided {
      Axis* axis;
      int32_t extent;
      int64_t stride;
    };
    std::array<Strided, 4> axes{{{&walk.channel, channels, view.channel_stride},
                                 {&walk.slot, shape.slots, view.slot_stride},
                                 {&walk.x, shape.width, view.x_stride},
                                 {&walk.y, shape.height, view.y_stride}}};
    std::sort(axes.begin(), axes.end(),
              [](const Strided& a, const Strided& b) { return a.stride < b.stride; });
    walk.items = 1;
    walk.dense = true;
    for (const auto& [axis, extent, stride] : axes) {
      *axis = {Divisor::of(walk.items), Divisor::of(walk.items * extent), uint32_t(extent)};
      walk.dense &= extent == 1 || stride == walk.items;
      walk.items *= extent;
    }
    return walk;
  }

  FA_DEVICE Site site(uint32_t item) const { return {y.at(item), x.at(item), slot.at(item)}; }
};

}  // namespace fastanchors::cuda
