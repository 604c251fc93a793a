// A thread owns some channels of one pixel, and adds the regions that reach it in the order of
// their boxes. So there are no atomic sums, and the bits are the CPU's on every run.
#include "core/roi_align.h"
#include "cuda/elementwise.cuh"
#include "cuda/kernels.h"
#include "cuda/reader.cuh"

namespace fastanchors::cuda {
namespace {

constexpr int kSide = 16;  // of a block's tile of pixels
constexpr int kThreads = kSide * kSide;
constexpr int kWarps = kThreads / kWarp;
constexpr int kBins = kWarp / 2;  // along each side of a piece
constexpr int kChannels = 16;     // of a task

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

// Some of a region's bins, usually all, as they fall on the tile. Index 0 is for y, and 1 for x.
template <class Real>
struct Piece {
  int32_t box, first_y, first_x;
  int64_t offset;                 // of its first bin in the gradient
  Real weights[2][kBins][kSide];  // of each bin on each line
  uint32_t bins_on[2][kSide];     // bit i: whether bin i has a tap on the line
};

template <class Real>
struct Shared {
  Tile tile;  // here, to leave the registers to the sums
  Piece<Real> pieces[kWarps];
  uint32_t reaching[kWarps];
};

// The sums of one thread's pixel. Pieces wait until each warp has one to prepare.
template <class Real>
class Pixel {
 public:
  FA_DEVICE Pixel(const RoiAlignBackwardParams<Real>& params, const Tile& tile)
      : params_(params),
        tile_(tile),
        channels_(int(lesser(params.pooling.channels - tile.first_channel, kChannels))) {}

  // The whole block calls this and `finish`.
  FA_DEVICE void add(int32_t box) {
    const Pooling<Real>& pooling = params_.pooling;
    for (int32_t y = 0, x = 0; y < pooling.bins_y;) {
      if (threadIdx.x == waiting_++ * kWarp) {
        Piece<Real>& piece = block_shared<Shared<Real>>().pieces[warp_id()];
        piece.box = box, piece.first_y = y, piece.first_x = x;
      }
      if (waiting_ == kWarps) add_waiting();
      if ((x += kBins) >= pooling.bins_x) x = 0, y += rows_of_piece();
    }
  }

