// The own rows lie in vectors, and each vector sweeps a run of the others.
#include "core/box_iou_backward.h"

#include "cpu/common/rows.h"
#include "cpu/common/tiles.h"
#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {
namespace {

// One thread's share of the work. A tile's `image` counts the runs of all images.
template <class Real>
class Sweeper {
  using V = Vec<Real>;

 public:
  explicit Sweeper(const BoxIouBackwardParams<Real>& params) : params_(params) {}

  void operator()(const Tile& tile) {
    const BoxIouBackwardParams<Real> params = params_;  // a copy, which no store can alias
    const int64_t image = tile.image / params.runs, run = tile.image % params.runs;
    const int64_t width = 4 * params.geometry.frames, length = params.run_length(run);
    const Real* own = read_rows(params.own, image, tile.first, tile.rows, width, own_);
    const Real* others =
        params.aligned
            ? read_rows(params.others, image, tile.first, tile.rows, width, others_)
            : read_rows(params.others, image, run * kOthersInRun, length, width, others_);
    // [other row, own row], with a vector's room behind it.
    Real* const grad = grad_.reserve(length * tile.rows + kLanes<Real>);
    store(grad + length * tile.rows, V{});
    for (int64_t i = 0; i < length; ++i) {
      copy_run(params.grad, params.grad.offset(image, tile.first, run * kOthersInRun + i),
               params.grad.row_stride, tile.rows, grad + i * tile.rows);
    }
    Real* const out = params.out + (tile.image * params.rows + tile.first) * width;
    for (int64_t column = 0; column < width; column += 4) {
      for_each_vector<Real>(tile.rows, [&](int64_t first, auto lane) FA_BODY {
        const auto in_lanes = [&](const Real* table) FA_BODY {
          return load_boxes<Real>([&](int i) { return table + lane(i) * width + column; });
        };
        const Box<V> sum = gradient_of_run<V>(
            params, run, in_lanes(own),
            [&](int64_t i) FA_BODY {
              return params.aligned ? in_lanes(others)
                                    : splat_box<V>(box_at(others + i * width + column));
            },
            [&](int64_t i) FA_BODY { return load(grad + i * tile.rows + first); });
        Real unused[4];  // for the lanes beyond the tile, which had another row's gradient
        store_boxes<Real>(
            [&](int i) { return first + i < tile.rows ? out + lane(i) * width + column : unused; },
            sum);
      });
    }
  }

 private:
  const BoxIouBackwardParams<Real>& params_;
  Scratch<Real> own_, others_, grad_;
};

}  // namespace

template <class Real>
void box_iou_backward(const BoxIouBackwardParams<Real>& params, Runtime& runtime) {
  // Half a run, so that a tile of boxes has 64 rows and fills its vectors.
  const int64_t work = params.geometry.frames * (params.aligned ? 4 : kOthersInRun / 2);
  for_each_tile(runtime, params.images * params.runs, params.rows, work, 2,
                [&] { return Sweeper<Real>(params); });
}

FA_INSTANTIATE(box_iou_backward);

}  // namespace fastanchors::FA_ISA
