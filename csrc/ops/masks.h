// The checks and the result that the two mask ops share.
#pragma once

#include "core/masks.h"
#include "ops/call.h"

namespace fastanchors {

// Pixel numbers must be exact in float32, also after prototypes are enlarged.
constexpr int64_t kMaxMaskSide = 1 << 20;

// For [..., height, width]: small masks or prototypes.
inline void check_source(const Input& source, const char* shape) {
  source.expect(source.rank == 3, shape);
  for (int64_t side : {source.size(1), source.size(2)}) {
    source.expect(side >= 1 && side <= kMaxMaskSide, shape, " with h and w from 1 to ",
                  kMaxMaskSide);
  }
}

// Allocates a mask for each box, and fills in `canvas`.
template <class Real>
Tensor make_canvas(Call& call, const Input& boxes, const Ints& image_size, Maybe<double> threshold,
                   Canvas<Real>& canvas) {
  require(image_size.size() == 2, "image_size must be (height, width), got ", image_size);
  canvas = {};
  canvas.count = boxes.size(0);
  canvas.height = int32_t(in_range<int64_t>(image_size[0], 1, kMaxMaskSide, "image_size"));
  canvas.width = int32_t(in_range<int64_t>(image_size[1], 1, kMaxMaskSide, "image_size"));
  bounded_product({canvas.height, canvas.width}, INT32_MAX, "the pixels of image_size");
  canvas.thresholded = threshold.has_value();
  canvas.min_value = min_score_above<Real>(threshold);
  const Shape shape{canvas.count, canvas.height, canvas.width};
  return threshold ? call.output(canvas.flags, shape) : call.output(canvas.probabilities, shape);
}

}  // namespace fastanchors
