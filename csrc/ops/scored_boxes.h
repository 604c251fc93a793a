#pragma once

#include "core/scored_boxes.h"
#include "ops/overlap.h"

namespace fastanchors {

// The checked tensors of an op that compares an image's boxes with each other.
struct BoxInputs {
  BoxInputs(Call& call, bool batched, const Tensor& box_tensor, const Tensor& score_tensor,
            const Tensor* group_tensor, const OverlapArguments& overlap)
      : boxes(call.floating(box_tensor, "boxes")),
        grouped(group_tensor != nullptr),
        overlap(overlap) {
    boxes.expect(boxes.rank == 2 + batched, batched ? "[N, P, " : "[P, ",
                 overlap.rotation ? "5]" : "4 * T]");
    images = batched ? narrow(boxes.size(0), "the batch size") : 1;
    count = narrow(boxes.size(-2), "the number of boxes");
    scores = one_per_box(call.floating(score_tensor, "scores"));
    if (grouped) groups = one_per_box(call.numeric(*group_tensor, "idxs"));
  }

  template <class Real>
  ScoredBoxes<Real> view(Maybe<double> score_threshold, bool plus_one) const {
    return {images,
            count,
            boxes.rows(),
            scores,
            grouped,
            groups,
            min_score_above<Real>(score_threshold),
            overlap.parse<Real>(boxes, plus_one)};
  }

  const Input boxes;
  const bool grouped;
  const OverlapArguments& overlap;
  int64_t images, count;
  RowView scores, groups{};

 private:
  RowView one_per_box(const Input& input) const {
    if (input.rank != boxes.rank - 1 || input.size(-1) != count || input.size(0) != boxes.size(0)) {
      input.expect(false, Ints(boxes.sizes, boxes.sizes + boxes.rank - 1), ", one for each box");
    }
    return input.column();
  }
};

}  // namespace fastanchors
