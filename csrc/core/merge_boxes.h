// A leader is a box that has a row in the result. Its members are the boxes that are merged there.
#pragma once

#include "core/math.h"
#include "core/runtime.h"
#include "core/scored_boxes.h"

namespace fastanchors {

enum class MergedBox : int32_t { Leader, Mean, Enclosing };
enum class MergedScore : int32_t {
  Leader,
  Mean,
  AreaMean,
  OverlapMean,
  PowerMean,
  QuasiSum,
  TemperedMean
};

// Only candidates with a finite box are members. Each is a member of its own row, if it has one,
// and else of the first leader whose overlap with it is above the threshold. In a vote it is a
// member of all such leaders besides.
template <class Real>
struct MergeBoxesParams : ScoredBoxes<Real> {
  int64_t places;
  RowView indices;  // [image, place]: the leaders; one that is out of range is padding
  int64_t extra_columns;
  RowView extras;  // [image, box, column]
  Real threshold;
  bool voting;
  MergedBox box;
  MergedScore scoring;
  double beta;

  Real *out_boxes, *out_scores, *out_extras;  // [image, place, ...], padded with 0
  int64_t* out_indices;                       // [image, place]: each `leader`
  int64_t* out_leaders;  // [image, box]: its own place, or else the first that it joins, or -1
  int64_t* out_counts;   // [image]

  // Otherwise the order of the members makes no difference.
  FA_INLINE bool has_sums() const {
    return box == MergedBox::Mean || scoring != MergedScore::Leader;
  }

  // -1 for padding.
  FA_INLINE int64_t leader(int64_t image, int64_t place) const {
    const int64_t row = indices.integer(indices.offset(image, place));
    return row >= 0 && row < this->count ? row : -1;
  }
};

// What a member adds to a part of the result, or what several do together.
struct Term {
  double weight, values[4];
};

// One part of one row of the result. The parts are the box's columns in fours, the score, and the
// extras in fours. A kernel combines `start()` with each member's term, in the order of their
// numbers, and writes the total.
template <class Real>
class MergedPart {
 public:
  static FA_INLINE int64_t count(const MergeBoxesParams<Real>& params) {
    return params.geometry.quads() + 1 + (params.extra_columns + 3) / 4;
  }

  FA_INLINE MergedPart(const MergeBoxesParams<Real>& params, int64_t image, int64_t leader,
                       int64_t part)
      : params_(params), image_(image), leader_(leader) {
    const int64_t extra = part - params.geometry.quads() - 1;
    const bool rotated = params.geometry.is_rotated();
    kind_ = extra >= 0 ? Extras : extra == -1 ? Score : !rotated ? Corners : part ? Angle : Rotated;
    first_ = 4 * (kind_ == Extras ? extra : part);
    width_ = kind_ == Extras ? params.extra_columns : params.geometry.columns();
    encloses_ = params.box == MergedBox::Enclosing && (kind_ == Corners || kind_ == Rotated);
    if (leader >= 0) own_ = kind_ == Score ? Term{0, {params.score(image, leader)}} : read(leader);
  }

  // Otherwise the part is the leader's own.
  FA_INLINE bool needs_members() const {
    if (kind_ == Score) return params_.scoring != MergedScore::Leader;
    return params_.box == MergedBox::Mean || encloses_;
  }

  FA_INLINE Term start() const {
    if (!encloses_) return {};
    const double x = 0.5 * own_.values[2], y = 0.5 * own_.values[3];
    return kind_ == Corners ? own_ : Term{0, {-x, -y, x, y}};
  }

  FA_INLINE Term term(int64_t member) const {
    if (kind_ == Score) return score_term(member);
    Term term = read(member);
    if (encloses_) return kind_ == Corners ? term : on_leaders_axes(member, term);
    if (kind_ == Rotated || kind_ == Angle) align(member, term);
    // A mean of the differences from the leader leaves a lone box as it is.
    term.weight = max_of<double>(params_.score(image_, member), 0);
    for (int i = 0; i < 4; ++i) term.values[i] = term.weight * (term.values[i] - own_.values[i]);
    return term;
  }

  FA_INLINE Term combine(const Term& total, Term term) const {
    term.weight += total.weight;
    for (int i = 0; i < 4; ++i) {
      const double a = total.values[i], b = term.values[i];
      term.values[i] = !encloses_ ? a + b : i < 2 ? min_of(a, b) : max_of(a, b);
    }
    return term;
  }

  FA_INLINE void write(int64_t place, const Term& total) const {
    const int64_t row = image_ * params_.places + place;
    if (kind_ == Score) {
      params_.out_scores[row] = Real(total.weight > 0 ? final_score(total) : own_.values[0]);
      return;
    }
    const Term base = !encloses_                        ? own_
                      : kind_ == Corners || leader_ < 0 ? total
                                                        : on_images_axes(total);
    Real* out = (kind_ == Extras ? params_.out_extras : params_.out_boxes) + row * width_ + first_;
    for (int i = 0; i < 4; ++i) {
      // Adding 0 hides which of 0 and -0 came first.
      const double shift = total.weight > 0 ? total.values[i] / total.weight : 0;
      if (first_ + i < width_) out[i] = Real(base.values[i] + shift);
    }
  }