  FA_DEVICE void finish() {
    if (waiting_ > 0) add_waiting();
    const int64_t y = int64_t(tile_.top) + row(), x = int64_t(tile_.left) + column();
    const auto& level = params_.pooling.levels[tile_.level];
    if (y >= level.height || x >= level.width) return;
    const FeatureView map = params_.map(tile_.level);
    Real* out = params_.out + params_.starts[tile_.level] + y * map.y_stride + x * map.x_stride +
                map.plane(tile_.image, tile_.first_channel, tile_.frame);
    constexpr int kWide = 16 / sizeof(Real);
    if (params_.channels_last && params_.pooling.channels % kWide == 0) {
      struct alignas(16) Wide {
        Real values[kWide];
      };
#pragma unroll
      for (int i = 0; i < kChannels; i += kWide) {
        Wide wide;
#pragma unroll
        for (int j = 0; j < kWide; ++j) wide.values[j] = sums_[i + j];
        if (i < channels_) *reinterpret_cast<Wide*>(out + i) = wide;
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      if (i < channels_) out[i * map.channel_stride] = sums_[i];
    }
  }

 private:
  // A warp has 4 rows of 8 pixels, which fewer regions reach than 2 rows of 16.
  static FA_DEVICE int row() { return warp_id() / 2 * 4 + lane_id() / 8; }
  static FA_DEVICE int column() { return warp_id() % 2 * 8 + lane_id() % 8; }

  // Bins are added row by row, so a row that takes several pieces shares none.
  FA_DEVICE int rows_of_piece() const { return params_.pooling.bins_x <= kBins ? kBins : 1; }

  // Half of the warp takes each side.
  FA_DEVICE void prepare(Piece<Real>& piece) const {
    static_assert(kBins == kSide);
    __syncwarp();
    const Pooling<Real>& pooling = params_.pooling;
    const FeatureView& grad = params_.grad;
    const int axis = lane_id() / kBins, mine = lane_id() % kBins;
    const int bins = axis ? lesser(pooling.bins_x - piece.first_x, kBins)
                          : lesser(pooling.bins_y - piece.first_y, rows_of_piece());
    if (mine < bins) {
      const Region<Real> region = pooling.region(piece.box, tile_.frame, tile_.level);
      const SampledSide<Real> side{
          axis ? region.x.start : region.y.start, axis ? region.x.bin_size : region.y.bin_size,
          axis ? region.x.samples : region.y.samples, axis ? region.x.lines : region.y.lines};
      const int32_t first = axis ? tile_.left : tile_.top;
      Real* weights = piece.weights[axis][mine];
      for (int i = 0; i < kSide; ++i) weights[i] = 0;
      side.for_each_tap((axis ? piece.first_x : piece.first_y) + mine,
                        [&](int32_t line, Real weight) {
                          if (line >= first && line - first < kSide) weights[line - first] = weight;
                        });
    }
    __syncwarp();
    uint32_t bits = 0;
    for (int i = 0; i < bins; ++i) bits |= uint32_t(piece.weights[axis][i][mine] != 0) << i;
    piece.bins_on[axis][mine] = bits;
    if (lane_id() == 0) {
      piece.offset = grad.plane(piece.box, tile_.first_channel, tile_.frame) +
                     piece.first_y * grad.y_stride + piece.first_x * grad.x_stride;
    }
  }

  FA_DEVICE void add_bin(int64_t offset, Real weight) {
    const FeatureView& grad = params_.grad;
    with_reader<Real>(grad, offset, [&](auto read) {
      const auto add_up_to = [&](int channels) {
        int64_t at = 0;
#pragma unroll
        for (int i = 0; i < kChannels; ++i, at += grad.channel_stride) {
          if (i < channels) sums_[i] = sums_[i] + weight * read(at);
        }
      };
      channels_ == kChannels ? add_up_to(kChannels) : add_up_to(channels_);
    });
  }

  FA_DEVICE void add_waiting() {
    Shared<Real>& shared = block_shared<Shared<Real>>();
    if (threadIdx.x < waiting_ * kWarp) prepare(shared.pieces[warp_id()]);
    __syncthreads();
    for (uint32_t i = 0; i < waiting_; ++i) {
      const Piece<Real>& piece = shared.pieces[i];
      const uint32_t across = piece.bins_on[1][column()];
      uint32_t down = across != 0 ? piece.bins_on[0][row()] : 0;
      for (uint32_t rest = across; down != 0;) {
        const int y = __ffs(down) - 1, x = __ffs(rest) - 1;
        add_bin(piece.offset + y * params_.grad.y_stride + x * params_.grad.x_stride,
                piece.weights[0][y][row()] * piece.weights[1][x][column()]);
        if ((rest &= rest - 1) == 0) rest = across, down &= down - 1;
      }
    }
    __syncthreads();
    waiting_ = 0;
  }

  const RoiAlignBackwardParams<Real>& params_;
  const Tile& tile_;
  const int channels_;
  uint32_t waiting_ = 0;
  Real sums_[kChannels] = {};
};

template <class Real>
FA_DEVICE void fill_tile(const RoiAlignBackwardParams<Real>& params, const Reach* reaches,
                         const Tile& tile) {
  Shared<Real>& shared = block_shared<Shared<Real>>();
  const Pooling<Real>& pooling = params.pooling;
  const bool numbered = pooling.image_numbers.data != nullptr;
  const int64_t begin = numbered ? 0 : tile.image * pooling.rows;
  const int64_t end = numbered ? pooling.num_boxes() : begin + pooling.rows;
  Pixel<Real> pixel(params, tile);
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
#pragma unroll 1
    for (int warp = 0; warp < kWarps; ++warp) {
      for (uint32_t bits = shared.reaching[warp]; bits != 0; bits &= bits - 1) {
        pixel.add(int32_t(first) + warp * kWarp + __ffs(bits) - 1);
      }
    }
  }
  pixel.finish();
}

template <class Real>
FA_INLINE int64_t tasks_of(const Pooling<Real>& pooling, int level) {
  const int64_t height = pooling.levels[level].height, width = pooling.levels[level].width;
  if (height == 0 || width == 0) return 0;
  return pooling.images * pooling.frames * ceil_div(pooling.channels, kChannels) *
         ceil_div(height, kSide) * ceil_div(width, kSide);
}

template <class Real>
__global__ void __launch_bounds__(kThreads, sizeof(Real) == 4 ? 3 : 2)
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
    tile.first_channel = kChannels * digit(ceil_div(pooling.channels, kChannels));
    tile.frame = int32_t(digit(pooling.frames));
    tile.image = int32_t(rest);
    Tile& shared = block_shared<Shared<Real>>().tile;
    if (threadIdx.x == 0) shared = tile;
    __syncthreads();
    fill_tile(params, reaches, shared);
    __syncthreads();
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
