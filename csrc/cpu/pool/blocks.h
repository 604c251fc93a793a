// RoIAlign's vectors run along the channels. A block is `Width` channels of one pixel, side by
// side; this file moves pixels between blocks and the layouts of tensors.
#pragma once

#include "cpu/common/read.h"
#include "cpu/pool/plan.h"

namespace fastanchors::FA_ISA {

constexpr int kWideBlock = 32;
// With so few channels, as in a mask, blocks of 1 waste less.
constexpr int kFewChannels = 6;

template <class Real, int Width>
struct Block {
  using V = std::conditional_t<Width == 1, Real, Vec<Real>>;
  static constexpr int kStep = sizeof(V) / sizeof(Real), kParts = Width / kStep;
  V parts[kParts];

  static FA_INLINE Block at(const Real* from) {
    Block block;
#pragma GCC unroll 16
    for (int i = 0; i < kParts; ++i) memcpy(&block.parts[i], from + i * kStep, sizeof(V));
    return block;
  }

  FA_INLINE void add(Real weight, const Block& other) {
#pragma GCC unroll 16
    for (int i = 0; i < kParts; ++i) parts[i] = parts[i] + weight * other.parts[i];
  }

  FA_INLINE void put(Real* to) const {
#pragma GCC unroll 16
    for (int i = 0; i < kParts; ++i) store(to + i * kStep, parts[i]);
  }

  // Whether a map is made of blocks as it stands.
  static bool fills(const FeatureView& map, int64_t channels) {
    return holds<Real>(map) && (Width == 1 || (map.channel_stride == 1 && channels % Width == 0));
  }
};

// The blocks of a window or a map. `Real` may be const.
template <class Real>
struct Blocks {
  Real* data;
  int64_t y_stride, x_stride, block_stride;
};

// Calls four(channel, pixel) for a vector of channels of four pixels, and one(channel, pixel) for
// the rest. It may visit a value twice.
template <class Real, class Four, class One>
FA_INLINE void for_each_square(int channels, int64_t pixels, Four four, One one) {
  int channel = 0;
  for (; pixels >= 4 && channel + kLanes<Real> <= channels; channel += kLanes<Real>) {
    for (int64_t pixel = 0; pixel < pixels; pixel += 4) four(channel, std::min(pixel, pixels - 4));
  }
  for (; channel < channels; ++channel) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) one(channel, pixel);
  }
}

// A run of pixels of a tensor, as blocks. The channels beyond `channels` become 0.
template <int Width, class Real>
void read_blocks(const FeatureView& view, int64_t offset, int channels, int64_t pixels, Real* out,
                 Scratch<Real>& spare) {
  if (Width == 1) return copy_run(view, offset, view.x_stride, pixels, out);
  if (channels < Width) std::fill_n(out, pixels * Width, Real(0));
  if (view.channel_stride == 1 || pixels < 4) {
    for (int64_t i = 0; i < pixels; ++i) {
      copy_run(view, offset + i * view.x_stride, view.channel_stride, channels, out + i * Width);
    }
    return;
  }
  const bool dense = view.x_stride == 1 && holds<Real>(view);
  const Real* from = dense ? view.as<Real>() + offset : spare.reserve(channels * pixels);
  const int64_t stride = dense ? view.channel_stride : pixels;
  for (int i = 0; !dense && i < channels; ++i) {
    copy_run(view, offset + i * view.channel_stride, view.x_stride, pixels, &spare[i * pixels]);
  }
  for_each_square<Real>(
      channels, pixels,
      [=](int channel, int64_t pixel) FA_BODY {
        const Real* first = from + channel * stride + pixel;
        const auto four = load_boxes<Real>([=](int i) { return first + i * stride; });
        for (int i = 0; i < 4; ++i) store(out + (pixel + i) * Width + channel, corner(four, i));
      },
      [=](int channel, int64_t pixel) {
        out[pixel * Width + channel] = from[channel * stride + pixel];
      });
}

