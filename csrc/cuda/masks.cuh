// Paints masks in two launches: one clears the result, and one visits only the windows.
#pragma once

#include "core/masks.h"
#include "cuda/elementwise.cuh"

namespace fastanchors::cuda {

constexpr int kPaintThreads = 128;
constexpr int kPaintRows = 16;  // of a tile, which is one warp's and has a column for each lane

struct ClearBytes {
  struct alignas(16) Chunk {
    uint64_t low, high;
  };
  static constexpr int64_t kChunk = sizeof(Chunk);

  char* data;  // aligned, as a new tensor is
  int64_t bytes;

  FA_DEVICE void operator()(int64_t chunk) const {
    if ((chunk + 1) * kChunk <= bytes) {
      reinterpret_cast<Chunk*>(data)[chunk] = Chunk{0, 0};
    } else {
      for (int64_t i = chunk * kChunk; i < bytes; ++i) data[i] = 0;
    }
  }
};

// Walks down column `x`. It keeps the source rows of the last pixel, each resampled to the column,
// because the next pixel mostly needs the same.
template <class Mask, class Real>
FA_DEVICE void paint_column(const Mask& mask, const Canvas<Real>& canvas, int32_t x, int32_t top,
                            int32_t bottom) {
  constexpr int taps = Mask::kTaps;
  const Taps<Real, taps> across = mask.column_taps(x);
  int32_t held[taps];
  Real values[taps];
  for (int tap = 0; tap < taps; ++tap) held[tap] = -1, values[tap] = 0;
  for (int32_t y = top; y < bottom; ++y) {
    const Taps<Real, taps> down = mask.row_taps(y);
    Real lines[taps];
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) {
      const int32_t row = down.index[tap];
      bool found = false;
      for (int i = 0; i < taps; ++i) {
        if (held[i] == row) lines[tap] = values[i], found = true;
        if (i < tap && down.index[i] == row) lines[tap] = lines[i], found = true;
      }
      if (found) continue;
      Real sources[taps];
#pragma unroll
      for (int i = 0; i < taps; ++i) sources[i] = mask.source(row, across.index[i]);
      lines[tap] = across.template blend<Real>([&](int i) { return sources[i]; });
    }
    for (int tap = 0; tap < taps; ++tap) held[tap] = down.index[tap], values[tap] = lines[tap];
    const Real value = down.template blend<Real>([&](int tap) { return lines[tap]; });
    const int64_t at = mask.number * canvas.pixels() + int64_t(y) * canvas.width + x;
    if (canvas.thresholded) {
      canvas.flags[at] = value >= canvas.min_value;
    } else {
      canvas.probabilities[at] = Mask::probability(value);
    }
  }
}

// `shares` blocks deal each mask's tiles among their warps.
template <class Mask>
__global__ void __launch_bounds__(kPaintThreads, 2)
    paint_kernel(const __grid_constant__ typename Mask::Params params, int32_t shares) {
  constexpr int warps = kPaintThreads / kWarp;
  for (int64_t task = blockIdx.x; task < params.canvas.count * shares; task += gridDim.x) {
    const Mask mask(params, task / shares);
    const int32_t across = ceil_div(mask.columns.size(), kWarp);
    const int32_t tiles = across * ceil_div(mask.rows.size(), kPaintRows);
    for (int32_t tile = task % shares * warps + warp_id(); tile < tiles; tile += shares * warps) {
      const int32_t x = mask.columns.begin + tile % across * kWarp + lane_id();
      const int32_t top = mask.rows.begin + tile / across * kPaintRows;
      if (x < mask.columns.end) {
        paint_column(mask, params.canvas, x, top, lesser(top + kPaintRows, mask.rows.end));
      }
    }
  }
}

template <class Mask>
void paint_masks(const typename Mask::Params& params, Runtime& runtime) {
  const auto& canvas = params.canvas;
  const int64_t pixels = canvas.count * canvas.pixels();
  if (pixels == 0) return;
  const ClearBytes clear = canvas.thresholded
                               ? ClearBytes{reinterpret_cast<char*>(canvas.flags), pixels}
                               : ClearBytes{reinterpret_cast<char*>(canvas.probabilities),
                                            pixels * int64_t(sizeof *canvas.probabilities)};
  run_elementwise(clear, ceil_div(clear.bytes, ClearBytes::kChunk), nullptr, runtime);
  // Only the device knows the boxes. One that fills the image should still spread over the card.
  const Launcher launcher(runtime);
  const int64_t shares = std::min(ceil_div(canvas.pixels(), kPaintThreads * kPaintRows),
                                  ceil_div(64 * launcher.multiprocessors(), canvas.count));
  launcher.launch(paint_kernel<Mask>, canvas.count * shares, kPaintThreads, params,
                  int32_t(shares));
}

}  // namespace fastanchors::cuda
