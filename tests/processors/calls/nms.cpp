#include "core/nms.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void nms(Calls<Real>& c) {
  NmsParams<Real> p{c.images, c.size(8000)};
  p.scores = c.draw.uniform(c.images, p.count, 1, 0, 1);
  p.grouped = c.draw.below(2);
  p.groups = c.draw.rows(c.images, p.count, 1, [&](int64_t, int64_t) { return c.draw.below(3); });
  p.min_score = c.draw.pick({0.3f, -INFINITY});
  p.top_k = c.limit();
  p.suppression = c.suppression();
  if (c.draw.below(2)) p.suppression.geometry = c.any_overlap();
  p.suppression.greedy = c.draw.below(4) > 0;
  p.boxes = c.rows_for(p.suppression.geometry, p.count);
  const auto allocate = [&](int64_t places) {
    return NmsOutputs{c.integers(c.images * places), c.integers(c.images)};
  };
  p.allocate = allocate;
  c.kernels.nms(p, c.draw);
}

FA_INSTANTIATE(nms);

}  // namespace fastanchors::calls
