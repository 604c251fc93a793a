#include "core/nms.h"
#include "cuda/any_engine.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {

template <class Real>
void nms(const NmsParams<Real>& params, Runtime& runtime) {
  CandidatesParams<Real> head = plain_head(params.images, params.min_score);
  const RowView& scores = params.scores;
  add_level(head, {1, int32_t(params.count), 1, 0},
            {scores, scores.image_stride, 0, scores.row_stride, 0, 0});
  head.top_k = params.top_k;
  const auto make_writer = [&](int64_t places) {
    return IndexWriter<Real>{params.allocate(places)};
  };
  // No group has a cap of its own, so to the engine's limits they are one.
  const Groups groups{params.grouped, 0, 1};
  const GivenBoxes<Real> boxes{params.boxes, params.groups};
  const Suppression<Real>& rule = params.suppression;
  if (rule.is_plain()) {
    return run_engine(head, boxes, rule.geometry.upright(), groups, rule, params.fixed_shape,
                      make_writer, runtime);
  }
  run_any_engine<Real>(
      head, {false, boxes, {}}, groups, rule, params.fixed_shape,
      [&](int64_t places) { return AnyWriter<Real>{false, make_writer(places), {}}; }, runtime);
}

FA_INSTANTIATE(nms);

}  // namespace fastanchors::cuda
