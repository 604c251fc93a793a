// The boundary between the ops, which see tensors, and the kernels, which see pointers. A backend
// (one CPU instruction set, CUDA, the CUDA emulator) is a table of kernels.
#pragma once

#include "core/runtime.h"

// Every kernel, with the struct of its parameters. Those are already checked; any size may be 0.
#define FA_KERNELS(X)                                          \
  X(assign_levels, AssignLevelsParams)                         \
  X(box_iou, BoxIouParams)                                     \
  X(box_iou_backward, BoxIouBackwardParams)                    \
  X(decode_boxes, CoderParams)                                 \
  X(decode_boxes_backward, CoderBackwardParams)                \
  X(decode_points, CoderParams)                                \
  X(decode_points_backward, CoderBackwardParams)               \
  X(decode_rotated_boxes, RotatedCoderParams)                  \
  X(decode_rotated_boxes_backward, RotatedCoderBackwardParams) \
  X(detections, DetectionsParams)                              \
  X(encode_boxes, CoderParams)                                 \
  X(encode_rotated_boxes, RotatedCoderParams)                  \
  X(grid_anchors, GridAnchorsParams)                           \
  X(match_anchors, MatchAnchorsParams)                         \
  X(match_by_cost, AssignerParams)                             \
  X(merge_boxes, MergeBoxesParams)                             \
  X(nms, NmsParams)                                            \
  X(paste_masks, PasteMasksParams)                             \
  X(prototype_masks, PrototypeMasksParams)                     \
  X(roi_align, RoiAlignParams)                                 \
  X(roi_align_backward, RoiAlignBackwardParams)                \
  X(soft_nms, SoftNmsParams)                                   \
  X(topk_per_level, TopkPerLevelParams)

namespace fastanchors {

#define FA_DECLARE_PARAMS(name, Params) \
  template <class Real>                 \
  struct Params;
FA_KERNELS(FA_DECLARE_PARAMS)

#define FA_KERNEL_POINTER(name, Params) void (*name)(const Params<Real>&, Runtime&);
template <class Real>
struct Kernels {
  FA_KERNELS(FA_KERNEL_POINTER)
};

struct Backend {
  Kernels<float> float32;
  Kernels<double> float64;
  void* (*current_stream)(int32_t device_index);  // null on the CPU
};

}  // namespace fastanchors

#define FA_DECLARE_KERNEL(name, Params) \
  template <class Real>                 \
  void name(const Params<Real>&, Runtime&);
#define FA_KERNEL_ADDRESS(name, Params) name<Real>,

// Declares a backend's kernels in its namespace, and kernels<Real>(), which is their table.
#define FA_DECLARE_BACKEND                  \
  FA_KERNELS(FA_DECLARE_KERNEL)             \
  template <class Real>                     \
  constexpr Kernels<Real> kernels() {       \
    return {FA_KERNELS(FA_KERNEL_ADDRESS)}; \
  }

// Instantiates a function template for both working precisions.
#define FA_INSTANTIATE(function)                      \
  template decltype(function<float>) function<float>; \
  template decltype(function<double>) function<double>
