#include "core/detections.h"
#include "cuda/any_engine.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {

template <class Real>
void detections(const DetectionsParams<Real>& params, Runtime& runtime) {
  const Census<Real> census{params};
  const int64_t numbers = census.segments(params.nms_per);
  const int64_t in_use = params.nms_per == Scope::Class ? census.labels() : numbers;
  const bool rotated = params.angle.given();
  const auto make_writer = [&](int64_t places) {
    return DetectionWriter<Real>{params.allocate(places), rotated ? 0 : params.frames,
                                 params.scoring};
  };
  const Groups groups{in_use > 1, numbers, in_use};
  const DecodedBoxes<Real> boxes{params.nms_per};
  const Suppression<Real>& rule = params.suppression;
  const bool fixed_shape = rule.max_output != kNoLimit;
  if (rule.is_plain()) {
    return run_engine<Real>(params, boxes, rule.geometry.upright(), groups, rule, fixed_shape,
                            make_writer, runtime);
  }
  run_any_engine<Real>(
      params, {true, {}, boxes}, groups, rule, fixed_shape,
      [&](int64_t places) { return AnyWriter<Real>{true, {}, make_writer(places), rotated}; },
      runtime);
}

FA_INSTANTIATE(detections);

}  // namespace fastanchors::cuda
