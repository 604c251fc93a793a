// How the engine gets the boxes of `detections`, and writes its results.
#pragma once

#include "core/detections.h"
#include "cuda/boxes.cuh"
#include "cuda/select/candidates.cuh"

namespace fastanchors::cuda {

template <class Real>
struct DecodedBoxes {
  static constexpr bool kOneClass = false;
  Scope nms_per;

  FA_DEVICE bool frame(const CandidatesParams<Real>& params, int64_t image, Key<Real> key,
                       int frame, Box<Real>& box) const {
    return decode_frame(params, image, key, frame, box);
  }

  FA_DEVICE int64_t group(const CandidatesParams<Real>& params, int64_t, Key<Real> key) const {
    return locate(params, key_index(key)).group(nms_per);
  }
};

template <class Real>
struct DetectionWriter {
  DetectionsOutputs<Real> out;
  int32_t frames;
  Scoring<Real> scoring;

  FA_DEVICE void write(int64_t row, Key<Real> key, const AlignedBox<Real>* boxes) const {
    for (int frame = 0; frame < frames; ++frame) {
      store_box(out.boxes, row * frames + frame, load_box(boxes + frame));
    }
    out.scores[row] = scoring.score_of_rank(key_value<Real>(key));
    out.labels[row] = key_index(key) % scoring.classes;
    out.indices[row] = key_index(key) / scoring.classes;
  }

  FA_DEVICE void pad(int64_t row) const {
    for (int frame = 0; frame < frames; ++frame)
      store_box<Real>(out.boxes, row * frames + frame, {});
    out.scores[row] = 0;
    out.labels[row] = -1;
    out.indices[row] = -1;
  }

  FA_DEVICE void count(int64_t image, int64_t count) const { out.counts[image] = count; }
};

}  // namespace fastanchors::cuda
