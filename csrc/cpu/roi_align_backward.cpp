// A task owns some channels of one map, and adds its regions in the order of their boxes. So the
// result does not depend on the threads.
#include "core/roi_align.h"
#include "cpu/common/pages.h"
#include "cpu/kernels.h"
#include "cpu/pool/blocks.h"

namespace fastanchors::FA_ISA {
namespace {

template <class Real, int Width>
struct Backward {
  const RoiAlignBackwardParams<Real>& params;
  const Pooling<Real>& pooling;
  const Plan<Real>& plan;

  void spread(int64_t first_bin, const Real* bins, const Blocks<Real> map) const {
    using Sum = Block<Real, Width>;
    const int64_t* down = &plan.tap_starts[first_bin];
    const int64_t* across = down + pooling.bins_y;
    const Tap<Real>* taps = plan.taps.data();
    for (int32_t y = 0; y < pooling.bins_y; ++y) {
      const Tap<Real>*const top = taps + down[y], *const bottom = taps + down[y + 1];
      for (int32_t x = 0; x < pooling.bins_x; ++x, bins += Width) {
        const Tap<Real>*const left = taps + across[x], *const right = taps + across[x + 1];
        const Sum bin = Sum::at(bins);
        for (const Tap<Real>* row = top; row < bottom; ++row) {
          Real* const pixels = map.data + row->line * map.y_stride;
          const Real row_weight = row->weight;
          for (const Tap<Real>* column = left; column < right; ++column) {
            Real* const pixel = pixels + column->line * map.x_stride;
            Sum sum = Sum::at(pixel);
            sum.add(row_weight * column->weight, bin);
            sum.put(pixel);
          }
        }
      }
    }
  }

  const Real* read_grad(int64_t offset, int channels, PoolScratch<Real>& scratch) const {
    const FeatureView& grad = params.grad;
    const bool one_run = pooling.bins_y == 1 || grad.y_stride == pooling.bins_x * grad.x_stride;
    if (Width == 1 && one_run && grad.x_stride == 1 && holds<Real>(grad)) {
      return grad.as<Real>() + offset;
    }
    Real* bins = scratch.bins.reserve(pooling.bins() * Width);
    const int64_t run = one_run ? pooling.bins() : pooling.bins_x;
    for (int64_t y = 0; y * run < pooling.bins(); ++y) {
      read_blocks<Width>(grad, offset + y * grad.y_stride, channels, run, bins + y * run * Width,
                         scratch.spare);
    }
    return bins;
  }

  // `untouched` says that the map still holds only zeros.
  void spread_window(const Window& window, int64_t first, bool untouched,
                     PoolScratch<Real>& scratch) const {
    const FeatureView map = params.map(window.level);
    const int channels = int(std::min<int64_t>(Width, pooling.channels - first));
    const int64_t plane = map.plane(window.image, first, window.frame);
    Real* const out = params.out + params.starts[window.level] + plane;
    Blocks<Real> pixels{out, map.y_stride, map.x_stride};
    if (!window.in_place) {
      pixels = {scratch.window.reserve(window.pixels() * Width),
                int64_t(window.columns.count) * Width, Width};
      if (untouched) {
        std::fill_n(pixels.data, window.pixels() * Width, Real(0));
      } else {
        read_window<Width>(window, map, plane, channels, pixels.data, scratch.spare);
      }
    }
    for (int64_t i = window.regions.begin; i < window.regions.end; ++i) {
      const int64_t offset = params.grad.plane(plan.regions[i].box, first, window.frame);
      spread(plan.regions[i].first_bin, read_grad(offset, channels, scratch), pixels);
    }
    if (window.in_place) return;
    for_each_run(window, map, [&](int64_t offset, int64_t pixel, int64_t length) {
      write_blocks<Width>(pixels.data + pixel * Width, channels, length, out + offset,
                          map.channel_stride, map.x_stride);
    });
  }

  static void run(const RoiAlignBackwardParams<Real>& params, Runtime& runtime) {
    const Pooling<Real>& pooling = params.pooling;
    uint32_t in_place = 0;
    for (int i = 0; i < pooling.num_levels; ++i) {
      in_place |= Block<Real, Width>::fills(params.map(i), pooling.channels) << i;
    }
    const Plan<Real> plan(pooling, in_place, true);
    const Backward backward{params, pooling, plan};
    std::vector<Range> maps;  // each one's windows
    for (int64_t i = 0; i < int64_t(plan.windows.size()); ++i) {
      if (i == 0 || !plan.windows[i].shares_map(plan.windows[i - 1])) maps.push_back({i, i});
      ++maps.back().end;
    }
    const int64_t blocks = divide_up(pooling.channels, Width);
    const double nanoseconds = 0.2 * plan.products * double(pooling.channels);
    run_pool_tasks<Real>(runtime, nanoseconds, maps.size() * blocks,
                         [&](int64_t task, auto& scratch) {
                           const Range windows = maps[task / blocks];
                           for (int64_t i = windows.begin; i < windows.end; ++i) {
                             backward.spread_window(plan.windows[i], task % blocks * Width,
                                                    i == windows.begin, scratch);
                           }
                         });
  }
};

}  // namespace

template <class Real>
void roi_align_backward(const RoiAlignBackwardParams<Real>& params, Runtime& runtime) {
  const int64_t values = params.starts[params.pooling.num_levels];
  if (values == 0) return;
  prefer_huge_pages(params.out, values * sizeof(Real));
  const int64_t threads = threads_for(runtime, 0.3 * double(values));
  run_tasks(runtime, threads, threads, [&](int64_t part) {
    const Range share = Range::share(values, part, threads);
    std::fill_n(params.out + share.begin, share.size(), Real(0));
  });
  if (params.pooling.channels > kFewChannels) {
    Backward<Real, kWideBlock>::run(params, runtime);
  } else {
    Backward<Real, 1>::run(params, runtime);
  }
}

FA_INSTANTIATE(roi_align_backward);

}  // namespace fastanchors::FA_ISA
