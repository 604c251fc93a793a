// A thread takes one column and a strip of rows, so a warp reads each row once and writes runs.
// Rotated boxes are prepared by a launch before, and compared only where their hulls meet.
#include "core/box_iou.h"
#include "cuda/boxes.cuh"
#include "cuda/elementwise.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {
namespace {

template <class Real>
struct PreparedBox {
  AlignedBox<Real> quads[kRotatedQuads], hull;

  FA_DEVICE Box<Real> operator()(int quad) const { return load_box(quads + quad); }
};

// An image's boxes of `a` come first, and then those of `b`.
template <class Real>
struct Prepare {
  BoxIouParams<Real> params;
  PreparedBox<Real>* boxes;

  FA_DEVICE void operator()(int64_t item) const {
    const int64_t both = params.rows + params.columns;
    const int64_t image = quotient(item, both), row = item - image * both;
    const bool first = row < params.rows;
    const RotatedBox<Real> box =
        read_rotated<Real>(first ? params.a : params.b, image, first ? row : row - params.rows,
                           params.geometry.rotation);
    const Box<Real> hull = params.geometry.template hull<Real>([&](int i) { return box.quad(i); });
    boxes[item] = {{{box.quad(0)}, {box.quad(1)}}, {hull}};
  }
};

template <class Real>
struct Strips {
  BoxIouParams<Real> params;
  int64_t height, per_image;  // 1 and 1 if aligned

  // Calls body(image, column) for a function from a row to its overlap with that column.
  template <class Body>
  FA_DEVICE void fill(int64_t item, Body body) const {
    const int64_t strip = quotient(item, params.columns), column = item - strip * params.columns;
    const int64_t image = quotient(strip, per_image);
    const int64_t first = params.aligned ? column : (strip - image * per_image) * height;
    const auto overlap_with = body(image, column);
    Real* out = params.out +
                (params.aligned ? item : (image * params.rows + first) * params.columns + column);
    for (int64_t row = first; row < lesser(first + height, params.rows); ++row) {
      *out = overlap_with(row);
      out += params.columns;
    }
  }
};

template <class Real>
struct CompareUpright : Strips<Real> {
  FA_DEVICE void operator()(int64_t item) const {
    const BoxIouParams<Real>& params = this->params;
    this->fill(item, [&](int64_t image, int64_t column) {
      const Box<Real> held = read_box<Real>(params.b, image, column, 0);
      return [&params, image, column, held](int64_t row) {
        return params.geometry.measured().template overlap<Real>(
            [&](int frame) { return read_box<Real>(params.a, image, row, frame); },
            [&](int frame) {
              return frame ? read_box<Real>(params.b, image, column, frame) : held;
            });
      };
    });
  }
};

template <class Real>
struct CompareRotated : Strips<Real> {
  const PreparedBox<Real>* boxes;

  FA_DEVICE void operator()(int64_t item) const {
    const BoxIouParams<Real>& params = this->params;
    this->fill(item, [&](int64_t image, int64_t column) {
      const PreparedBox<Real>* rows = boxes + image * (params.rows + params.columns);
      const PreparedBox<Real>* own = rows + params.rows + column;
      return [&params, rows, own, hull = load_box(&own->hull)](int64_t row) {
        if (!meet(load_box(&rows[row].hull), hull)) return Real(0);
        return params.geometry.template overlap<Real>([&](int quad) { return rows[row](quad); },
                                                      [&](int quad) { return (*own)(quad); });
      };
    });
  }
};

}  // namespace

template <class Real>
void box_iou(const BoxIouParams<Real>& params, Runtime& runtime) {
  if (params.images == 0 || params.rows == 0 || params.columns == 0) return;
  // Strips are as high as still leaves the card enough threads.
  const int64_t pairs = params.aligned ? 0 : params.images * params.rows * params.columns;
  const int64_t height = std::clamp<int64_t>(pairs >> 18, 1, 8);
  const Strips<Real> strips{params, height, params.aligned ? 1 : ceil_div(params.rows, height)};
  const int64_t items = params.images * strips.per_image * params.columns;
  if (!params.geometry.is_rotated()) {
    return run_elementwise(CompareUpright<Real>{strips}, items, nullptr, runtime);
  }
  const int64_t count = params.images * (params.rows + params.columns);
  PreparedBox<Real>* boxes = nullptr;
  Workspace workspace;
  workspace.reserve(boxes, count);
  workspace.commit(Launcher(runtime), runtime);
  run_elementwise(Prepare<Real>{params, boxes}, count, nullptr, runtime);
  run_elementwise(CompareRotated<Real>{strips, boxes}, items, nullptr, runtime);
}

FA_INSTANTIATE(box_iou);

}  // namespace fastanchors::cuda
