// The entries of the CUDA backend, each instantiated for float and double in its op's file.
#pragma once

#include "core/backend.h"

namespace fastanchors::cuda {

template <class Real>
void grid_anchors(const GridAnchorsParams<Real>&, Runtime&);
template <class Real>
void decode_boxes(const CoderParams<Real>&, Runtime&);
template <class Real>
void decode_boxes_backward(const CoderBackwardParams<Real>&, Runtime&);
template <class Real>
void decode_points(const CoderParams<Real>&, Runtime&);
template <class Real>
void decode_points_backward(const CoderBackwardParams<Real>&, Runtime&);
template <class Real>
void encode_boxes(const CoderParams<Real>&, Runtime&);
template <class Real>
void topk_per_level(const TopkParams<Real>&, Runtime&);
template <class Real>
void nms(const NmsParams<Real>&, Allocate<NmsOutputs>, Runtime&);
template <class Real>
void detections(const DetectionsParams<Real>&, Allocate<DetectionsOutputs<Real>>, Runtime&);
template <class Real>
void assign_levels(const AssignLevelsParams<Real>&, Runtime&);
template <class Real>
void match_anchors(const MatchAnchorsParams<Real>&, Runtime&);

template <class Real>
constexpr Kernels<Real> kernels() {
  Kernels<Real> table{};
  table.grid_anchors = grid_anchors<Real>;
  table.decode_boxes = decode_boxes<Real>;
  table.decode_boxes_backward = decode_boxes_backward<Real>;
  table.decode_points = decode_points<Real>;
  table.decode_points_backward = decode_points_backward<Real>;
  table.encode_boxes = encode_boxes<Real>;
  table.topk_per_level = topk_per_level<Real>;
  table.nms = nms<Real>;
  table.detections = detections<Real>;
  table.assign_levels = assign_levels<Real>;
  table.match_anchors = match_anchors<Real>;
  return table;
}

}  // namespace fastanchors::cuda
