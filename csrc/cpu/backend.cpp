#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {
namespace {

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

}  // namespace

// A constant, so that loading the library runs no code of an instruction set that may be missing.
extern constexpr Backend kBackend{kernels<float>(), kernels<double>(), nullptr};

}  // namespace fastanchors::FA_ISA
