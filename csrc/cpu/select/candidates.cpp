#include "cpu/select/candidates.h"

#include "cpu/kernels.h"
#include "cpu/select/scan.h"

namespace fastanchors::FA_ISA {

template <class Real>
std::vector<Selection<Real>> select_candidates(const CandidatesParams<Real>& params, int64_t image,
                                               Scope scope, FunctionRef<int64_t(int64_t)> k,
                                               int64_t threads, Runtime& runtime) {
  const int64_t groups = num_groups(params, scope);
  const auto scan = [&](int64_t task) {
    std::vector<Selection<Real>> own;
    own.reserve(groups);
    for (int64_t group = 0; group < groups; ++group) own.emplace_back(k(group));
    for (int level = 0; level < params.num_levels; ++level) {
      const Selections<Real> selections{&own[scope == Scope::Level ? level : 0],
                                        scope == Scope::Class && groups > 1};
      scan_level(params.levels[level], image, params.scoring, task, threads, selections, runtime);
    }
    return own;
  };
  std::vector<Selection<Real>> found;
  std::vector<std::vector<Selection<Real>>> others(threads - 1);
  run_tasks(runtime, threads, threads,
            [&](int64_t task) { (task ? others[task - 1] : found) = scan(task); });

  int64_t held = 0;
  for (int64_t group = 0; group < groups; ++group) {
    for (const auto& other : others) found[group].offer_all(other[group]);
    held += found[group].size();
    found[group].finish();
  }
  runtime.count("keys held", held);
  return found;
}

template <class Real>
void Decoder<Real>::decode(const Key<Real>* keys, int64_t count, Ranked<Real>& ranked) {
  // So many candidates' deltas are prefetched at once, to overlap their cache misses.
  constexpr int64_t kChunk = 64;
  Candidate candidates[kChunk];
  for (; count > 0; keys += kChunk, count -= kChunk) {
    const int64_t size = std::min(kChunk, count);
    for (int64_t i = 0; i < size; ++i) {
      const Candidate& candidate = candidates[i] = locate(params_, key_index(keys[i]));
      const MapView& view = params_.levels[candidate.level].deltas;
      const int64_t bytes = view.dtype == DType::Float32 ? 4 : view.dtype == DType::Float64 ? 8 : 2;
      const char* first = view.as<char>() + delta_offset(params_, image_, candidate, 0) * bytes;
      for (int side = 0; side < 4; ++side) {
        __builtin_prefetch(first + side * params_.coding.bins * view.channel_stride * bytes);
      }
    }
    for (int64_t first = 0; first < size; first += kLanes<Real>) {
      decode_vector(keys + first, candidates + first, std::min<int64_t>(kLanes<Real>, size - first),
                    ranked);
    }
  }
}

template <class Real>
void Decoder<Real>::decode_vector(const Key<Real>* keys, const Candidate* candidates, int64_t count,
                                  Ranked<Real>& ranked) {
  using V = Vec<Real>;
  constexpr int lanes = kLanes<Real>;
  const int frames = params_.frames, channels = 4 * params_.coding.bins;
  const int columns = form_columns(params_.coding.form);
  const int64_t width = 4 * frames;
  Real* deltas = spare_.reserve((channels + width) * lanes);  // [channel, lane]
  Real* tubes = deltas + channels * lanes;                    // [lane, frame, 4]
  Real anchors[kMaxFormColumns][lanes] = {};
  if (count < lanes) std::fill_n(deltas, channels * lanes, Real(0));

  uint32_t stays = first_lanes<Real>(count);
  for (int frame = 0; frame < frames; ++frame) {
    for (int i = 0; i < count; ++i) {
      const MapView view = params_.levels[candidates[i].level].deltas;
      const int64_t offset = delta_offset(params_, image_, candidates[i], frame);
      for (int channel = 0; channel < channels; channel += 4) {
        for (int c = channel; c < channel + 4; ++c) {
          deltas[c * lanes + i] = view.real<Real>(offset + c * view.channel_stride);
        }
      }
#pragma GCC unroll 6
      for (int column = 0; column < kMaxFormColumns; ++column) {
        if (column >= columns) break;
        anchors[column][i] = anchor_value(params_, image_, candidates[i], frame, column);
      }
    }
    Box<V> box = decode_box<V>(
        params_.coding, [&](int channel) { return load(deltas + channel * lanes); },
        [&](int column) { return load(anchors[column]); });
    stays &= mask_bits(params_.rules.apply(box, size_));
    store_boxes<Real>([&](int i) { return tubes + i * width + 4 * frame; }, box);
  }

  int64_t row = ranked.size;
  for_each_bit(stays, [&](int i) {
    ranked.keys[row] = keys[i];
    if (groups_ != Scope::Image) ranked.groups[row] = candidates[i].group(groups_);
    for (int64_t at = 0; at < width; at += 4) {
      memcpy(&ranked.boxes[row * width + at], tubes + i * width + at, sizeof(Box<Real>));
    }
    ++row;
  });
  ranked.size = row;
}

FA_INSTANTIATE(select_candidates);
template class Decoder<float>;
template class Decoder<double>;

}  // namespace fastanchors::FA_ISA
