// A block pools some channels of one region. It works out the region's taps once, in shared memory.
#include "core/roi_align.h"
#include "cuda/kernels.h"
#include "cuda/launch.cuh"
#include "cuda/reader.cuh"
#include "cuda/threads.cuh"

namespace fastanchors::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kEach = 8;    // channels of a thread, which share the cost of each tap
constexpr int kGroups = 8;  // threads whose channels interleave
constexpr int kChunk = kEach * kGroups;
constexpr int kChannels = 2 * kChunk;  // of a task
constexpr int kBins = 64;              // of a side in the table
constexpr int kTaps = 512;             // of a side in the table

// A bin's taps are read `Together`, with no branch between them, so that their loads overlap. Spare
// places repeat a line, with weight 0.
template <class Real, int Together>
struct TapTable {
  int32_t counts[kBins];
  int64_t offsets[kTaps];  // of the lines in the map
  Real weights[kTaps];

  // A warp fills it, with an equal share for each bin. False if this lane's did not fit.
  FA_DEVICE bool fill(const SampledSide<Real>& side, int bins, int64_t stride) {
    if (bins > kBins) return false;
    const int room = kTaps / bins / Together * Together;
    for (int bin = lane_id(); bin < bins; bin += kWarp) {
      int count = 0;
      const auto add = [&](int64_t offset, Real weight) {
        const int at = count++ * bins + bin;
        if (count <= room) offsets[at] = offset, weights[at] = weight;
      };
      side.for_each_tap(bin, [&](int32_t line, Real weight) { add(line * stride, weight); });
      if (count > room) return false;
      while (count % Together != 0) add(offsets[bin], 0);
      counts[bin] = count;
    }
    return true;
  }

  template <class Visit>
  FA_DEVICE void for_each_tap(int bin, int bins, Visit visit) const {
    const int end = counts[bin] * bins;
#pragma unroll 1
    for (int at = bin; at < end;) {
#pragma unroll
      for (int i = 0; i < Together; ++i, at += bins) visit(offsets[at], weights[at]);
    }
  }
};

template <class Real>
struct Shared {
  Source source;
  Region<Real> region;
  TapTable<Real, 1> down;
  TapTable<Real, 4> across;
};

// `down(visit)` and `across(visit)` give a bin's taps. `pixel(offset, i)` reads channel i there.
template <class Real, class Down, class Across, class Pixel>
FA_DEVICE void pool_bin(Real (&bin)[kEach], Down down, Across across, Pixel pixel) {
  down([&](int64_t row, Real row_weight) {
    Real sums[kEach] = {};
    across([&](int64_t column, Real weight) {
      // A spare tap adds 0 even to an infinite pixel. A `?:` here would become a branch.
      const BitsOf<Real> keep = BitsOf<Real>(0) - (weight != 0);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const Real product = weight * pixel(row + column, i);
        sums[i] = sums[i] + bit_cast<Real>(bit_cast<BitsOf<Real>>(product) & keep);
      }
    });
#pragma unroll
    for (int i = 0; i < kEach; ++i) bin[i] = bin[i] + row_weight * sums[i];
  });
}

// One bin of every `kGroups`th channel from `channel` on. `tabled` says that the tables are whole.
template <class Real>
FA_DEVICE void pool_channels(const RoiAlignParams<Real>& params, bool tabled, int32_t frame,
                             int64_t channel, int count, uint32_t bin, Real (&values)[kEach]) {
  const Shared<Real>& shared = block_shared<Shared<Real>>();
  const FeatureView& map = params.maps[shared.source.level];
  const int bins_y = params.pooling.bins_y, bins_x = params.pooling.bins_x;
  const int y = int(bin / bins_x), x = int(bin - uint32_t(y) * bins_x);
  const int64_t plane = map.plane(shared.source.image, channel, frame);
  const int64_t step = kGroups * map.channel_stride;
  const auto down = [&](auto visit) { shared.down.for_each_tap(y, bins_y, visit); };
  const auto across = [&](auto visit) { shared.across.for_each_tap(x, bins_x, visit); };
  const auto place = [&](int i) { return lesser(i, count - 1) * step; };
  if (tabled) {
    return with_reader<Real>(map, plane, [&](auto read) {
      pool_bin(values, down, across, [&](int64_t at, int i) { return read(at + place(i)); });
    });
  }
  const auto any = [&](int64_t at, int i) { return map.real<Real>(plane + at + place(i)); };
  const auto afresh = [](const SampledSide<Real>& side, int index, int64_t stride) {
    return [&side, index, stride](auto visit) {
      side.for_each_tap(index, [&](int32_t line, Real weight) { visit(line * stride, weight); });
    };
  };
  pool_bin(values, afresh(shared.region.y, y, map.y_stride),
           afresh(shared.region.x, x, map.x_stride), any);
}

