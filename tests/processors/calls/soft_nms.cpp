#include "core/soft_nms.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void soft_nms(Calls<Real>& c) {
  SoftNmsParams<Real> p{c.scored_boxes(1000)};
  p.top_k = c.limit();
  p.max_output = c.limit();
  p.decay = c.draw.below(2) ? Decay<Real>::bell(0.5) : Decay<Real>::linear(0.3);
  const auto allocate = [&](int64_t places) {
    const int64_t size = c.images * places;
    return SoftNmsOutputs<Real>{c.integers(size), c.reals(size), c.integers(c.images)};
  };
  p.allocate = allocate;
  c.kernels.soft_nms(p, c.draw);
}

FA_INSTANTIATE(soft_nms);

}  // namespace fastanchors::calls
