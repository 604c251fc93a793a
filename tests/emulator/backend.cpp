// The CUDA launchers as a backend for CPU tensors. Each call gets the emulator's runtime.
#include "core/assign_levels.h"
#include "core/assigners.h"
#include "core/box_iou.h"
#include "core/box_iou_backward.h"
#include "core/coder_backward.h"
#include "core/detections.h"
#include "core/grid_anchors.h"
#include "core/match_anchors.h"
#include "core/merge_boxes.h"
#include "core/nms.h"
#include "core/paste_masks.h"
#include "core/prototype_masks.h"
#include "core/roi_align.h"
#include "core/rotated_coder.h"
#include "core/soft_nms.h"
#include "core/topk_per_level.h"
#include "cuda/kernels.h"
#include "emulator.h"

namespace emulator {
namespace {

using namespace fastanchors;

template <class Real>
void confine_tables(GridAnchorsParams<Real>& params) {
  confine_to_host(params.grid.cells);
}

template <class Real>
void confine_tables(CoderParams<Real>& params) {
  confine_to_host(params.clip.table);
}

template <class Real>
void confine_tables(CoderBackwardParams<Real>& params) {
  confine_tables(params.forward);
}

template <class Real>
void confine_tables(RotatedCoderParams<Real>& params) {
  confine_to_host(params.clip.table);
}

template <class Real>
void confine_tables(RotatedCoderBackwardParams<Real>& params) {
  confine_tables(params.forward);
}

template <class Real>
void confine_tables(DetectionsParams<Real>& params) {
  confine_to_host(params.grid.cells);
  confine_to_host(params.image_sizes.table);
  confine_to_host(params.scoring.allowed);
}

template <class Params>
void confine_tables(Params&) {}

template <auto launcher, class Params>
void emulate(const Params& given, Runtime&) {
  run_op([&](Runtime& runtime) {
    Params params = given;
    confine_tables(params);
    launcher(params, runtime);
  });
}

template <class Real>
Kernels<Real> emulated() {
#define EMULATED(name, Params) emulate<cuda::name<Real>>,
  return {FA_KERNELS(EMULATED)};
}

}  // namespace
}  // namespace emulator

EXPORTED const fastanchors::Backend* fastanchors_cuda_backend() {
  using emulator::emulated;
  static const fastanchors::Backend backend{emulated<float>(), emulated<double>(), nullptr};
  return &backend;
}