 private:
  enum Kind { Corners, Rotated, Angle, Score, Extras };

  FA_INLINE Real column(const RowView& view, int64_t row, int64_t number) const {
    return view.real<Real>(view.offset(image_, row, number));
  }

  FA_INLINE double angle(int64_t row) const { return column(params_.boxes, row, 4); }

  FA_INLINE Term read(int64_t row) const {
    Term term{};
    const RowView& view = kind_ == Extras ? params_.extras : params_.boxes;
    for (int i = 0; i < 4; ++i) {
      if (first_ + i < width_) term.values[i] = column(view, row, first_ + i);
    }
    return term;
  }

  // A quarter turn with the sides exchanged gives the same box. This takes the form whose angle is
  // nearest the leader's.
  FA_INLINE void align(int64_t member, Term& term) const {
    const double quarter = in_degrees(params_.geometry.rotation) ? 90 : 1.5707963267948966;
    const double turns = rint((angle(member) - angle(leader_)) / quarter);
    if (kind_ == Angle) {
      term.values[0] -= turns * quarter;
    } else if (0.5 * turns != rint(0.5 * turns)) {
      term = {0, {term.values[0], term.values[1], term.values[3], term.values[2]}};
    }
  }

  FA_INLINE RotatedBox<double> rotated(int64_t row, const Term& term) const {
    const double* v = term.values;
    return rotated_box(v[0], v[1], v[2], v[3], angle(row), params_.geometry.rotation);
  }

  // The corners of the box around a member, measured from the leader's centre.
  FA_INLINE Term on_leaders_axes(int64_t member, const Term& term) const {
    if (member == leader_) return start();
    const RotatedBox<double> box = rotated(member, term);
    const Placement<double> at(rotated(leader_, own_), box);
    const double cos = 0.5 * absolute(at.cos), sin = 0.5 * absolute(at.sin);
    const double x = box.width * cos + box.height * sin, y = box.width * sin + box.height * cos;
    return {0, {at.along - x, at.across - y, at.along + x, at.across + y}};
  }

  FA_INLINE Term on_images_axes(const Term& corners) const {
    const RotatedBox<double> own = rotated(leader_, own_);
    const double* v = corners.values;
    const double x = midpoint(v[0], v[2]), y = midpoint(v[1], v[3]);
    return {0,
            {own.x + (x * own.cos - y * own.sin), own.y + (x * own.sin + y * own.cos), v[2] - v[0],
             v[3] - v[1]}};
  }

  // 0 if it is empty. A tube's is the sum of its frames'.
  FA_INLINE double area_of(int64_t row) const {
    const AnyOverlap<Real>& geometry = params_.geometry;
    double sum = 0;
    for (int frame = 0; frame < geometry.frames; ++frame) {
      Box<Real> box = read_box<Real>(params_.boxes, image_, row, frame);
      if (geometry.is_rotated()) box.x1 = box.y1 = 0;
      if (geometry.upright().has_area(box)) sum += area(box, geometry.plus);
    }
    return sum;
  }

  FA_INLINE Real overlap_with(int64_t member) const {
    const auto quads_of = [this](int64_t row) {
      return [this, row](int index) {
        Box<Real> quad;
        params_.geometry.read_quad(params_.boxes, image_, row, index, quad);
        return quad;
      };
    };
    return params_.geometry.template overlap<Real>(quads_of(leader_), quads_of(member));
  }

  FA_INLINE Term score_term(int64_t member) const {
    double weight = 1, value = params_.score(image_, member);
    if (params_.scoring == MergedScore::AreaMean) {
      weight = area_of(member);
    } else if (params_.scoring == MergedScore::OverlapMean) {
      weight = overlap_with(member);
    } else if (params_.scoring == MergedScore::PowerMean) {
      value = exponential(logarithm(value) * params_.beta);
    } else if (params_.scoring == MergedScore::TemperedMean) {
      value = sigmoid(logarithm(value / (1 - value)) / params_.beta);
    }
    return {weight, {weight * value}};
  }

  FA_INLINE double final_score(const Term& total) const {
    if (params_.scoring == MergedScore::QuasiSum) {
      return total.values[0] / exponential(logarithm(total.weight) * params_.beta);
    }
    const double mean = total.values[0] / total.weight;
    if (params_.scoring != MergedScore::PowerMean) return mean;
    return exponential(logarithm(mean) / params_.beta);
  }

  const MergeBoxesParams<Real>& params_;
  const int64_t image_, leader_;
  Kind kind_;
  int64_t first_, width_;  // columns
  bool encloses_;
  Term own_{};
};

}  // namespace fastanchors