template <class Real>
FA_DEVICE void pool_task(const RoiAlignParams<Real>& params, int64_t box, int32_t frame,
                         int64_t first_channel) {
  Shared<Real>& shared = block_shared<Shared<Real>>();
  const Pooling<Real>& pooling = params.pooling;
  bool fits = true;
  if (warp_id() < 2) {
    const Source source = pooling.source(box);
    const auto region = source.exists() ? pooling.region(box, frame, source.level) : Region<Real>{};
    if (threadIdx.x == 0) shared.source = source, shared.region = region;
    if (region.is_sampled()) {
      const FeatureView& map = params.maps[source.level];
      fits = warp_id() == 0 ? shared.down.fill(region.y, pooling.bins_y, map.y_stride)
                            : shared.across.fill(region.x, pooling.bins_x, map.x_stride);
    }
  }
  const bool tabled = !__syncthreads_or(!fits), sampled = shared.region.is_sampled();

  // Neighbouring threads read neighbouring values, in either layout.
  const bool by_channel = sampled && params.maps[shared.source.level].channel_stride == 1;
  const int channels = int(lesser(pooling.channels - first_channel, kChannels));
  const int groups = ceil_div(channels, kChunk) * kGroups;
  const int64_t plane = pooling.frames * pooling.bins();
  constexpr int kBinsAtOnce = 1 << 20;  // so that an item's number fits an int
  for (int64_t first_bin = 0; first_bin < pooling.bins(); first_bin += kBinsAtOnce) {
    const int bins = int(lesser(pooling.bins() - first_bin, kBinsAtOnce));
    for (int item = threadIdx.x; item < groups * bins; item += kThreads) {
      const int rest = by_channel ? item / kGroups : item, outer = rest / bins;
      const int group = by_channel ? outer * kGroups + item % kGroups : outer;
      const int channel = group / kGroups * kChunk + group % kGroups;
      if (channel >= channels) continue;
      const int count = lesser(ceil_div(channels - channel, kGroups), kEach);
      const uint32_t bin = uint32_t(first_bin) + (rest - outer * bins);
      Real values[kEach] = {};
      if (sampled)
        pool_channels(params, tabled, frame, first_channel + channel, count, bin, values);
      const int64_t at =
          (box * pooling.channels + first_channel + channel) * plane + frame * pooling.bins() + bin;
      params.out.with_writer([&](auto write) {
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
          if (i < count) write(at + i * kGroups * plane, values[i]);
        }
      });
    }
  }
  __syncthreads();
}

template <class Real>
__global__ void __launch_bounds__(kThreads, sizeof(Real) == 4 ? 2 : 1)
    roi_align_kernel(const __grid_constant__ RoiAlignParams<Real> params, int64_t tasks) {
  const int64_t parts = ceil_div(params.pooling.channels, kChannels),
                frames = params.pooling.frames;
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    const int64_t region = task / parts;
    pool_task(params, region / frames, int32_t(region % frames), task % parts * kChannels);
  }
}

}  // namespace

template <class Real>
void roi_align(const RoiAlignParams<Real>& params, Runtime& runtime) {
  const Pooling<Real>& pooling = params.pooling;
  const int64_t tasks =
      pooling.num_boxes() * pooling.frames * ceil_div(pooling.channels, kChannels);
  Launcher(runtime).launch(roi_align_kernel<Real>, tasks, kThreads, params, tasks);
}

FA_INSTANTIATE(roi_align);

}  // namespace fastanchors::cuda
