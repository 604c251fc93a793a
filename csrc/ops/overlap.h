// `overlap=` and `rotation=`, for every op that compares boxes.
#pragma once

#include "core/geometry/overlap.h"
#include "ops/schema.h"

namespace fastanchors {

inline Rotation parse_rotation(const Maybe<std::string>& rotation) {
  if (!rotation) return Rotation::None;
  return choice<Rotation>(*rotation, "rotation",
                          {{"cw_radians", Rotation::CwRadians},
                           {"cw_degrees", Rotation::CwDegrees},
                           {"ccw_radians", Rotation::CcwRadians},
                           {"ccw_degrees", Rotation::CcwDegrees}});
}

template <class Real>
AnyOverlap<Real> parse_overlap(const std::string& overlap, Rotation rotation, int32_t frames,
                               bool plus_one) {
  const Measure measure = choice<Measure>(overlap, "overlap",
                                          {{"iou", Measure::IoU},
                                           {"ios", Measure::IoS},
                                           {"iof", Measure::IoF},
                                           {"diou", Measure::DIoU},
                                           {"probiou", Measure::ProbIoU}});
  if (rotation == Rotation::None) {
    require(measure != Measure::ProbIoU, "overlap 'probiou' must have rotated boxes, and rotation");
  } else {
    require(measure != Measure::DIoU, "overlap 'diou' cannot be used with rotation");
    require(!plus_one, "plus_one cannot be used with rotation");
    require(frames == 1, "frames must be 1 with rotation, got ", frames);
  }
  return {frames, Real(plus_one), measure, rotation};
}

struct OverlapArguments {
  Reader& in;
  FA_ARGUMENT(std::string, overlap, "\"iou\"");
  FA_ARGUMENT(Maybe<std::string>, rotation, "None");

  // For rows that lie along the last axis of `boxes`.
  template <class Real>
  AnyOverlap<Real> parse(const Input& boxes, bool plus_one) const {
    if (rotation) boxes.expect(boxes.size(-1) == kRotatedColumns, "[..., 5] with rotation");
    return parse_overlap<Real>(overlap, parse_rotation(rotation), rotation ? 1 : boxes.frames(4),
                               plus_one);
  }
};

}  // namespace fastanchors
