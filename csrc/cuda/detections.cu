#include "core/detections.h"
#include "cuda/kernels.h"
#include "cuda/pipeline.cuh"

namespace fastanchors::cuda {
namespace {

template <class Real>
struct DecodedBoxes {
  CandidatesParams<Real> params;

  FA_DEVICE void put(const BoxStore<Real>& store, int64_t image, int64_t position,
                     Key<Real> key) const {
    const Candidate candidate = locate(params, key_index(key));
    const MapView& deltas = params.levels[candidate.level].deltas;
    const ImageSize<Real> size = params.image_sizes.template of<Real>(image);
    store.put(position, [&](int frame, Box<Real>& box) {
      const int64_t first = delta_offset(params, image, candidate, frame);
      box = decode_box<Real>(
          params.coding,
          [&](int channel) { return deltas.real<Real>(first + channel * deltas.channel_stride); },
          [&](int column) { return anchor_value(params, image, candidate, frame, column); });
      return bool(params.rules.apply(box, size));
    });
  }
};

template <class Real>
struct DetectionWriter {
  DetectionsOutputs<Real> out;
  int64_t places;
  int32_t frames;
  Scoring<Real> scoring;

  FA_DEVICE void write(int64_t image, int64_t place, Key<Real> key,
                       const AlignedBox<Real>* boxes) const {
    const int64_t row = image * places + place;
    for (int frame = 0; frame < frames; ++frame)
      store_box(out.boxes, row * frames + frame, boxes[frame]);
    out.scores[row] = scoring.score_of_rank(key_value<Real>(key));
    out.labels[row] = key_index(key) % scoring.classes;
    out.indices[row] = key_index(key) / scoring.classes;
  }

  FA_DEVICE void pad(int64_t image, int64_t place) const {
    const int64_t row = image * places + place;
    for (int frame = 0; frame < frames; ++frame)
      store_box<Real>(out.boxes, row * frames + frame, {});
    out.scores[row] = 0;
    out.labels[row] = -1;
    out.indices[row] = -1;
  }

  FA_DEVICE void count(int64_t image, int64_t count) const { out.counts[image] = count; }
};

}  // namespace

template <class Real>
void detections(const DetectionsParams<Real>& params, Runtime& runtime) {
  Scores<Real> scores{params.images, params.num_levels, {}, params.scoring};
  for (int l = 0; l < params.num_levels; ++l) {
    const HeadLevel& level = params.levels[l];
    scores.levels[l] = {level.shape, level.scores, level.factors};
  }
  Selection<Real> selection(scores, params.top_k, params.top_k_per, params.nms_per);
  Sorter<Real> sorter(params.images, selection);

  DecodedBoxes<Real> source{params};
  Workspace workspace;
  workspace.upload(source.params.grid.cells);
  workspace.upload(source.params.image_sizes.table);
  const Suppression<Real>& suppression = params.suppression;
  const auto make_writer = [&](int64_t places) {
    return DetectionWriter<Real>{params.allocate(places), places, suppression.geometry.frames,
                                 params.scoring};
  };
  run_pipeline(sorter, source, suppression, nullptr, suppression.max_output != kNoLimit,
               make_writer, workspace, runtime);
}

FA_INSTANTIATE(detections);

}  // namespace fastanchors::cuda
