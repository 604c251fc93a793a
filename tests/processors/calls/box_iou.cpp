#include "core/box_iou.h"

#include "../calls.h"
#include "core/box_iou_backward.h"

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

template <class Real>
void box_iou_backward(Calls<Real>& c) {
  BoxIouBackwardParams<Real> p{c.images, 20 + c.size(300)};
  p.aligned = c.draw.below(4) == 0;
  p.other_rows = p.aligned ? p.rows : 20 + c.size(300);
  p.runs = p.aligned ? 1 : (p.other_rows + kOthersInRun - 1) / kOthersInRun;
  p.geometry = {{c.frames, c.plus}, Measure(c.draw.below(4))};
  p.own_is_first = c.draw.below(2);
  p.own = c.draw.boxes(c.images, p.rows, c.frames);
  p.others = c.draw.boxes(c.images, p.other_rows, c.frames);
  p.grad = c.draw.uniform(c.images, p.rows, p.aligned ? 1 : p.other_rows, -1, 1);
  p.out = c.reals(c.images * p.runs * p.rows * 4 * c.frames);
  c.kernels.box_iou_backward(p, c.draw);
}

FA_INSTANTIATE(box_iou);
FA_INSTANTIATE(box_iou_backward);

}  // namespace fastanchors::calls
