// The engine: select -> decode -> suppress -> merge. A candidate is an (anchor, class) pair, with
// index anchor * classes + class. Its key holds that index and its rank value: the logit under a
// lone sigmoid, else the score.
#pragma once

#include "core/coder.h"
#include "core/nms.h"

namespace fastanchors {

enum class Activation : int32_t { None, Sigmoid, Softmax };
enum class FactorMode : int32_t { None, Product, Sqrt };
enum class Scope : int32_t { Image, Level, Class };

template <class Real>
struct Scoring {
  int32_t classes;
  Activation activation;
  FactorMode factor_mode;
  int32_t background;  // never a candidate; -1 for none
  // Only an anchor's foreground class with the largest head value is a candidate: the lowest such
  // class, ignoring NaN. The class filter applies after that choice.
  bool best_class;
  bool filtered;
  Table allowed;   // the classes that pass the filter, ascending
  Real min_score;  // a candidate has score >= min_score, which no NaN does

  FA_INLINE bool ranks_by_logit() const {
    return activation == Activation::Sigmoid && factor_mode == FactorMode::None;
  }

  FA_INLINE bool allows(int32_t label) const {
    if (label == background) return false;
    if (!filtered) return true;
    int64_t low = 0, high = allowed.size;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (allowed.data[middle] < label) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low < allowed.size && allowed.data[low] == label;
  }

  // A factor is a logit whenever the class scores are.
  template <class V>
  FA_INLINE V activate_factor(V raw) const {
    return activation == Activation::None ? raw : sigmoid(raw);
  }

  // Whether an anchor with this activated factor gives candidates: a probability of 1 must pass.
  template <class V>
  FA_INLINE auto admits(V factor) const {
    return (factor_mode == FactorMode::Sqrt ? square_root(factor) : factor) >= min_score;
  }

  // The score, from an activated class value and an activated factor. NaN if it is not admitted.
  template <class V>
  FA_INLINE V combine(V probability, V factor) const {
    if (factor_mode == FactorMode::None) return probability;
    const V product = probability * (admits(factor) ? factor : splat<V>(NAN));
    return factor_mode == FactorMode::Product ? product : square_root(product);
  }

  template <class V>
  FA_INLINE V score_of_rank(V rank) const {
    return ranks_by_logit() ? sigmoid(rank) : rank;
  }
};

// What happens to a decoded box, frame by frame.
template <class Real>
struct BoxRules {
  bool scale_to_image, clip, center_inside;
  Real min_size;  // each side is >= min_size times the image's scale; -inf for no filter
  Real plus;      // see box.h; boxes are clipped to the image's size less this

  // Finishes `box` in place and tells whether it stays. It must be finite before and after
  // clipping.
  template <class V>
  FA_INLINE auto apply(Box<V>& box, const ImageSize<Real>& size) const {
    if (scale_to_image) {
      box = {box.x1 * size.width, box.y1 * size.height, box.x2 * size.width, box.y2 * size.height};
    }
    auto stays = is_finite(box);
    if (clip) {
      box = clip_to_image(box, size, plus);
      stays = stays & is_finite(box);
    }
    const V width = side(box.x1, box.x2, plus), height = side(box.y1, box.y2, plus);
    if (min_size > -infinity<Real>()) {
      stays = stays & (width >= min_size * size.scale) & (height >= min_size * size.scale);
    }
    if (center_inside) {
      stays = stays & (box.x1 + Real(0.5) * width < size.width) &
              (box.y1 + Real(0.5) * height < size.height);
    }
    return stays;
  }
};

struct HeadLevel {
  LevelShape shape;  // equal to the grid's, where there is one
  MapView scores;    // `classes` channels
  MapView deltas;    // channels [class if per_class_deltas, frame, 4, bins]
  MapView factors;   // one channel, unless the factor mode is None
};

// In order: scoring, top-k, decoding, the box rules, suppression. So a box that the rules drop has
// still used one of the top-k places.
template <class Real>
struct DetectionsParams {
  int64_t images, num_anchors;
  int32_t num_levels;
  HeadLevel levels[kMaxLevels];
  Grid grid;        // the anchors, if it has levels
  RowView anchors;  // else [image, anchor, frames * columns], unless the coding's form is None
  Coding<Real> coding;
  bool per_class_deltas;
  ImageSizes image_sizes;
  Scoring<Real> scoring;
  int64_t top_k;  // or kNoLimit
  Scope top_k_per;
  BoxRules<Real> rules;
  // A row of the result is `max_output` long or, without that limit, as the largest count.
  Suppression<Real> suppression;
  Scope nms_per;
};

// Each is [images, places, ...], padded with 0, or with -1 for labels and indices.
template <class Real>
struct DetectionsOutputs {
  Real* boxes;
  Real* scores;
  int64_t* labels;
  int64_t* indices;  // anchor numbers
  int64_t* counts;   // [images]
};

// Where a candidate's inputs are.
struct Candidate {
  int32_t anchor, label, level;
  Site site;

  FA_INLINE int32_t group(Scope scope) const {
    return scope == Scope::Image ? 0 : scope == Scope::Level ? level : label;
  }
};

template <class Real>
FA_INLINE Candidate locate(const DetectionsParams<Real>& params, uint32_t index) {
  const uint32_t classes = params.scoring.classes, anchor = index / classes;
  const int level = level_of(params.levels, params.num_levels, anchor);
  return {int32_t(anchor), int32_t(index - anchor * classes), level,
          params.levels[level].shape.site(anchor)};
}

// The offset, in its level's deltas, of the first of a frame's 4 * bins channels.
template <class Real>
FA_INLINE int64_t delta_offset(const DetectionsParams<Real>& params, int64_t image,
                               const Candidate& candidate, int frame) {
  const int64_t set = params.per_class_deltas ? candidate.label : 0;
  const int64_t channel = (set * params.suppression.frames + frame) * 4 * params.coding.bins;
  return params.levels[candidate.level].deltas.offset(image, candidate.site, channel);
}

template <class Real>
FA_INLINE Real anchor_value(const DetectionsParams<Real>& params, int64_t image,
                            const Candidate& candidate, int frame, int column) {
  const Grid& grid = params.grid;
  if (grid.num_levels > 0) {
    return grid.value<Real>(grid.levels[candidate.level], candidate.site, frame, column);
  }
  const int64_t at = frame * form_columns(params.coding.form) + column;
  return params.anchors.template real<Real>(params.anchors.offset(image, candidate.anchor, at));
}

}  // namespace fastanchors
