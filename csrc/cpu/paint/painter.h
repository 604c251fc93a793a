// Paints masks row by row, and writes each byte of the result once. A source row that the window
// needs is first resampled to the window's width, as a line. A row of the image blends such lines.
#pragma once

#include "core/masks.h"
#include "cpu/common/parallel.h"
#include "cpu/common/scratch.h"

namespace fastanchors::FA_ISA {

// `source(y, span, out)` computes that span of a source row. It may write up to a vector beyond.
template <class Real, class Mask, class Source>
class MaskPainter {
 public:
  MaskPainter(const Canvas<Real>& canvas, const Mask& mask, Source source)
      : canvas_(canvas), mask_(mask), source_(std::move(source)) {}

  // Writes the rows `band` of one mask's `image`.
  template <class Pixel>
  void paint(Range band, Pixel* image) {
    const int64_t top = std::max<int64_t>(band.begin, mask_.rows.begin);
    const int64_t bottom = std::min<int64_t>(band.end, mask_.rows.end);
    Pixel* written = image + band.begin * canvas_.width;
    const auto clear_until = [&](Pixel* end) { memset(written, 0, (end - written) * sizeof *end); };
    if (top < bottom && mask_.columns.size() > 0) {
      start();
      for (int64_t y = top; y < bottom; ++y) {
        Pixel* window = image + y * canvas_.width + mask_.columns.begin;
        clear_until(window);
        blend_lines(mask_.row_taps(int32_t(y)), window);
        written = window + width_;
      }
    }
    clear_until(image + band.end * canvas_.width);
  }

 private:
  static constexpr int kTaps = Mask::kTaps;
  static constexpr int kLines = 4;  // the taps of a row never share a place among so many
  static constexpr int kRun = FA_VECTOR_BYTES;  // pixels, so that flags fill a vector

  void start() {
    width_ = mask_.columns.size();
    pitch_ = divide_up(width_, kRun) * kRun;
    std::fill_n(lines_.reserve(kLines * pitch_), kLines * pitch_, Real(0));
    std::fill_n(held_, kLines, -1);
    Taps<Real, kTaps>* columns = columns_.reserve(width_);
    int32_t first = INT32_MAX, last = 0;
    for (int32_t x = 0; x < width_; ++x) {
      columns[x] = mask_.column_taps(mask_.columns.begin + x);
      for (int32_t index : columns[x].index) {
        first = std::min(first, index);
        last = std::max(last, index);
      }
    }
    for (int32_t x = 0; x < width_; ++x) {
      for (int32_t& index : columns[x].index) index -= first;
    }
    reach_ = {first, last + 1};
    row_.reserve(reach_.size());
  }

  const Real* line(int32_t y) {
    Real* __restrict line = lines_.data() + y % kLines * pitch_;
    if (held_[y % kLines] == y) return line;
    held_[y % kLines] = y;
    Real* row = row_.data();
    source_(y, reach_, row);
    for (int32_t x = 0; x < width_; ++x) {
      const Taps<Real, kTaps>& taps = columns_[x];
      line[x] = taps.template blend<Real>([&](int tap) { return row[taps.index[tap]]; });
    }
    return line;
  }

  template <class Pixel>
  void blend_lines(const Taps<Real, kTaps> taps, Pixel* window) {
    const Real* lines[kTaps];
    for (int tap = 0; tap < kTaps; ++tap) lines[tap] = line(taps.index[tap]);
    const Real min_value = canvas_.min_value;
    const auto run = [&](int32_t first, Pixel* __restrict out) FA_BODY {
      if constexpr (std::is_same_v<Pixel, bool>) {
        // The compiler knows best how to narrow the comparisons on each instruction set.
        for (int64_t i = 0; i < kRun; ++i) {
          const auto value = [&](int tap) { return lines[tap][first + i]; };
          out[i] = taps.template blend<Real>(value) >= min_value;
        }
      } else {
        for (int i = 0; i < kRun; i += kLanes<Real>) {
          const auto values = [&](int tap) { return load(lines[tap] + first + i); };
          store(out + i, Mask::probability(taps.template blend<Vec<Real>>(values)));
        }
      }
    };
    const int32_t width = width_;
    if (width < kRun) {
      Pixel spare[kRun];
      run(0, spare);
      std::copy_n(spare, width, window);
      return;
    }
    for (int32_t x = 0; x < width; x += kRun) {
      const int32_t first = std::min(x, width - kRun);
      run(first, window + first);
    }
  }

  const Canvas<Real>& canvas_;
  const Mask& mask_;
  Source source_;
  Scratch<Taps<Real, kTaps>> columns_;
  Scratch<Real> row_, lines_;
  int32_t held_[kLines], width_;
  int64_t pitch_;
  PixelSpan reach_;  // the source columns that the window needs
};

// `source_of(mask)` makes a painter's source.
template <class Mask, class SourceOf>
void paint_masks(const typename Mask::Params& params, Runtime& runtime, SourceOf source_of) {
  const auto& canvas = params.canvas;
  const int64_t pixels = canvas.count * canvas.pixels();
  const int64_t threads = threads_for(runtime, 0.1 * double(pixels));
  // Boxes differ in size, so threads want several tasks each.
  const int64_t bands = threads > 1 ? divide_up(4 * threads, canvas.count) : 1;
  run_tasks(runtime, threads, canvas.count * bands, [&](int64_t task) {
    const int64_t number = task / bands, first = number * canvas.pixels();
    const Mask mask(params, number);
    MaskPainter painter(canvas, mask, source_of(mask));
    const Range band = Range::share(canvas.height, task % bands, bands);
    if (canvas.thresholded) {
      painter.paint(band, canvas.flags + first);
    } else {
      painter.paint(band, canvas.probabilities + first);
    }
  });
}

}  // namespace fastanchors::FA_ISA
