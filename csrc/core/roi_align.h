// RoIAlign. A bin's samples lie on a grid, so a pixel's weight is a weight of its row times one of
// its column. A line is a row or a column, and a tap is a line with its weight in one bin.
//
// A bin is the sum over its row taps of weight * (the sum over its column taps of weight * pixel).
// A pixel's gradient is the sum over boxes and bins of (row weight * column weight) * gradient.
// Every sum starts at 0 and runs in ascending order.
#pragma once

#include "core/assign_levels.h"
#include "core/grid.h"
#include "core/narrow.h"

namespace fastanchors {

constexpr int32_t kMaxSamples = 1 << 16;  // along one side of a bin

// [image or box, channel, frame, y, x]
struct FeatureView : Buffer {
  int64_t outer_stride, channel_stride, frame_stride, y_stride, x_stride;

  FA_INLINE int64_t plane(int64_t outer, int64_t channel, int64_t frame) const {
    return outer * outer_stride + channel * channel_stride + frame * frame_stride;
  }
};

// One side of a box on its map.
template <class Real>
struct SampledSide {
  Real start, bin_size;
  int32_t samples;  // in each bin
  int32_t lines;    // of the map

  // It never falls as `sample` rises, in an inverted box too.
  FA_INLINE Real position(int32_t bin, int32_t sample) const {
    const Real along = Real(bin_size < 0 ? samples - 1 - sample : sample) + Real(0.5);
    return (start + Real(bin) * bin_size) + along * bin_size / Real(samples);
  }

  // The line at or before a position that is at least 0.
  FA_INLINE int32_t line_at(Real at) const {
    return at < Real(lines - 1) ? int32_t(at) : lines - 1;
  }

  // Calls visit(line, weight) in ascending order, for the weights that are not 0. Samples more than
  // a pixel outside the map count as 0 and are skipped, so a vast box costs no more than the map.
  template <class Visit>
  FA_INLINE void for_each_tap(int32_t bin, Visit visit) const {
    int32_t sample = 0;
    if (position(bin, 0) < -1) {
      for (int32_t end = samples; sample < end;) {
        const int32_t middle = (sample + end) / 2;
        position(bin, middle) < -1 ? sample = middle + 1 : end = middle;
      }
    }
    int32_t line = 0;
    Real here = 0, next = 0;  // the weights of `line` and of the one after it
    while (true) {
      const Real at = sample < samples ? max_of<Real>(position(bin, sample), 0) : infinity<Real>();
      const int32_t low = at <= Real(lines) ? line_at(at) : lines;
      for (; line < low && (here != 0 || next != 0); ++line, here = next, next = 0) {
        if (const Real weight = here / Real(samples); weight != 0) visit(line, weight);
      }
      if (low == lines) return;
      const Real past = low < lines - 1 ? at - Real(low) : 0;
      line = low, here = here + (1 - past), next = next + past, ++sample;
    }
  }

  // The same without a branch, for one or two samples. It visits weights of 0 too.
  template <int Samples, class Visit>
  FA_INLINE void for_each_tap_of_few(int32_t bin, Visit visit) const {
    SampledSide known = *this;
    known.samples = Samples;
    int32_t low[Samples];
    Real here[Samples], next[Samples];
    for (int i = 0; i < Samples; ++i) {
      const Real at = known.position(bin, i), within = clamp(at, 0, Real(lines - 1));
      const Real counts = at >= -1 && at <= Real(lines) ? 1 : 0;
      low[i] = line_at(within);
      const Real past = within - Real(low[i]);
      here[i] = counts * (1 - past), next[i] = counts * past;
    }
    if constexpr (Samples == 1) {
      visit(low[0], here[0]), visit(low[0] + 1, next[0]);
    } else {
      const Real same = Real(low[1] == low[0]), adjacent = Real(low[1] == low[0] + 1);
      visit(low[0], (here[0] + same * here[1]) / 2);
      visit(low[0] + 1, (next[0] + (same * next[1] + adjacent * here[1])) / 2);
      visit(low[1], (1 - same - adjacent) * here[1] / 2);
      visit(low[1] + 1, (1 - same) * next[1] / 2);
    }
  }
};

// One frame's box on its map.
template <class Real>
struct Region {
  SampledSide<Real> y, x;

  FA_INLINE bool is_sampled() const { return y.samples > 0 && x.samples > 0; }
};

// The map that a box is pooled from. A box without one gives zeros.
struct Source {
  int32_t image, level;

