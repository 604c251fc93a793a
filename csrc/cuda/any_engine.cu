#include "cuda/any_engine.cuh"
#include "cuda/kernels.h"
#include "cuda/suppress/all_better.cuh"

namespace fastanchors::cuda {
namespace {

// Greedy NMS stores a row's quads as it does a tube's frames.
template <class Real>
struct QuadsAsFrames {
  int32_t frames;
  AnyOverlap<Real> any;

  template <class V, class A, class B>
  FA_DEVICE V overlap(A a, B b) const {
    return any.template overlap<V>(a, b);
  }

  struct Pruning : AnyOverlap<Real>::Pruning {
    Pruning(const QuadsAsFrames& geometry, Real threshold)
        : AnyOverlap<Real>::Pruning(geometry.any, threshold) {}
  };
};

// One copy of the formulas is enough.
template <class Real, class Body>
FA_DEVICE void with_frames(const QuadsAsFrames<Real>& geometry, Body body) {
  body(geometry);
}

template <class Real>
struct AnySource {
  static constexpr bool kOneClass = false;
  AnyBoxes<Real> boxes;
  AllBetter<Real> all_better;

  FA_DEVICE bool frame(const CandidatesParams<Real>& params, int64_t image, Key<Real> key, int quad,
                       Box<Real>& box) const {
    const bool valid = params.angle.given() ? decode_quad(params, image, key, quad, box)
                       : boxes.decodes ? boxes.decoded.frame(params, image, key, quad, box)
                                       : all_better.geometry.read_quad(boxes.given.boxes, image,
                                                                       key_index(key), quad, box);
    return valid && !all_better.is_marked(image, key);
  }

  FA_DEVICE int64_t group(const CandidatesParams<Real>& params, int64_t image,
                          Key<Real> key) const {
    return boxes.decodes ? boxes.decoded.group(params, image, key)
                         : boxes.given.group(params, image, key);
  }
};

}  // namespace

template <class Real>
void run_any_engine(const CandidatesParams<Real>& params, const AnyBoxes<Real>& boxes,
                    const Groups& groups, const Suppression<Real>& suppression, bool fixed_shape,
                    FunctionRef<AnyWriter<Real>(int64_t)> make_writer, Runtime& runtime) {
  const AnyOverlap<Real>& geometry = suppression.geometry;
  const Real threshold = suppression.iou_threshold;
  const AnySource<Real> source{boxes, {geometry, {geometry, threshold}, threshold}};
  run_engine(params, source, QuadsAsFrames<Real>{geometry.quads(), geometry}, groups, suppression,
             fixed_shape, make_writer, runtime);
}

FA_INSTANTIATE(run_any_engine);

}  // namespace fastanchors::cuda
