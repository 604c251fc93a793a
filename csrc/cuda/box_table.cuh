// A batch's boxes in the form in which they are compared, each where its number says.
#pragma once

#include "core/scored_boxes.h"
#include "cuda/boxes.cuh"
#include "cuda/workspace.cuh"

namespace fastanchors::cuda {

template <class Real>
struct BoxTable {
  AnyOverlap<Real> geometry;
  typename AnyOverlap<Real>::Pruning pruning;
  AlignedBox<Real>* boxes{};  // [image, box, quad]

  BoxTable(const AnyOverlap<Real>& geometry, Real threshold)
      : geometry(geometry), pruning(geometry, threshold) {}

  void reserve(Workspace& workspace, const ScoredBoxes<Real>& given) {
    workspace.reserve(boxes, given.images * given.count * geometry.quads());
  }

  // Copies a box in, and tells whether it is finite.
  FA_DEVICE bool fill(const ScoredBoxes<Real>& given, int64_t image, int64_t row) const {
    bool finite = true;
    for (int index = 0; index < geometry.quads(); ++index) {
      Box<Real> quad;
      finite &= geometry.read_quad(given.boxes, image, row, index, quad);
      boxes[(image * given.count + row) * geometry.quads() + index] = {quad};
    }
    return finite;
  }

  // Here and below, boxes are numbered through the batch.
  FA_DEVICE Footprint<Real> footprint(int64_t at) const { return pruning.footprint(quads_of(at)); }

  FA_DEVICE Real overlap(int64_t better, int64_t other) const {
    return geometry.template overlap<Real>(quads_of(better), quads_of(other));
  }

 private:
  FA_DEVICE auto quads_of(int64_t at) const {
    return [first = boxes + at * geometry.quads()](int quad) { return load_box(first + quad); };
  }
};

}  // namespace fastanchors::cuda
