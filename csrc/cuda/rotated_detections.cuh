// What `detections` does otherwise for rotated boxes.
#pragma once

#include "core/candidates.h"
#include "cuda/boxes.cuh"

namespace fastanchors::cuda {

// As decode_frame, for one of a rotated box's quads.
template <class Real>
FA_DEVICE bool decode_quad(const CandidatesParams<Real>& params, int64_t image, Key<Real> key,
                           int index, Box<Real>& quad) {
  const Candidate candidate = locate(params, key_index(key));
  const MapView& deltas = params.levels[candidate.level].deltas;
  const int64_t first = delta_offset(params, image, candidate, 0);
  const auto channel = [&](int i) { return deltas.real<Real>(first + i * deltas.channel_stride); };
  const auto column = [&](int i) { return anchor_value(params, image, candidate, 0, i); };
  RotatedRow<Real> box = RotatedDecoding<Real>(params.coding, params.angle, channel, column).box;
  const bool stays =
      params.rules.apply(box, params.image_sizes.template of<Real>(image), params.angle);
  quad = rotated_box(box, params.angle.rotation).quad(index);
  return stays;
}

// Without `quads`, it pads.
template <class Real>
FA_DEVICE void write_rotated(Real* boxes, int64_t row, const AlignedBox<Real>* quads) {
  RotatedRow<Real> box{};
  if (quads != nullptr) box = {quads[0].x1, quads[0].y1, quads[0].x2, quads[0].y2, quads[1].x1};
  reinterpret_cast<RotatedRow<Real>*>(boxes)[row] = box;
}

}  // namespace fastanchors::cuda
