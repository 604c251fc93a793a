#include "core/box_iou.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void box_iou(Calls<Real>& c) {
  BoxIouParams<Real> p{c.images, 20 + c.size(300)};
  p.aligned = c.draw.below(4) == 0;
  p.columns = p.aligned ? p.rows : c.size(300);
  p.geometry = c.any_overlap();
  p.a = c.rows_for(p.geometry, p.rows);
  p.b = c.rows_for(p.geometry, p.columns);
  p.out = c.reals(c.images * p.rows * (p.aligned ? 1 : p.columns));
  c.kernels.box_iou(p, c.draw);
}

FA_INSTANTIATE(box_iou);

}  // namespace fastanchors::calls
