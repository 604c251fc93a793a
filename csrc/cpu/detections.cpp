#include "core/detections.h"

#include <vector>

#include "cpu/kernels.h"
#include "cpu/scan.h"
#include "cpu/suppress.h"

namespace fastanchors::FA_ISA {
namespace {

// An image's candidates after top-k per image or level, scanned in `parts` shares at once.
template <class Real>
Selection<Real> select(const DetectionsParams<Real>& params, int64_t image, int64_t parts,
                       Runtime& runtime) {
  const bool per_level = params.top_k_per == Scope::Level && params.top_k != kNoLimit;
  const int64_t k = params.top_k_per == Scope::Class && params.top_k > 0 ? kNoLimit : params.top_k;
  const int segments = per_level ? params.num_levels : 1;
  std::vector<Selection<Real>> found;  // [part, segment]
  found.reserve(parts * segments);
  for (int64_t i = 0; i < parts * segments; ++i) found.emplace_back(k);
  run_tasks(runtime, parts, parts, [&](int64_t part) {
    for (int level = 0; level < params.num_levels; ++level) {
      Selection<Real> own = std::move(found[part * segments + (per_level ? level : 0)]);
      scan_level(params.levels[level], image, params.scoring, part, parts, own);
      found[part * segments + (per_level ? level : 0)] = std::move(own);
    }
  });

  int64_t total = 0;
  for (int segment = 0; segment < segments; ++segment) {
    for (int64_t part = 1; part < parts; ++part) {
      found[segment].offer_all(found[part * segments + segment]);
    }
    found[segment].finish();
    total += found[segment].size();
  }
  if (segments == 1) return std::move(found[0]);
  Selection<Real> all;
  all.reserve(total);
  for (int segment = 0; segment < segments; ++segment) all.offer_all(found[segment]);
  return all;
}

// Decodes candidates as suppression asks for them, in order.
template <class Real>
class Decoder {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;
  // So many candidates' deltas are prefetched at once, to overlap their cache misses.
  static constexpr int64_t kChunk = 64;

 public:
  Decoder(const DetectionsParams<Real>& params, int64_t image, int64_t candidates, bool grouped)
      : params_(params),
        image_(image),
        size_(params.image_sizes.template of<Real>(image)),
        grouped_(grouped) {
    if (params.top_k_per == Scope::Class && candidates > params.top_k) {
      taken_.resize(params.scoring.classes);
    }
  }

  void load(const Key<Real>* keys, int64_t count, Ranked<Real>& ranked) {
    for (int64_t next = 0; next < count;) {
      int64_t size = 0;
      for (; next < count && size < kChunk; ++next) {
        // A class's top k are its first k in the order of all candidates.
        const uint32_t index = key_index(keys[next]);
        if (!taken_.empty() && taken_[index % uint32_t(taken_.size())]++ >= params_.top_k) continue;
        keys_[size] = keys[next];
        prefetch(candidates_[size++] = locate(params_, index));
      }
      for (int64_t first = 0; first < size; first += lanes) {
        decode(first, std::min<int64_t>(lanes, size - first), ranked);
      }
    }
  }

 private:
  FA_INLINE void prefetch(const Candidate& candidate) const {
    const MapView& view = params_.levels[candidate.level].deltas;
    const int64_t bytes = view.dtype == DType::Float32 ? 4 : view.dtype == DType::Float64 ? 8 : 2;
    const char* first = view.as<char>() + delta_offset(params_, image_, candidate, 0) * bytes;
    for (int i = 0; i < 4; ++i) {
      __builtin_prefetch(first + i * params_.coding.bins * view.channel_stride * bytes);
    }
  }