  FA_INLINE bool exists() const { return level >= 0; }
};

// Where boxes fall on a pyramid. They are numbered through all the lists.
template <class Real>
struct Pooling {
  struct Level {
    int32_t height, width;
    Real scale;
  };

  int64_t images, channels;
  int64_t lists, rows;  // the shape of the boxes: a list for each image, or one for all
  int32_t frames, bins_y, bins_x;
  int32_t sampling_ratio;  // 0 adapts to the box
  bool aligned;
  RowView boxes;
  RowView counts, image_numbers, level_numbers;  // each may be absent
  Real min_level, canonical_level, canonical_scale, epsilon, shift, plus;
  int32_t num_levels;
  Level levels[kMaxLevels];

  FA_INLINE int64_t num_boxes() const { return lists * rows; }
  FA_INLINE int64_t bins() const { return int64_t(bins_y) * bins_x; }

  FA_INLINE Source source(int64_t number) const {
    const int64_t list = list_of(number), row = number - list * rows;
    const Source none{0, -1};
    if (counts.data && row >= counts.integer(counts.offset(0, list))) return none;
    const int32_t image = image_numbers.data ? index(image_numbers, list, row, images) : list;
    if (image < 0) return none;
    const auto box = [&](int frame) { return read_box<Real>(boxes, list, row, frame); };
    for (int frame = 0; frame < frames; ++frame) {
      if (!is_finite(box(frame))) return none;
    }
    if (level_numbers.data) return {image, index(level_numbers, list, row, num_levels)};
    if (num_levels == 1) return {image, 0};
    const Real level = unlimited_level<Real>(*this, box) + shift;
    if (level != level) return none;
    return {image, int32_t(clamp(std::floor(level) - min_level, 0, Real(num_levels - 1)))};
  }

  FA_INLINE Region<Real> region(int64_t number, int32_t frame, int32_t level) const {
    const int64_t list = list_of(number);
    const Box<Real> box = read_box<Real>(boxes, list, number - list * rows, frame);
    const Level& map = levels[level];
    return {sampled(box.y1, box.y2, map.scale, bins_y, map.height),
            sampled(box.x1, box.x2, map.scale, bins_x, map.width)};
  }

 private:
  // Both are below 2^31, and a division of 64 bits takes several times as long.
  FA_INLINE int64_t list_of(int64_t number) const {
    return lists == 1 ? 0 : uint32_t(number) / uint32_t(rows);
  }

  // The frameworks keep image numbers as floats. -1 stands for any that is not below `end`.
  static FA_INLINE int32_t index(const RowView& view, int64_t list, int64_t row, int64_t end) {
    const int64_t at = view.offset(list, row);
    const double value = view.is_floating() ? view.real<double>(at) : double(view.integer(at));
    return value >= 0 && value < double(end) ? int32_t(value) : -1;
  }

  FA_INLINE SampledSide<Real> sampled(Real low, Real high, Real scale, int32_t bins,
                                      int32_t lines) const {
    const Real offset = aligned ? Real(0.5) : Real(0);
    const Real start = low * scale - offset, length = (high * scale - offset) - start;
    const Real bin_size = (aligned ? length : max_of<Real>(length, 1)) / Real(bins);
    if (lines == 0 || length - length != 0) return {0, 0, 0, 0};
    if (sampling_ratio > 0) return {start, bin_size, sampling_ratio, lines};
    return {start, bin_size, int32_t(std::ceil(clamp(bin_size, 0, kMaxSamples))), lines};
  }
};

template <class Real>
struct RoiAlignParams {
  Pooling<Real> pooling;
  FeatureView maps[kMaxLevels];
  Destination out;  // [box, channel, frame, y, x]
};

template <class Real>
struct RoiAlignBackwardParams {
  Pooling<Real> pooling;
  FeatureView grad;  // of the pooled regions
  bool channels_last;
  Real* out;                       // the levels' gradients, one after the other
  int64_t starts[kMaxLevels + 1];  // where each begins, and their end

  // A level's gradient is dense: [image, channel, frame, y, x], or with the channel last.
  FA_INLINE FeatureView map(int32_t level) const {
    const int64_t width = pooling.levels[level].width, step = channels_last ? pooling.channels : 1;
    const int64_t area = pooling.levels[level].height * width, volume = pooling.frames * area;
    return {{out + starts[level], sizeof(Real) == 4 ? DType::Float32 : DType::Float64},
            pooling.channels * volume,
            channels_last ? 1 : volume,
            area * step,
            width * step,
            step};
  }
};

}  // namespace fastanchors
