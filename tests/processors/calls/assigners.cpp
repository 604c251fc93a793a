#include "core/assigners.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void match_by_cost(Calls<Real>& c) {
  auto& draw = c.draw;
  AssignerParams<Real> p{AssignerRule(draw.below(7)), c.images, 50 + c.size(2000), c.size(60), 3};
  p.points = draw.uniform(p.images, p.num_anchors, 4, 8, 300);
  p.anchor_boxes = draw.boxes(p.images, p.num_anchors, 1);
  p.scores = draw.uniform(p.images, p.num_anchors, p.classes, 0, 1);
  p.ranges = draw.rows(p.images, p.num_anchors, 2, [](int64_t, int64_t end) { return 200 * end; });
  p.boxes = draw.boxes(p.images, p.num_boxes, 1);
  if (p.rule == AssignerRule::Oriented) {
    p.rotation = Rotation(1 + draw.below(4));
    p.anchor_boxes = draw.uniform(p.images, p.num_anchors, kRotatedColumns, 1, 300);
    p.boxes = draw.uniform(p.images, p.num_boxes, kRotatedColumns, 1, 300);
  }
  p.labels = draw.uniform(p.images, p.num_boxes, 1, 0, p.classes);
  p.overrides = draw.uniform(p.images, p.num_boxes, 2, 8, 100);
  p.overridden = draw.below(3) == 0;
  p.has_strides = p.rule != AssignerRule::Atss;
  p.logits = draw.below(2);
  p.top_k = 1 + draw.below(kMaxPicks);
  p.max_per_object = draw.below(3);
  p.alpha = p.alpha.of(draw.pick({0.5, 0.8}));
  p.beta = p.beta.of(6);
  p.min_size = 200;
  p.radius = p.iou_weight = p.class_weight = 2;
  p.num_levels = 2;
  p.level_starts[1] = int32_t(p.num_anchors / 2);
  p.level_starts[2] = int32_t(p.num_anchors);
  p.matches = c.integers(p.images * p.num_anchors);
  p.targets = c.reals(p.images * p.num_anchors);
  c.kernels.match_by_cost(p, draw);
}

FA_INSTANTIATE(match_by_cost);

}  // namespace fastanchors::calls