  void decode(int64_t first, int64_t count, Ranked<Real>& ranked) {
    const Candidate* own = candidates_ + first;
    const int frames = params_.suppression.geometry.frames, channels = 4 * params_.coding.bins;
    const int columns = form_columns(params_.coding.form);
    const int64_t width = 4 * frames;
    Real* deltas = deltas_.reserve(channels * lanes);  // [channel, lane]
    Real* tubes = tubes_.reserve(width * lanes);       // [lane, frame, 4]
    Real anchors[kMaxFormColumns][lanes] = {};
    if (count < lanes) std::fill_n(deltas, channels * lanes, Real(0));

    uint32_t stays = first_lanes<Real>(count);
    for (int frame = 0; frame < frames; ++frame) {
      for (int i = 0; i < count; ++i) {
        const MapView view = params_.levels[own[i].level].deltas;
        const int64_t offset = delta_offset(params_, image_, own[i], frame);
        for (int channel = 0; channel < channels; channel += 4) {
          for (int c = channel; c < channel + 4; ++c) {
            deltas[c * lanes + i] = view.real<Real>(offset + c * view.channel_stride);
          }
        }
#pragma GCC unroll 6
        for (int column = 0; column < kMaxFormColumns; ++column) {
          if (column >= columns) break;
          anchors[column][i] = anchor_value(params_, image_, own[i], frame, column);
        }
      }
      Box<V> box = decode_box<V>(
          params_.coding, [&](int channel) { return FA_ISA::load(deltas + channel * lanes); },
          [&](int column) { return FA_ISA::load(anchors[column]); });
      stays &= mask_bits(params_.rules.apply(box, size_));
      store_boxes<Real>([&](int i) { return tubes + i * width + 4 * frame; }, box);
    }

    int64_t row = ranked.size;
    for_each_bit(stays, [&](int i) {
      ranked.keys[row] = keys_[first + i];
      if (grouped_) ranked.groups[row] = own[i].group(params_.nms_per);
      for (int64_t at = 0; at < width; at += 4) {
        memcpy(&ranked.boxes[row * width + at], tubes + i * width + at, sizeof(Box<Real>));
      }
      ++row;
    });
    ranked.size = row;
  }

  const DetectionsParams<Real>& params_;
  const int64_t image_;
  const ImageSize<Real> size_;
  const bool grouped_;
  std::vector<uint32_t> taken_;  // of each class
  Scratch<Real> deltas_, tubes_;
  Key<Real> keys_[kChunk];
  Candidate candidates_[kChunk];
};

template <class Real>
Ranked<Real> detect(const DetectionsParams<Real>& params, int64_t image, int64_t parts,
                    Runtime& runtime) {
  const Selection<Real> selection = select(params, image, parts, runtime);
  const bool grouped = (params.nms_per == Scope::Level && params.num_levels > 1) ||
                       (params.nms_per == Scope::Class &&
                        params.scoring.classes > 1 + (params.scoring.background >= 0));
  Decoder<Real> decoder(params, image, selection.size(), grouped);
  const auto load = [&](const Key<Real>* keys, int64_t count, Ranked<Real>& ranked) {
    decoder.load(keys, count, ranked);
  };
  return suppress<Real>(selection.keys(), selection.size(), params.suppression, grouped, load,
                        runtime);
}

template <class Real>
void write_image(const DetectionsParams<Real>& params, const Ranked<Real>& kept, int64_t image,
                 int64_t places, const DetectionsOutputs<Real>& out) {
  const int64_t width = 4 * params.suppression.geometry.frames, first = image * places,
                size = kept.size;
  const uint32_t classes = params.scoring.classes;
  Real *boxes = out.boxes + first * width, *scores = out.scores + first;
  int64_t *labels = out.labels + first, *indices = out.indices + first;
  std::fill(std::copy_n(kept.boxes.data(), size * width, boxes), boxes + places * width, Real(0));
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
  const int64_t parts = params.images == 1 ? threads_for(runtime, scan) : 1;
  const double work =
      double(params.images) * (scan + kSuppressNanoseconds * std::min(anchors, 2e3));
  const Batch<Real> batch(params.num_anchors ? params.images : 0, work, runtime,
                          [&](int64_t image) { return detect(params, image, parts, runtime); });

  const int64_t cap = params.suppression.max_output;
  const int64_t places = cap == kNoLimit ? batch.largest() : cap;
  const DetectionsOutputs<Real> out = params.allocate(places);
  for (int64_t image = 0; image < params.images; ++image) {
    write_image(params, batch[image], image, places, out);
  }
}

FA_INSTANTIATE(detections);

}  // namespace fastanchors::FA_ISA
