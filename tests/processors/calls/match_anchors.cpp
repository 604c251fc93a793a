#include "core/match_anchors.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void match_anchors(Calls<Real>& c) {
  const int64_t anchors = c.size(5000), boxes = c.size(100);
  const bool rotated = c.draw.below(3) == 0;
  const auto rows = [&](int64_t count) {
    return rotated ? c.draw.uniform(c.images, count, kRotatedColumns, 1, 300)
                   : c.draw.boxes(c.images, count, c.frames);
  };
  const AnyOverlap<Real> geometry =
      rotated ? AnyOverlap<Real>{1, 0, Measure::IoU, Rotation(1 + c.draw.below(4))}
              : AnyOverlap<Real>{c.frames, c.plus};
  c.kernels.match_anchors({c.images, anchors, boxes, geometry, rows(anchors), rows(boxes), 0.25,
                           0.125, Forcing(c.draw.below(4)), c.draw.pick({0.f, 0.2f}),
                           c.integers(c.images * anchors), c.reals(c.images * anchors)},
                          c.draw);
}

FA_INSTANTIATE(match_anchors);

}  // namespace fastanchors::calls
