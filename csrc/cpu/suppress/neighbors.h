// Some of an image's boxes, filed so that each can find those of its group that it overlaps.
#pragma once

#include "core/runtime.h"
#include "core/scored_boxes.h"
#include "cpu/common/read.h"

namespace fastanchors::FA_ISA {

// An image's boxes and scores as dense arrays, in place if possible.
template <class Real>
class DenseImage {
 public:
  DenseImage(const ScoredBoxes<Real>& given, int64_t image)
      : given(given), image(image), width(given.geometry.columns()), spare_scores_(given.count) {
    boxes = read_rows(given.boxes, image, 0, given.count, width, spare_boxes_);
    scores = read_run(given.scores, given.scores.offset(image, 0), given.scores.row_stride,
                      given.count, spare_scores_.data());
    // Nearly always every box is finite, which one pass of vectors shows.
    const int64_t total = given.count * width, whole = total & -kLanes<Real>;
    BitsOf<Vec<Real>> bits{};
    for (int64_t at = 0; at < whole; at += kLanes<Real>) {
      bits |= BitsOf<Vec<Real>>(load(boxes + at) * Real(0));
    }
    all_finite_ = !mask_bits(Vec<Real>(bits) != Real(0)) && are_finite(whole, total);
  }

  FA_INLINE bool is_finite(int64_t row) const {
    return all_finite_ || are_finite(row * width, (row + 1) * width);
  }

  const ScoredBoxes<Real>& given;
  const int64_t image, width;
  const Real *boxes, *scores;

 private:
  bool are_finite(int64_t begin, int64_t end) const {
    return std::all_of(boxes + begin, boxes + end, [](Real value) { return std::isfinite(value); });
  }

  Scratch<Real> spare_boxes_, spare_scores_;
  bool all_finite_;
};

// Each box has a place, and boxes that lie near each other have places near each other.
template <class Real>
class Neighbors {
 public:
  // Vector i has the overlaps with the boxes from place `firsts[i]` on, or 0 where they are not
  // above the threshold. Each box that is above it shows once.
  struct Found {
    int64_t size;
    const uint32_t* firsts;
    const Vec<Real>* overlaps;
  };

  // `rows` are distinct and have finite boxes. There is at least one. They are reordered.
  static std::unique_ptr<Neighbors> file(const DenseImage<Real>& input, uint32_t* rows,
                                         int64_t size, Real threshold, Runtime& runtime);
  virtual ~Neighbors() = default;

  FA_INLINE uint32_t place_of(int64_t row) const { return places_[row]; }
  FA_INLINE uint32_t row_at(int64_t place) const { return rows_[place]; }

  // The boxes that a filed one overlaps, itself among them. The result lasts until the next call.
  virtual Found near(uint32_t row) = 0;

  // How many overlaps have been computed.
  int64_t work = 0;

 protected:
  Scratch<uint32_t> places_, rows_;
};

}  // namespace fastanchors::FA_ISA
