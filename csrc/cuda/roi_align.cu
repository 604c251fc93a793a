// A block pools some channels of one region. It works out the region's taps once, in shared memory.
#include "core/roi_align.h"
#include "cuda/kernels.h"
#include "cuda/launch.cuh"
#include "cuda/threads.cuh"

namespace fastanchors::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kChannels = 64;  // of a task
constexpr int kBins = 64;      // of a side in the table, and of the values that wait to be written
constexpr int kTaps = 512;     // of a side in the table

template <class Real>
struct TapTable {
  int32_t counts[kBins], lines[kTaps];
  Real weights[kTaps];

  // Each bin has `room` places. Returns whether they were enough.
  FA_DEVICE bool fill(const SampledSide<Real>& side, int bin, int room) {
    int count = 0;
    side.for_each_tap(bin, [&](int32_t line, Real weight) {
      if (count < room) lines[bin * room + count] = line, weights[bin * room + count] = weight;
      ++count;
    });
    counts[bin] = count;
    return count <= room;
  }

  template <class Visit>
  FA_DEVICE void for_each_tap(int bin, int room, Visit visit) const {
    const int end = bin * room + counts[bin];
    for (int i = bin * room; i < end; ++i) visit(lines[i], weights[i]);
  }
};

template <class Real>
struct Shared {
  TapTable<Real> down, across;
  Real values[kChannels][kBins + 1];
};

// `down(visit)` and `across(visit)` give a bin's taps, and `pixel(offset)` reads the map.
template <class Real, class Down, class Across, class Pixel>
FA_DEVICE Real pool_bin(const FeatureView& map, Down down, Across across, Pixel pixel) {
  Real bin = 0;
  down([&](int32_t y, Real row_weight) {
    Real sum = 0;
    across([&](int32_t x, Real weight) {
      sum = sum + weight * pixel(y * map.y_stride + x * map.x_stride);
    });
    bin = bin + row_weight * sum;
  });
  return bin;
}

template <class Real>
FA_DEVICE void pool_task(const RoiAlignParams<Real>& params, int64_t box, int32_t frame,
                         int64_t first_channel) {
  Shared<Real>& shared = block_shared<Shared<Real>>();
  const Pooling<Real>& pooling = params.pooling;
  const Source source = pooling.source(box);
  const auto region = source.exists() ? pooling.region(box, frame, source.level) : Region<Real>{};
  const FeatureView& map = params.maps[greater(source.level, 0)];
  const int bins_y = pooling.bins_y, bins_x = pooling.bins_x;
  const int room_y = kTaps / bins_y, room_x = kTaps / bins_x;

  bool fits = bins_y <= kBins && bins_x <= kBins;
  if (const int bin = threadIdx.x % kBins; fits && region.is_sampled()) {
    if (threadIdx.x / kBins == 0 && bin < bins_y) fits = shared.down.fill(region.y, bin, room_y);
    if (threadIdx.x / kBins == 1 && bin < bins_x) fits = shared.across.fill(region.x, bin, room_x);
  }
  const bool tabled = !__syncthreads_or(!fits);

  const int channels = int(lesser(pooling.channels - first_channel, kChannels));
  for (int64_t first_bin = 0; first_bin < pooling.bins(); first_bin += kBins) {
    const int bins = int(lesser(pooling.bins() - first_bin, kBins));
    // Neighbouring threads read neighbouring values, in either layout.
    const bool by_channel = map.channel_stride == 1;
    for (int i = threadIdx.x; i < channels * bins; i += kThreads) {
      const int inner = by_channel ? channels : bins, slow = i / inner, fast = i - slow * inner;
      const int channel = by_channel ? fast : slow, place = by_channel ? slow : fast;
      const uint32_t bin = uint32_t(first_bin) + place;
      const int y = int(bin / bins_x), x = int(bin % bins_x);
      Real value = 0;
      if (region.is_sampled()) {
        const int64_t plane = map.plane(source.image, first_channel + channel, frame);
        const auto down = [&](auto visit) { shared.down.for_each_tap(y, room_y, visit); };
        const auto across = [&](auto visit) { shared.across.for_each_tap(x, room_x, visit); };
        const auto any = [&](int64_t at) { return map.real<Real>(plane + at); };
        if (!tabled) {
          value = pool_bin<Real>(
              map, [&](auto visit) { region.y.for_each_tap(y, visit); },
              [&](auto visit) { region.x.for_each_tap(x, visit); }, any);
        } else if (map.dtype == DType::Float32) {
          const float* pixels = map.as<float>() + plane;
          value = pool_bin<Real>(map, down, across, [&](int64_t at) { return Real(pixels[at]); });
        } else {
          value = pool_bin<Real>(map, down, across, any);
        }
      }
      shared.values[channel][place] = value;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < channels * bins; i += kThreads) {
      const int channel = i / bins, place = i - channel * bins;
      const int64_t plane =
          (box * pooling.channels + first_channel + channel) * pooling.frames + frame;
      params.out.write(plane * pooling.bins() + first_bin + place, &shared.values[channel][place],
                       1);
    }
    __syncthreads();
  }
}

template <class Real>
__global__ void __launch_bounds__(kThreads, 2)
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
