#include "core/detections.h"

#include "cpu/kernels.h"
#include "cpu/select/candidates.h"
#include "cpu/select/scan.h"
#include "cpu/suppress/batch.h"
#include "cpu/suppress/depths.h"
#include "cpu/suppress/rounds.h"

namespace fastanchors::FA_ISA {
namespace {

// The scope of NMS. One group alone is the whole image.
template <class Real>
Scope nms_groups(const DetectionsParams<Real>& params) {
  const bool background = params.nms_per == Scope::Class && params.scoring.background >= 0;
  return num_groups(params, params.nms_per) > 1 + background ? params.nms_per : Scope::Image;
}

template <class Real>
Ranked<Real> detect(const DetectionsParams<Real>& params, int64_t image, int64_t threads,
                    Runtime& runtime) {
  const Scope groups = nms_groups(params);
  Decoder<Real> decoder(params, image, groups);
  const auto load = [&](const Key<Real>* keys, int64_t count, Ranked<Real>& ranked) {
    decoder.decode(keys, count, ranked);
  };
  Depths<Real> depths(params, groups);
  const auto depth = [&](int64_t group) { return depths.of(group); };
  for (;; runtime.count("select: again, more deeply")) {
    auto selected = select_candidates<Real>(params, image, depths.scope(), depth, threads, runtime);
    depths.note(selected);
    const Selection<Real> all = join(std::move(selected));
    Ranked<Real> kept = suppress<Real>(all.keys(), all.size(), params.suppression,
                                       groups != Scope::Image, load, runtime);
    if (!depths.deepen(kept)) return kept;
  }
}

template <class Real>
void write_image(const DetectionsParams<Real>& params, const Ranked<Real>& kept, int64_t image,
                 int64_t places, const DetectionsOutputs<Real>& out) {
  const AnyOverlap<Real>& geometry = params.suppression.geometry;
  const int64_t width = geometry.columns(), first = image * places, size = kept.size;
  const uint32_t classes = params.scoring.classes;
  Real *boxes = out.boxes + first * width, *scores = out.scores + first;
  int64_t *labels = out.labels + first, *indices = out.indices + first;
  if (geometry.is_rotated()) {  // its quads start with a user's row
    for (int64_t i = 0; i < size; ++i) {
      std::copy_n(&kept.boxes[4 * kRotatedQuads * i], kRotatedColumns, boxes + i * width);
    }
  } else {
    std::copy_n(kept.boxes.data(), size * width, boxes);
  }
  std::fill(boxes + size * width, boxes + places * width, Real(0));
  for_each_vector<Real>(size, [&](int64_t, auto lane) {
    const Vec<Real> values = params.scoring.score_of_rank(
        gather<Real>([&](int i) { return key_value<Real>(kept.keys[lane(i)]); }));
    for (int i = 0; i < kLanes<Real>; ++i) scores[lane(i)] = values[i];
  });
  for (int64_t i = 0; i < size; ++i) {
    const uint32_t index = key_index(kept.keys[i]);
    indices[i] = index / classes;
    labels[i] = index % classes;
  }
  std::fill(scores + size, scores + places, Real(0));
  std::fill(labels + size, labels + places, -1);
  std::fill(indices + size, indices + places, -1);
  out.counts[image] = size;
}

}  // namespace

template <class Real>
void detections(const DetectionsParams<Real>& params, Runtime& runtime) {
  const double anchors = double(params.num_anchors);
  const double scan = kScanNanoseconds * anchors * params.scoring.classes;
  // Threads take an image each, or else share one image's scan.
  const int64_t scan_threads = params.images == 1 ? threads_for(runtime, scan) : 1;
  const double work =
      double(params.images) * (scan + kSuppressNanoseconds * std::min(anchors, 2e3));
  const Batch<Real> batch(
      params.num_anchors ? params.images : 0, work, runtime,
      [&](int64_t image) { return detect(params, image, scan_threads, runtime); });

  const int64_t cap = params.suppression.max_output;
  const int64_t places = cap == kNoLimit ? batch.largest() : cap;
  const DetectionsOutputs<Real> out = params.allocate(places);
  for (int64_t image = 0; image < params.images; ++image) {
    write_image(params, batch[image], image, places, out);
  }
}

FA_INSTANTIATE(detections);

}  // namespace fastanchors::FA_ISA
