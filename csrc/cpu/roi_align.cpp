#include "core/roi_align.h"

#include "cpu/common/pages.h"
#include "cpu/kernels.h"
#include "cpu/pool/blocks.h"

namespace fastanchors::FA_ISA {
namespace {

// So many blocks of a pixel are read at once from a map that needs no rearranging.
constexpr int64_t kBlocksInPlace = 8;
// Ordering regions for the cache costs more than it saves if each gives no more values than this.
constexpr int64_t kFewValues = 256;

template <class Real, int Width>
struct Forward {
  const RoiAlignParams<Real>& params;
  const Pooling<Real>& pooling;
  const Plan<Real>& plan;

  // Writes [block, bin] to `out`.
  void pool(int64_t first_bin, const Blocks<const Real> map, int64_t blocks, Real* out) const {
    using Sum = Block<Real, Width>;
    const int64_t* down = &plan.tap_starts[first_bin];
    const int64_t *across = down + pooling.bins_y, block_size = pooling.bins() * Width;
    const Tap<Real>* taps = plan.taps.data();
    for (int32_t y = 0; y < pooling.bins_y; ++y) {
      const Tap<Real>*const top = taps + down[y], *const bottom = taps + down[y + 1];
      for (int32_t x = 0; x < pooling.bins_x; ++x, out += Width) {
        const Tap<Real>*const left = taps + across[x], *const right = taps + across[x + 1];
        const auto pool_bin = [&](auto columns) FA_BODY {
          for (int64_t block = 0; block < blocks; ++block) {
            Sum bin{};
            for (const Tap<Real>* row = top; row < bottom; ++row) {
              const Real* pixels = map.data + block * map.block_stride + row->line * map.y_stride;
              Sum sum{};
              for (int64_t i = 0; i < columns; ++i) {
                sum.add(left[i].weight, Sum::at(pixels + left[i].line * map.x_stride));
              }
              bin.add(row->weight, sum);
            }
            bin.put(out + block * block_size);
          }
        };
        switch (right - left) {
          case 2:
            pool_bin(std::integral_constant<int, 2>());
            break;
          case 3:
            pool_bin(std::integral_constant<int, 3>());
            break;
          case 4:
            pool_bin(std::integral_constant<int, 4>());
            break;
          default:
            pool_bin(right - left);
        }
      }
    }
  }

  void write(const Real* bins, int channels, int64_t offset, Scratch<Real>& spare) const {
    const int64_t count = pooling.bins(), stride = pooling.frames * count;
    if (holds<Real>({nullptr, params.out.dtype})) {
      return write_blocks<Width>(bins, channels, count, params.out.template at<Real>(offset),
                                 stride, 1);
    }
    Real* planes = spare.reserve(channels * count);
    write_blocks<Width>(bins, channels, count, planes, count, 1);
    if (stride == count) return params.out.write(offset, planes, channels * count);
    for (int i = 0; i < channels; ++i)
      params.out.write(offset + i * stride, planes + i * count, count);
  }

  void pool_window(const Window& window, Range channels, PoolScratch<Real>& scratch) const {
    const FeatureView& map = params.maps[window.level];
    const int64_t plane = map.plane(window.image, channels.begin, window.frame);
    Blocks<const Real> pixels;
    if (window.in_place) {
      pixels = {map.as<Real>() + plane, map.y_stride, map.x_stride, Width * map.channel_stride};
    } else {
      Real* copy = scratch.window.reserve(window.pixels() * Width);
      read_window<Width>(window, map, plane, int(channels.size()), copy, scratch.spare);
      pixels = {copy, int64_t(window.columns.count) * Width, Width, 0};
    }
    const int64_t blocks = divide_up(channels.size(), Width), bins = pooling.bins();
    // Blocks of one channel, or of one bin, lie as the result does.
    const bool is_result = (Width == 1 || (bins == 1 && channels.size() % Width == 0)) &&
                           pooling.frames == 1 && holds<Real>({nullptr, params.out.dtype});
    Real* pooled = scratch.bins.reserve(blocks * bins * Width);
    for (int64_t i = window.regions.begin; i < window.regions.end; ++i) {
      if (is_result) {
        const int64_t to = (plan.regions[i].box * pooling.channels + channels.begin) * bins;
        pool(plan.regions[i].first_bin, pixels, blocks, params.out.template at<Real>(to));
        continue;
      }
      pool(plan.regions[i].first_bin, pixels, blocks, pooled);
      for (int64_t first = channels.begin; first < channels.end; first += Width) {
        const int64_t to = (plan.regions[i].box * pooling.channels + first) * pooling.frames;
        write(pooled + (first - channels.begin) * bins,
              int(std::min<int64_t>(Width, channels.end - first)), (to + window.frame) * bins,
              scratch.spare);
      }
    }
  }

  void clear(int64_t region) const {
    const int64_t frames = pooling.frames, bytes = pooling.bins() * element_bytes(params.out.dtype);
    char* first = params.out.template at<char>(
        (region / frames * frames * pooling.channels + region % frames) * bytes);
    if (frames == 1) return void(memset(first, 0, pooling.channels * bytes));
    for (int64_t i = 0; i < pooling.channels; ++i) memset(first + i * frames * bytes, 0, bytes);
  }

  static void run(const RoiAlignParams<Real>& params, Runtime& runtime) {
    const Pooling<Real>& pooling = params.pooling;
    uint32_t in_place = 0;
    for (int i = 0; i < pooling.num_levels; ++i) {
      in_place |= Block<Real, Width>::fills(params.maps[i], pooling.channels) << i;
    }
    const bool keep_order = pooling.bins() * pooling.channels <= kFewValues;
    const Plan<Real> plan(pooling, in_place, keep_order);
    runtime.count("regions left in order", keep_order);
    runtime.count("pooling windows", int64_t(plan.windows.size()));
    const Forward forward{params, pooling, plan};
    const int64_t windows = int64_t(plan.windows.size()),
                  blocks = divide_up(pooling.channels, Width);
    const int64_t values = pooling.num_boxes() * pooling.frames * pooling.bins() * pooling.channels;
    const double nanoseconds =
        0.1 * plan.products * double(pooling.channels) + 0.3 * double(values);
    prefer_huge_pages(params.out.data, values * element_bytes(params.out.dtype));

    const int64_t tasks = windows * blocks + int64_t(plan.blank.size());
    run_pool_tasks<Real>(runtime, nanoseconds, tasks, [&](int64_t task, auto& scratch) {
      if (task >= windows * blocks) return forward.clear(plan.blank[task - windows * blocks]);
      const Window& window = plan.windows[task / blocks];
      const int64_t block = task % blocks, together = window.in_place ? kBlocksInPlace : 1;
      if (block % together != 0) return;
      const int64_t end = std::min((block + together) * Width, pooling.channels);
      forward.pool_window(window, {block * Width, end}, scratch);
    });
  }
};

}  // namespace

template <class Real>
void roi_align(const RoiAlignParams<Real>& params, Runtime& runtime) {
  if (params.pooling.channels > kFewChannels) {
    Forward<Real, kWideBlock>::run(params, runtime);
  } else if (params.pooling.channels > 0) {
    Forward<Real, 1>::run(params, runtime);
  }
}

FA_INSTANTIATE(roi_align);

}  // namespace fastanchors::FA_ISA
