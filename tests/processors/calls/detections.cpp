#include "core/detections.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void detections(Calls<Real>& c) {
  DetectionsParams<Real> p{};
  p.images = c.images;
  const bool rotated = c.frames == 1 && c.draw.below(3) == 0;
  if (rotated) p.angle = c.angle();
  p.frames = c.frames;
  Scoring<Real>& scoring = p.scoring;
  scoring.classes = c.draw.pick({1, 3, 21, 40});
  scoring.activation = Activation(c.draw.below(3));
  scoring.factor_mode = FactorMode(c.draw.below(2) ? 0 : 1 + c.draw.below(2));
  scoring.background = scoring.classes > 1 ? c.draw.below(3) - 1 : -1;
  scoring.best_class = c.draw.below(3) == 0;
  scoring.min_score = c.draw.between(0, 0.5);
  p.coding = c.coding(CodingKind::YoloV5);
  p.per_class_deltas = scoring.classes == 3 && c.draw.below(2);
  p.grid = c.grid(p.coding.form);
  p.num_anchors = c.total(p.grid);
  p.num_levels = p.grid.num_levels;
  const int64_t width = (p.per_class_deltas ? 3 : 1) * c.frames * p.channels();
  for (int i = 0; i < p.num_levels; ++i) {
    const LevelShape shape = p.grid.levels[i].shape;
    p.levels[i] = {shape, c.draw.map(c.images, shape, scoring.classes, -12, 2),
                   c.draw.map(c.images, shape, width, 0, 2), c.draw.map(c.images, shape, 1, 0, 2)};
  }
  if (c.draw.below(3) == 0) {
    p.anchors =
        c.draw.uniform(c.images, p.num_anchors, c.frames * form_columns(p.coding.form), 1, 300);
    p.grid = {};
  }
  p.image_sizes = c.image_sizes();
  p.top_k = c.limit();
  p.top_k_per = Scope(c.draw.below(3));
  p.rules = {false, c.draw.below(2) == 0, c.draw.below(4) == 0, c.draw.pick({1.f, -INFINITY}),
             c.plus};
  p.suppression = c.suppression();
  if (rotated) p.suppression.geometry = {1, 0, Measure::IoU, p.angle.rotation};
  p.suppression.max_per_group = c.limit();
  p.nms_per = Scope(c.draw.below(3));
  const auto allocate = [&](int64_t places) {
    const int64_t rows = c.images * places;
    return DetectionsOutputs<Real>{c.reals(rows * p.suppression.geometry.columns()), c.reals(rows),
                                   c.integers(rows), c.integers(rows), c.integers(c.images)};
  };
  p.allocate = allocate;
  c.kernels.detections(p, c.draw);
}

FA_INSTANTIATE(detections);

}  // namespace fastanchors::calls
