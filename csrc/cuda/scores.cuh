// From a head's scores to keys. NMS and top-k are heads of one class, without an activation.
#pragma once

#include <algorithm>

#include "core/candidates.h"
#include "cuda/threads.cuh"

namespace fastanchors::cuda {

struct ScoreLevel {
  LevelShape shape;
  MapView scores, factors;
};

template <class Real>
struct Scores {
  int64_t images;
  int32_t num_levels;
  ScoreLevel levels[kMaxLevels];
  Scoring<Real> scoring;

  static Scores plain(int64_t images, int32_t num_levels, Real min_score) {
    Scores result{};
    result.images = images;
    result.num_levels = num_levels;
    result.scoring.classes = 1;
    result.scoring.background = -1;
    result.scoring.min_score = min_score;
    return result;
  }

  FA_INLINE int64_t num_anchors() const {
    if (num_levels == 0) return 0;
    return levels[num_levels - 1].shape.first + levels[num_levels - 1].shape.size();
  }

  // Whether a candidate's score depends on its anchor's other classes.
  FA_INLINE bool needs_rows() const {
    return scoring.best_class || scoring.activation == Activation::Softmax;
  }

  // Whether a key holds the head's own value.
  FA_INLINE bool ranks_raw() const {
    return scoring.activation != Activation::Softmax && scoring.factor_mode == FactorMode::None;
  }

  // No candidate has a head value below this; under a softmax, that is after subtracting the row's
  // peak. The margins are far wider than any rounding, and the exact test follows.
  Real floor() const {
    if (scoring.activation == Activation::None) {
      return ranks_raw() ? scoring.min_score : -infinity<Real>();
    }
    double least = std::clamp<double>(scoring.min_score, 0, 1);
    if (scoring.factor_mode == FactorMode::Sqrt) least *= least;
    if (least < 1e-30) return -infinity<Real>();
    least *= 1 - 1e-5;
    const bool softmax = scoring.activation == Activation::Softmax;
    return Real(std::log(softmax ? least : least / (1 - least)) - 1e-3);
  }

  // Calls `emit(key, label)` for each of an anchor's candidates with a label in [first, last).
  // Without `Rows`, which must then not be needed, there is one label and far less code.
  template <bool Rows, class Emit>
  FA_DEVICE void for_each_key(const ScoreLevel& level, int64_t image, Site site, int32_t first,
                              int32_t last, Real floor, Emit emit) const {
    Real factor = 1;
    if (scoring.factor_mode != FactorMode::None) {
      factor = scoring.activate_factor(level.factors.real<Real>(level.factors.offset(image, site)));
      if (!scoring.admits(factor)) return;
    }
    const RowView row{level.scores, 0, 0, level.scores.channel_stride};
    const RowReader<Real> value{row, level.scores.offset(image, site)};
    const bool softmaxed = Rows && scoring.activation == Activation::Softmax;
    Real origin = 0;  // of `floor`
    if (Rows && needs_rows()) {
      int32_t best = -1;
      Real best_value = -infinity<Real>(), peak = best_value;
#pragma unroll 4
      for (int32_t label = 0; label < scoring.classes; ++label) {
        const Real x = value(label);
        peak = max_of(x, peak);
        if (label != scoring.background && (best < 0 ? x >= best_value : x > best_value)) {
          best = label;
          best_value = x;
        }
      }
      if (softmaxed) origin = peak;
      if (best < 0 || best_value - origin < floor) return;
      if (scoring.best_class) {
        first = greater(first, best);
        last = lesser(last, best + 1);
      }
    }
    Softmax<Real> distribution{};
    if (softmaxed) distribution = softmax<Real>(scoring.classes, value);

    const uint32_t first_index = uint32_t(level.shape.anchor(site)) * scoring.classes;
    for (int32_t label = first; Rows ? label < last : label == first; ++label) {
      const Real x = value(label);
      if (x - origin < floor || !scoring.allows(label)) continue;
      Real probability = x;
      if (softmaxed) probability = distribution.probability(x);
      if (scoring.activation == Activation::Sigmoid) probability = sigmoid(x);
      const Real score = scoring.combine(probability, factor);
      if (!(score >= scoring.min_score)) continue;
      emit(make_key(scoring.ranks_by_logit() ? x : score, first_index + label), label);
    }
  }
};

}  // namespace fastanchors::cuda
