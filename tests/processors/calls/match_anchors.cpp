#include "core/match_anchors.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void match_anchors(Calls<Real>& c) {
  const int64_t anchors = c.size(5000), boxes = c.size(100);
  c.kernels.match_anchors({c.images,
                           anchors,
                           boxes,
                           {c.frames, c.plus},
                           c.draw.boxes(c.images, anchors, c.frames),
                           c.draw.boxes(c.images, boxes, c.frames),
                           0.25,
                           0.125,
                           Forcing(c.draw.below(4)),
                           c.draw.pick({0.f, 0.2f}),
                           c.integers(c.images * anchors),
                           c.reals(c.images * anchors)},
                          c.draw);
}

FA_INSTANTIATE(match_anchors);

}  // namespace fastanchors::calls
