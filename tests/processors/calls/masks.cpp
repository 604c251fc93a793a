#include "../calls.h"
#include "core/paste_masks.h"
#include "core/prototype_masks.h"

namespace fastanchors::calls {

template <class Real>
Canvas<Real> canvas(Calls<Real>& c, Real min_value) {
  Canvas<Real> canvas{1 + c.draw.below(3), 150 + c.draw.below(99), 150 + c.draw.below(99)};
  canvas.thresholded = c.draw.below(2);
  canvas.min_value = min_value;
  const int64_t pixels = canvas.count * canvas.pixels();
  if (canvas.thresholded) {
    canvas.flags = c.draw.template output<bool>(pixels);
  } else {
    canvas.probabilities = c.reals(pixels);
  }
  return canvas;
}

template <class Real>
void paste_masks(Calls<Real>& c) {
  const Canvas<Real> out = canvas(c, Real(0.5));
  const int32_t height = 1 + c.draw.below(28), width = 1 + c.draw.below(28);
  c.kernels.paste_masks({out, PasteRule(c.draw.below(3)), height, width,
                         c.draw.uniform(out.count, height, width, 0, 1),
                         c.draw.boxes(1, out.count, 1), Real(width + 2) / width},
                        c.draw);
}

template <class Real>
void prototype_masks(Calls<Real>& c) {
  const Canvas<Real> out = canvas(c, Real(0));
  const int32_t channels = 1 + c.draw.below(8), factor = c.draw.pick({1, 2, 4});
  const PrototypeAxis y{30, 2, 30 * factor - 5}, x{45, 0, 45 * factor};
  c.kernels.prototype_masks(
      {out, channels, factor, y, x, c.draw.uniform(channels, y.size, x.size, -1, 1),
       c.draw.uniform(1, out.count, channels, -1, 1), c.draw.boxes(1, out.count, 1)},
      c.draw);
}

FA_INSTANTIATE(paste_masks);
FA_INSTANTIATE(prototype_masks);

}  // namespace fastanchors::calls
