// How the engine gets the boxes of `nms`, and writes its results.
#pragma once

#include "core/candidates.h"
#include "core/nms.h"
#include "cuda/boxes.cuh"

namespace fastanchors::cuda {

template <class Real>
struct GivenBoxes {
  static constexpr bool kOneClass = true;
  RowView boxes, groups;

  FA_DEVICE bool frame(const CandidatesParams<Real>&, int64_t image, Key<Real> key, int frame,
                       Box<Real>& box) const {
    box = read_box<Real>(boxes, image, key_index(key), frame);
    return is_finite(box);
  }

  FA_DEVICE int64_t group(const CandidatesParams<Real>&, int64_t image, Key<Real> key) const {
    return groups.id(groups.offset(image, key_index(key)));
  }
};

template <class Real>
struct IndexWriter {
  NmsOutputs out;

  FA_DEVICE void write(int64_t row, Key<Real> key, const AlignedBox<Real>*) const {
    out.indices[row] = key_index(key);
  }

  FA_DEVICE void pad(int64_t row) const { out.indices[row] = -1; }

  FA_DEVICE void count(int64_t image, int64_t count) const {
    if (out.counts != nullptr) out.counts[image] = count;
  }
};

}  // namespace fastanchors::cuda
