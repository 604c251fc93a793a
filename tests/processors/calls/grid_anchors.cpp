#include "core/grid_anchors.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void grid_anchors(Calls<Real>& c) {
  Grid anchors = c.grid(AnchorForm(1 + c.draw.below(4)));
  anchors.clip = c.draw.below(8) == 0;
  c.kernels.grid_anchors(
      {anchors, c.reals(c.total(anchors) * c.frames * form_columns(anchors.form))}, c.draw);
}

FA_INSTANTIATE(grid_anchors);

}  // namespace fastanchors::calls
