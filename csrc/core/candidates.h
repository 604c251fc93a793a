// The first stage of detection: from a head's outputs to scored boxes. A candidate is an (anchor,
// class) pair, with index anchor * classes + class. Its key holds that index and its rank value:
// the logit under a lone sigmoid, else the score.
#pragma once

#include "core/box_rules.h"
#include "core/key.h"
#include "core/scoring.h"

namespace fastanchors {

enum class Scope : int32_t { Image, Level, Class };

struct HeadLevel {
  LevelShape shape;  // equal to the grid's, where there is one
  MapView scores;    // `classes` channels
  MapView deltas;    // channels [class if per_class_deltas, frame, the coding's channel]
  MapView factors;   // one channel, unless the factor mode is None
};

// In order: scoring, top-k, decoding, the box rules. So a box that the rules drop has
// still used one of the top-k places.
template <class Real>
struct CandidatesParams {
  int64_t images, num_anchors;
  int32_t num_levels, frames;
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
  AngleCoding<Real> angle;  // if it is given, boxes are rotated, and there is one frame

  // Of the deltas of one frame.
  FA_INLINE int channels() const { return 4 * coding.bins + angle.given(); }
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
FA_INLINE Candidate locate(const CandidatesParams<Real>& params, uint32_t index) {
  const uint32_t classes = params.scoring.classes, anchor = index / classes;
  const int level = level_of(params.levels, params.num_levels, anchor);
  return {int32_t(anchor), int32_t(index - anchor * classes), level,
          params.levels[level].shape.site(anchor)};
}

// The offset, in its level's deltas, of the first of a frame's channels.
template <class Real>
FA_INLINE int64_t delta_offset(const CandidatesParams<Real>& params, int64_t image,
                               const Candidate& candidate, int frame) {
  const int64_t set = params.per_class_deltas ? candidate.label : 0;
  const int64_t channel = (set * params.frames + frame) * params.channels();
  return params.levels[candidate.level].deltas.offset(image, candidate.site, channel);
}

template <class Real>
FA_INLINE Real anchor_value(const CandidatesParams<Real>& params, int64_t image,
                            const Candidate& candidate, int frame, int column) {
  const Grid& grid = params.grid;
  if (grid.num_levels > 0) {
    return grid.value<Real>(grid.levels[candidate.level], candidate.site, frame, column);
  }
  const int64_t at = frame * form_columns(params.coding.form) + column;
  return params.anchors.template real<Real>(params.anchors.offset(image, candidate.anchor, at));
}

}  // namespace fastanchors
