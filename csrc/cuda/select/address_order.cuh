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

// An item's coordinate along an axis is its quotient by that axis's step, less a multiple of its
// quotient by the next one's. So its index and its offset are weighted sums of the quotients.
struct AddressOrder {
  static constexpr int kAxes = 4;

  Divisor steps[kAxes];
  uint32_t index_weights[kAxes];
  uint64_t offset_weights[kAxes];
  uint32_t items;
  bool dense;  // whether an item's number is its offset

  // Over the first `channels` channels of each anchor.
  static AddressOrder over(const LevelShape& shape, const MapView& view, int32_t channels) {
    AddressOrder order{};
    if (shape.size() * channels == 0) return order;
    struct Axis {
      uint32_t extent, index_stride;
      int64_t stride;
    };
    const uint32_t cell = shape.slots * channels;
    std::array<Axis, kAxes> axes{{{uint32_t(channels), 1, view.channel_stride},
                                  {uint32_t(shape.slots), uint32_t(channels), view.slot_stride},
                                  {uint32_t(shape.width), cell, view.x_stride},
                                  {uint32_t(shape.height), cell * shape.width, view.y_stride}}};
    std::sort(axes.begin(), axes.end(),
              [](const Axis& a, const Axis& b) { return a.stride < b.stride; });
    order.items = 1;
    order.dense = true;
    Axis inner{};
    for (int i = 0; i < kAxes; inner = axes[i++]) {
      order.steps[i] = Divisor::of(order.items);
      order.index_weights[i] = axes[i].index_stride - inner.extent * inner.index_stride;
      order.offset_weights[i] = axes[i].stride - inner.extent * uint64_t(inner.stride);
      order.dense &= axes[i].extent == 1 || axes[i].stride == order.items;
      order.items *= axes[i].extent;
    }
    return order;
  }

  // The anchor's number within the level, times the channels, plus the channel.
  FA_DEVICE uint32_t index(uint32_t item) const { return weighted_sum(item, index_weights); }

  // Within the image.
  FA_DEVICE int64_t offset(uint32_t item) const {
    return dense ? item : int64_t(weighted_sum(item, offset_weights));
  }

 private:
  template <class Word>
  FA_DEVICE Word weighted_sum(uint32_t item, const Word (&weights)[kAxes]) const {
    Word sum = item * weights[0];
#pragma unroll
    for (int i = 1; i < kAxes; ++i) sum += steps[i].divide(item) * weights[i];
    return sum;
  }
};

}  // namespace fastanchors::cuda
