#include "core/assign_levels.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void assign_levels(Calls<Real>& c) {
  const int64_t rows = c.size(1000);
  c.kernels.assign_levels({c.images, rows, c.frames, c.draw.boxes(c.images, rows, c.frames), 2, 5,
                           4, 56, Real(1e-6), c.plus, c.integers(c.images * rows)},
                          c.draw);
}

FA_INSTANTIATE(assign_levels);

}  // namespace fastanchors::calls
