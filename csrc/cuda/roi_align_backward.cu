// A thread owns some channels of one pixel, and adds the regions that reach it in the order of
// their boxes. So there are no atomic sums, and the bits are the CPU's on every run.
#include "core/roi_align.h"
#include "cuda/elementwise.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {
namespace {

constexpr int kSide = 16;  // of a block's tile of pixels
constexpr int kThreads = kSide * kSide;
constexpr int kBins = 32;  // of a side whose weights are in shared memory at once
template <class Real>
constexpr int kChannels = 128 / sizeof(Real);

// A region's map, and the lines that it may have taps on.
struct Reach {
  Source source;
  int32_t top, bottom, left, right;
};

template <class Real>
struct FindReach {
  Pooling<Real> pooling;
  Reach* reaches;  // [frame, box]

  static FA_DEVICE void lines(const SampledSide<Real>& side, int32_t bins, int32_t& first,
                              int32_t& last) {
    const bool inverted = side.bin_size < 0;
    const Real low = side.position(inverted ? bins - 1 : 0, 0);
    const Real high = side.position(inverted ? 0 : bins - 1, side.samples - 1);
    first = side.line_at(max_of<Real>(low, 0)), last = side.line_at(max_of<Real>(high, 0)) + 1;
  }

  FA_DEVICE void operator()(int64_t number) const {
    const int64_t frame = number / pooling.num_boxes(), box = number % pooling.num_boxes();
    Reach reach{pooling.source(box)};
    const int32_t level = reach.source.level;
    const auto region = level >= 0 ? pooling.region(box, int32_t(frame), level) : Region<Real>{};
    if (region.is_sampled()) {
      lines(region.y, pooling.bins_y, reach.top, reach.bottom);
      lines(region.x, pooling.bins_x, reach.left, reach.right);
    } else {
      reach.source.level = -1;
    }
    reaches[number] = reach;
  }
};

struct Tile {
  int32_t level, image, frame, top, left;
  int64_t first_channel;
};

template <class Real>
struct Shared {
  Real down[kBins][kSide], across[kBins][kSide];  // each bin's weight on each line of the tile
  uint32_t reaching[kThreads / kWarp];
};

template <class Real>
FA_DEVICE void weigh(const SampledSide<Real>& side, int32_t bin, int32_t first_line,
                     Real* weights) {
  for (int i = 0; i < kSide; ++i) weights[i] = 0;
  side.for_each_tap(bin, [&](int32_t line, Real weight) {
    if (line >= first_line && line - first_line < kSide) weights[line - first_line] = weight;
  });
}

// Bit i tells whether bin i has a tap on the line.
template <class Real>
FA_DEVICE uint32_t bins_on(const Real (&weights)[kBins][kSide], int bins, int line) {
  uint32_t bits = 0;
  for (int i = 0; i < bins; ++i) bits |= uint32_t(weights[i][line] != 0) << i;
  return bits;
}

template <class Real>
FA_DEVICE void add_region(const RoiAlignBackwardParams<Real>& params, const Tile& tile, int64_t box,
                          int channels, Real (&sums)[kChannels<Real>]) {
  Shared<Real>& shared = block_shared<Shared<Real>>();
  const Pooling<Real>& pooling = params.pooling;
  const FeatureView& grad = params.grad;
  const int y = threadIdx.x / kSide, x = threadIdx.x % kSide;
  // Bins are added row by row, so a row that takes several rounds goes alone.
  const int rows_at_once = pooling.bins_x <= kBins ? kBins : 1;
  for (int first_y = 0; first_y < pooling.bins_y; first_y += rows_at_once) {
    for (int first_x = 0; first_x < pooling.bins_x; first_x += kBins) {
      const int rows = lesser(pooling.bins_y - first_y, rows_at_once);
      const int columns = lesser(pooling.bins_x - first_x, kBins);
      if (const bool down = warp_id() == 0; warp_id() < 2 && lane_id() < (down ? rows : columns)) {
        const Region<Real> region = pooling.region(box, tile.frame, tile.level);
        if (down) weigh(region.y, first_y + lane_id(), tile.top, shared.down[lane_id()]);
        if (!down) weigh(region.x, first_x + lane_id(), tile.left, shared.across[lane_id()]);
      }
      __syncthreads();
      const uint32_t across = bins_on(shared.across, columns, x);
      for (uint32_t down = bins_on(shared.down, rows, y); down != 0; down &= down - 1) {
        for (uint32_t rest = across; rest != 0; rest &= rest - 1) {
          const int row = __ffs(down) - 1, column = __ffs(rest) - 1;
          const Real weight = shared.down[row][y] * shared.across[column][x];
          const int64_t at = grad.plane(box, tile.first_channel, tile.frame) +
                             (first_y + row) * grad.y_stride + (first_x + column) * grad.x_stride;
          const auto add = [&](auto value) {
#pragma unroll
            for (int i = 0; i < kChannels<Real>; ++i) {
              if (i < channels) sums[i] = sums[i] + weight * value(at + i * grad.channel_stride);
            }
          };
          if (grad.dtype == DType::Float32) {
            add([&](int64_t offset) { return Real(grad.as<float>()[offset]); });
          } else {
            add([&](int64_t offset) { return grad.real<Real>(offset); });
          }
        }
      }
      __syncthreads();
    }
  }
}

template <class Real>
FA_DEVICE void fill_tile(const RoiAlignBackwardParams<Real>& params, const Reach* reaches,
                         const Tile& tile) {
  Shared<Real>& shared = block_shared<Shared<Real>>();
  const Pooling<Real>& pooling = params.pooling;
  const int channels = int(lesser(pooling.channels - tile.first_channel, kChannels<Real>));
  const bool numbered = pooling.image_numbers.data != nullptr;
  const int64_t begin = numbered ? 0 : tile.image * pooling.rows;
  const int64_t end = numbered ? pooling.num_boxes() : begin + pooling.rows;
  Real sums[kChannels<Real>] = {};
  for (int64_t first = begin; first < end; first += kThreads) {
    bool near = false;
    if (first + threadIdx.x < end) {
      const Reach& reach = reaches[tile.frame * pooling.num_boxes() + first + threadIdx.x];
      near = reach.source.level == tile.level && reach.source.image == tile.image &&
             reach.bottom >= tile.top && reach.top - kSide < tile.top && reach.right >= tile.left &&
             reach.left - kSide < tile.left;
    }
    if (!__syncthreads_or(near)) continue;
    const uint32_t votes = __ballot_sync(kAllLanes, near);
    if (lane_id() == 0) shared.reaching[warp_id()] = votes;
    __syncthreads();
    for (int warp = 0; warp < kThreads / kWarp; ++warp) {
      for (uint32_t bits = shared.reaching[warp]; bits != 0; bits &= bits - 1) {
        add_region(params, tile, first + warp * kWarp + __ffs(bits) - 1, channels, sums);
      }
    }
  }
  const int64_t y = int64_t(tile.top) + threadIdx.x / kSide,
                x = int64_t(tile.left) + threadIdx.x % kSide;
  if (y >= pooling.levels[tile.level].height || x >= pooling.levels[tile.level].width) return;
  const FeatureView map = params.map(tile.level);
  Real* out = params.out + params.starts[tile.level] + y * map.y_stride + x * map.x_stride +
              map.plane(tile.image, tile.first_channel, tile.frame);
#pragma unroll
  for (int i = 0; i < kChannels<Real>; ++i) {
    if (i < channels) out[i * map.channel_stride] = sums[i];
  }
}

template <class Real>
FA_INLINE int64_t tasks_of(const Pooling<Real>& pooling, int level) {
  const int64_t height = pooling.levels[level].height, width = pooling.levels[level].width;
  if (height == 0 || width == 0) return 0;
  return pooling.images * pooling.frames * ceil_div(pooling.channels, kChannels<Real>) *
         ceil_div(height, kSide) * ceil_div(width, kSide);
}

template <class Real>
__global__ void __launch_bounds__(kThreads, 2)
    roi_align_backward_kernel(const __grid_constant__ RoiAlignBackwardParams<Real> params,
                              const Reach* reaches, int64_t tasks) {
  const Pooling<Real>& pooling = params.pooling;
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    // The coarse levels go first, since more regions reach each of their tiles.
    Tile tile{pooling.num_levels - 1};
    int64_t rest = task;
    while (rest >= tasks_of(pooling, tile.level)) rest -= tasks_of(pooling, tile.level--);
    const auto digit = [&](int64_t base) {
      const int64_t value = rest % base;
      rest /= base;
      return value;
    };
    tile.left = int32_t(kSide * digit(ceil_div<int64_t>(pooling.levels[tile.level].width, kSide)));
    tile.top = int32_t(kSide * digit(ceil_div<int64_t>(pooling.levels[tile.level].height, kSide)));
    tile.first_channel = kChannels<Real> * digit(ceil_div(pooling.channels, kChannels<Real>));
    tile.frame = int32_t(digit(pooling.frames));
    tile.image = int32_t(rest);
    fill_tile(params, reaches, tile);
  }
}

}  // namespace

template <class Real>
void roi_align_backward(const RoiAlignBackwardParams<Real>& params, Runtime& runtime) {
  const Pooling<Real>& pooling = params.pooling;
  if (params.starts[pooling.num_levels] == 0) return;
  const int64_t regions = pooling.num_boxes() * pooling.frames;
  const Launcher launcher(runtime);
  FindReach<Real> find{pooling};
  Workspace workspace;
  workspace.reserve(find.reaches, regions);
  workspace.commit(launcher, runtime);
  run_elementwise(find, regions, nullptr, runtime);
  int64_t tasks = 0;
  for (int level = 0; level < pooling.num_levels; ++level) tasks += tasks_of(pooling, level);
  launcher.launch(roi_align_backward_kernel<Real>, tasks, kThreads, params, find.reaches, tasks);
}

FA_INSTANTIATE(roi_align_backward);

}  // namespace fastanchors::cuda
