#pragma once

#include "core/coder.h"
#include "core/rotated_coding.h"

namespace fastanchors {

// What happens to a decoded box, frame by frame.
template <class Real>
struct BoxRules {
  bool scale_to_image, clip, center_inside;
  Real min_size;  // each side is >= min_size times the image's scale; -inf for no filter
  Real plus;      // see box.h; boxes are clipped to the image's size less this

  // Finishes `box` in place and tells whether it stays. It must be finite before and after
  // clipping.
  template <class V>
  FA_INLINE auto apply(Box<V>& box, const ImageSize<Real>& size) const {
    if (scale_to_image) {
      box = {box.x1 * size.width, box.y1 * size.height, box.x2 * size.width, box.y2 * size.height};
    }
    auto stays = is_finite(box);
    if (clip) {
      box = clip_to_image(box, size, plus);
      stays = stays & is_finite(box);
    }
    const V width = side(box.x1, box.x2, plus), height = side(box.y1, box.y2, plus);
    if (min_size > -infinity<Real>()) stays = stays & is_large_enough(width, height, size);
    if (center_inside) {
      stays = stays & (box.x1 + Real(0.5) * width < size.width) &
              (box.y1 + Real(0.5) * height < size.height);
    }
    return stays;
  }

  // The same for a rotated box, which is never scaled.
  template <class V>
  FA_INLINE auto apply(RotatedRow<V>& box, const ImageSize<Real>& size,
                       const AngleCoding<Real>& angle) const {
    auto stays = is_finite(box);
    if (clip) {
      box = clip_to_image(box, size, angle);
      stays = stays & is_finite(box);
    }
    if (min_size > -infinity<Real>()) stays = stays & is_large_enough(box.width, box.height, size);
    if (center_inside) stays = stays & (box.x < size.width) & (box.y < size.height);
    return stays;
  }

  template <class V>
  FA_INLINE auto is_large_enough(V width, V height, const ImageSize<Real>& size) const {
    // A tiny limit must not underflow to one that empty boxes meet.
    const Real scaled = min_size * size.scale;
    const Real least = scaled == 0 && min_size > 0 && size.scale > 0 ? min_size : scaled;
    return (width >= least) & (height >= least);
  }
};

}  // namespace fastanchors
