// The CPU's entries in the table of kernels.
#pragma once

#include "core/backend.h"

namespace fastanchors::FA_ISA {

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

}  // namespace fastanchors::FA_ISA

// Instantiates a function template for both working precisions.
#define FA_INSTANTIATE(function)                      \
  template decltype(function<float>) function<float>; \
  template decltype(function<double>) function<double>
