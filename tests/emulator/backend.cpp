// The CUDA launchers as a backend for CPU tensors. Each call gets the emulator's runtime.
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
void confine_tables(DetectionsParams<Real>& params) {
  confine_to_host(params.grid.cells);
  confine_to_host(params.image_sizes.table);
  confine_to_host(params.scoring.allowed);
}

template <class Params>
void confine_tables(Params&) {}

template <auto launcher, class Params, class... Allocate>
void run(const Params& given, const Allocate&... allocate) {
  run_op([&](Runtime& runtime) {
    Params params = given;
    confine_tables(params);
    launcher(params, allocate..., runtime);
  });
}

template <auto launcher, class Params>
void emulate(const Params& params, Runtime&) {
  run<launcher>(params);
}

template <auto launcher, class Params, class Outputs>
void emulate(const Params& params, Allocate<Outputs> allocate, Runtime&) {
  run<launcher>(params, allocate);
}

template <class Real>
Kernels<Real> emulated() {
  constexpr Kernels<Real> real = cuda::kernels<Real>();
  Kernels<Real> table{};
  table.grid_anchors = emulate<real.grid_anchors>;
  table.decode_boxes = emulate<real.decode_boxes>;
  table.decode_boxes_backward = emulate<real.decode_boxes_backward>;
  table.decode_points = emulate<real.decode_points>;
  table.decode_points_backward = emulate<real.decode_points_backward>;
  table.encode_boxes = emulate<real.encode_boxes>;
  table.topk_per_level = emulate<real.topk_per_level>;
  table.nms = emulate<real.nms>;
  table.detections = emulate<real.detections>;
  table.assign_levels = emulate<real.assign_levels>;
  table.match_anchors = emulate<real.match_anchors>;
  return table;
}

}  // namespace
}  // namespace emulator

EXPORTED const fastanchors::Backend* fastanchors_cuda_backend() {
  using emulator::emulated;
  static const fastanchors::Backend backend{emulated<float>(), emulated<double>(), nullptr};
  return &backend;
}
