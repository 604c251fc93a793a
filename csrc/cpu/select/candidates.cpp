#include "cpu/select/candidates.h"

#include "cpu/common/items.h"
#include "cpu/common/rotated_rows.h"
#include "cpu/kernels.h"
#include "cpu/select/scan.h"

namespace fastanchors::FA_ISA {
namespace {

// The values of anchor_value(). A grid's four columns are computed at once.
template <class Real>
FA_INLINE void read_anchor(const CandidatesParams<Real>& params, int64_t image,
                           const Candidate& candidate, int frame, int columns, Real* out) {
  const Grid& grid = params.grid;
  if (columns != 4 || grid.num_levels == 0 || grid.clip) {
    for (int column = 0; column < columns; ++column) {
      out[column] = anchor_value(params, image, candidate, frame, column);
    }
    return;
  }
  using Two = VectorOf<double, 16>::type;
  using Rounded = typename VectorOf<Real, 2 * sizeof(Real)>::type;
  const GridLevel& level = grid.levels[candidate.level];
  const double* cell = grid.cell(level, candidate.site, frame);
  const Two shift{level.shift(candidate.site, 0), level.shift(candidate.site, 1)};
  const Two first{cell[0], cell[1]}, second{cell[2], cell[3]};
  store(out, __builtin_convertvector(first + shift, Rounded));
  store(out + 2, __builtin_convertvector(grid.is_position(2) ? second + shift : second, Rounded));
}

// Decodes a vector of rotated boxes to the rows `row(lane)`, and returns the lanes that stay.
template <class Real, class Channel, class Column, class Row>
__attribute__((noinline)) uint32_t decode_rotated(const CandidatesParams<Real>& params,
                                                  const ImageSize<Real>& size, Channel channel,
                                                  const Column& column, Row row) {
  auto box = RotatedDecoding<Vec<Real>>(params.coding, params.angle, channel, column).box;
  const uint32_t stays = mask_bits(params.rules.apply(box, size, params.angle));
  store_rotated<Real>(row, rotated_box(box, params.angle.rotation));
  return stays;
}

}  // namespace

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
  const int64_t chunk = params_.coding.bins <= 32 ? kChunk : kLanes<Real>;
  for (int64_t first = 0; first < count; first += chunk) {
    decode_chunk(keys + first, std::min(chunk, count - first), ranked);
  }
}

// Each step runs over the whole chunk, as a vector that is read just after its lanes were written
// must wait for them.
template <class Real>
void Decoder<Real>::decode_chunk(const Key<Real>* keys, int64_t count, Ranked<Real>& ranked) {
  using V = Vec<Real>;
  constexpr int lanes = kLanes<Real>;
  const CandidatesParams<Real>& params = params_;
  const int frames = params.frames, channels = params.channels();
  const bool rotated = params.angle.given();
  const int64_t image = image_, width = 4 * (rotated ? kRotatedQuads : frames),
                padded = divide_up(count, lanes) * lanes;

  Candidate candidates[kChunk];
  for (int64_t i = 0; i < count; ++i) candidates[i] = locate(params, key_index(keys[i]));

  Real* const boxes = ranked.boxes.data() + ranked.size * width;
  Real* const deltas = spare_.reserve(channels * padded);  // [channel, candidate]
  const int columns = form_columns(params.coding.form);
  Real anchors[kChunk * kMaxFormColumns];  // [candidate, column]
  int64_t offsets[kChunk];
  std::fill(anchors + count * columns, anchors + padded * columns, Real(0));
  for (int c = 0; count < padded && c < channels; ++c)
    store(deltas + (c + 1) * padded - lanes, V{});

  uint64_t stays = ~uint64_t(0) >> (kChunk - count);
  for (int frame = 0; frame < frames; ++frame) {
    for (int64_t i = 0; i < count; ++i) {
      const MapView& view = params.levels[candidates[i].level].deltas;
      const int64_t bytes = element_bytes(view.dtype);
      const int64_t step = params.coding.bins * view.channel_stride * bytes;
      offsets[i] = delta_offset(params, image, candidates[i], frame);
      for (int side = 0; side < 4; ++side) {
        __builtin_prefetch(view.as<char>() + offsets[i] * bytes + side * step);
      }
      read_anchor(params, image, candidates[i], frame, columns, anchors + i * columns);
    }
    for (int64_t i = 0; i < count; ++i) {
      const MapView& view = params.levels[candidates[i].level].deltas;
      const int64_t stride = view.channel_stride, first = offsets[i];
      if (channels == 4 && holds<Real>(view)) {
        for (int c = 0; c < 4; ++c) deltas[c * padded + i] = view.as<Real>()[first + c * stride];
      } else {
        for (int c = 0; c < channels; ++c) {
          deltas[c * padded + i] = view.real<Real>(first + c * stride);
        }
      }
    }

    for (int64_t first = 0; rotated && first < count; first += lanes) {
      Real unused[4 * kRotatedQuads];
      const uint32_t passed = decode_rotated(
          params, size_, [=](int channel) { return load(deltas + channel * padded + first); },
          Columns(anchors, columns, [first](int i) { return first + i; }),
          [=, &unused](int i) { return first + i < count ? boxes + (first + i) * width : unused; });
      stays &= ~(uint64_t(~passed & first_lanes<Real>(lanes)) << first);
    }
    for (int64_t first = 0; !rotated && first < count; first += lanes) {
      Box<V> box = decode_box<V>(
          params.coding, [&](int channel) { return load(deltas + channel * padded + first); },
          Columns(anchors, columns, [first](int i) { return first + i; }));
      stays &= ~(uint64_t(~mask_bits(params.rules.apply(box, size_)) & first_lanes<Real>(lanes))
                 << first);
      Real unused[4];
      store_boxes<Real>(
          [&](int i) {
            return first + i < count ? boxes + (first + i) * width + 4 * frame : unused;
          },
          box);
    }
  }

  int64_t size = 0;
  Key<Real>* const kept_keys = ranked.keys.data() + ranked.size;
  int64_t* const groups = groups_ == Scope::Image ? nullptr : ranked.groups.data() + ranked.size;
  for_each_bit(stays, [&, scope = groups_](int i) FA_BODY {
    kept_keys[size] = keys[i];
    if (groups) groups[size] = candidates[i].group(scope);
    for (int64_t at = 0; size < i && at < width; at += 4) {
      memcpy(boxes + size * width + at, boxes + i * width + at, sizeof(Box<Real>));
    }
    ++size;
  });
  ranked.size += size;
}

FA_INSTANTIATE(select_candidates);
template class Decoder<float>;
template class Decoder<double>;

}  // namespace fastanchors::FA_ISA
