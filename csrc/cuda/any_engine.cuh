// The engine for every rule of NMS that is not plain. An instance of the engine takes long to
// compile, so all those rules, and both ops, share one that branches.
#pragma once

#include "cuda/detections.cuh"
#include "cuda/engine.cuh"
#include "cuda/nms.cuh"
#include "cuda/rotated_detections.cuh"

namespace fastanchors::cuda {

template <class Real>
struct AnyBoxes {
  bool decodes;
  GivenBoxes<Real> given;
  DecodedBoxes<Real> decoded;
};

template <class Real>
struct AnyWriter {
  bool decodes;
  IndexWriter<Real> indices;
  DetectionWriter<Real> detections;
  bool rotated = false;  // if so, `detections` has no frames to write

  FA_DEVICE void write(int64_t row, Key<Real> key, const AlignedBox<Real>* quads) const {
    decodes ? detections.write(row, key, quads) : indices.write(row, key, quads);
    if (rotated) write_rotated(detections.out.boxes, row, quads);
  }

  FA_DEVICE void pad(int64_t row) const {
    decodes ? detections.pad(row) : indices.pad(row);
    if (rotated) write_rotated<Real>(detections.out.boxes, row, nullptr);
  }

  FA_DEVICE void count(int64_t image, int64_t count) const {
    decodes ? detections.count(image, count) : indices.count(image, count);
  }
};

// As run_engine.
template <class Real>
void run_any_engine(const CandidatesParams<Real>& params, const AnyBoxes<Real>& boxes,
                    const Groups& groups, const Suppression<Real>& suppression, bool fixed_shape,
                    FunctionRef<AnyWriter<Real>(int64_t)> make_writer, Runtime& runtime);

}  // namespace fastanchors::cuda
