#pragma once

#include "core/geometry/overlap.h"

namespace fastanchors {

// Which anchors match whatever the thresholds say.
enum class Forcing : int32_t {
  None,
  // Every anchor that reaches some box's best IoU, if that is above 0, keeps its own best box.
  LowQuality,
  // Each box takes its best anchor (the lowest of equals), and the later box wins a clash.
  BestAnchor,
  // The same, but a box takes every anchor that reaches its best IoU, if that is above 0.
  AllBestAnchors,
};

constexpr int64_t kBackground = -1;
constexpr int64_t kIgnored = -2;

// An anchor's best box is the lowest-numbered one of the largest IoU. A box that is not solid does
// not exist, so it can pad a batch. A non-finite anchor, like any in an image without boxes, is
// background with IoU 0 and is never forced.
template <class Real>
struct MatchAnchorsParams {
  int64_t images, num_anchors, num_boxes;
  AnyOverlap<Real> geometry;  // its measure is IoU
  RowView anchors, boxes;
  Real high, low;
  Forcing forcing;
  Real min_force_iou;  // a box whose best IoU is below this forces nothing
  int64_t* matches;    // [images, num_anchors]
  Real* ious;          // [images, num_anchors]: the largest IoU, which forcing does not change

  FA_INLINE int64_t unforced_match(int64_t best_box, Real best_iou) const {
    return best_iou >= high ? best_box : best_iou >= low ? kIgnored : kBackground;
  }
};

}  // namespace fastanchors
