#include "core/topk_per_level.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void topk_per_level(Calls<Real>& c) {
  const Grid shapes = c.grid(AnchorForm::Points);
  TopkPerLevelParams<Real> p{c.images, shapes.num_levels};
  for (int i = 0; i < p.num_levels; ++i) {
    const LevelShape shape = shapes.levels[i].shape;
    p.levels[i] = {shape, c.draw.map(c.images, shape, 1, -8, 8),
                   std::min(c.size(1000), shape.size()), p.places};
    p.places += p.levels[i].k;
  }
  p.values = c.reals(c.images * p.places);
  p.indices = c.integers(c.images * p.places);
  c.kernels.topk_per_level(p, c.draw);
}

FA_INSTANTIATE(topk_per_level);

}  // namespace fastanchors::calls