// The reverse, into an array of the working precision.
template <int Width, class Real>
void write_blocks(const Real* from, int channels, int64_t pixels, Real* out, int64_t channel_stride,
                  int64_t pixel_stride) {
  if (pixel_stride != 1) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      for (int i = 0; i < channels; ++i) {
        out[pixel * pixel_stride + i * channel_stride] = from[pixel * Width + i];
      }
    }
    return;
  }
  for_each_square<Real>(
      std::min(channels, Width), pixels,
      [=](int channel, int64_t pixel) FA_BODY {
        const Real* first = from + pixel * Width + channel;
        Real* to = out + channel * channel_stride + pixel;
        store_boxes<Real>(
            [=](int i) { return to + i * channel_stride; },
            {load(first), load(first + Width), load(first + 2 * Width), load(first + 3 * Width)});
      },
      [=](int channel, int64_t pixel) {
        out[channel * channel_stride + pixel] = from[pixel * Width + channel];
      });
}

// Calls visit(offset in the map's plane, pixel of the window, length) for each run of a window.
template <class Visit>
FA_INLINE void for_each_run(const Window& window, const FeatureView& map, Visit visit) {
  const int64_t width = window.columns.count, run = window.columns.list.empty() ? width : 1;
  for (int64_t y = 0; y < window.rows.count; ++y) {
    for (int64_t x = 0; x < width; x += run) {
      visit(window.rows[y] * map.y_stride + window.columns[x] * map.x_stride, y * width + x, run);
    }
  }
}

// A window of the map's channels that start at `plane`, as blocks.
template <int Width, class Real>
void read_window(const Window& window, const FeatureView& map, int64_t plane, int channels,
                 Real* out, Scratch<Real>& spare) {
  if (window.columns.list.empty() || map.channel_stride == 1) {
    return for_each_run(window, map, [&](int64_t offset, int64_t pixel, int64_t length) {
      read_blocks<Width>(map, plane + offset, channels, length, out + pixel * Width, spare);
    });
  }
  // Scattered columns are gathered from a few planes at a time, so that the reads move forward in
  // memory.
  if (channels < Width) std::fill_n(out, window.pixels() * Width, Real(0));
  int channel = 0;
  for (; holds<Real>(map) && channel + kLanes<Real> <= channels; channel += kLanes<Real>) {
    const int64_t across = map.x_stride, apart = map.channel_stride;
    Real* to = out + channel;
    for (int64_t y = 0; y < window.rows.count; ++y) {
      const Real* row = map.as<Real>() + plane + channel * apart + window.rows[y] * map.y_stride;
      for (const int32_t x : window.columns.list) {
        store(to, gather<Real>([=](int i) { return row[x * across + i * apart]; })), to += Width;
      }
    }
  }
  for (; channel < channels; ++channel) {
    Real* to = out + channel;
    for (int64_t y = 0; y < window.rows.count; ++y) {
      const int64_t row = plane + channel * map.channel_stride + window.rows[y] * map.y_stride;
      for (const int32_t x : window.columns.list) {
        *to = map.real<Real>(row + x * map.x_stride), to += Width;
      }
    }
  }
}

// What one thread keeps from task to task.
template <class Real>
struct PoolScratch {
  Scratch<Real> window, bins, spare;
};

// Runs task(i, scratch) for each i below `count`, for work of about so many nanoseconds.
template <class Real, class Task>
void run_pool_tasks(Runtime& runtime, double nanoseconds, int64_t count, Task task) {
  const int64_t threads = std::min(threads_for(runtime, nanoseconds), count);
  std::atomic<int64_t> next{0};
  run_tasks(runtime, threads, threads, [&](int64_t) {
    PoolScratch<Real> scratch;
    for (int64_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) task(i, scratch);
  });
}

}  // namespace fastanchors::FA_ISA
