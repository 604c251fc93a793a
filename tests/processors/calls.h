// What the seeded calls of all kernels share. Each op's own call is in calls/.
#pragma once

#include "core/rotated_coding.h"
#include "core/scored_boxes.h"
#include "core/suppression.h"
#include "trial.h"

namespace fastanchors {

template <class Real>
struct Calls {
  const Kernels<Real>& kernels;
  Trial<Real>& draw;
  const int64_t images = 1 + draw.below(2);
  const int32_t frames = draw.pick({1, 1, 3});
  const Real plus = draw.below(2);

  int64_t size(int32_t most) { return 1 + draw.below(draw.pick({20, 300, most})); }
  int64_t limit() { return draw.below(2) ? kNoLimit : size(1000); }

  Coding<Real> coding(CodingKind last_kind) {
    Coding<Real> coding;
    coding.kind = CodingKind(draw.below(int(last_kind) + 1));
    coding.form = coding.is_yolo() ? AnchorForm::Strided : AnchorForm(1 + draw.below(4));
    for (Real& variance : coding.variances) variance = draw.between(0.1, 1);
    for (Real& mean : coding.means) mean = draw.between(-0.1, 0.1);
    coding.min_log_size = draw.pick({-1.f, -INFINITY});
    coding.max_log_size = draw.pick({1.f, INFINITY});
    coding.max_shift = draw.pick({32.f, INFINITY});
    coding.plus = plus;
    coding.corner_offset = -draw.below(2);
    coding.bins = last_kind == CodingKind::YoloV5 ? draw.pick({1, 1, 5, 16}) : 1;
    coding.swap = draw.below(2);
    return coding;
  }

  AngleCoding<Real> angle() {
    const Rotation rotation = Rotation(1 + draw.below(4));
    const Real half_turn = in_degrees(rotation) ? 180 : Real(M_PI);
    return {rotation,
            half_turn / 3,
            Real(draw.between(-0.1, 0.1)),
            -half_turn / 2,
            half_turn * draw.below(3),
            half_turn / 2,
            half_turn / 4,
            draw.below(2) == 0,
            draw.below(2) == 0,
            draw.below(2) == 0,
            Clipping(draw.below(2))};
  }

  Grid grid(AnchorForm form) {
    Grid grid{};
    grid.num_levels = 1 + draw.below(3);
    int64_t anchors = 0, cells = 0;
    for (int i = 0; i < grid.num_levels; ++i) {
      const LevelShape shape{1 + draw.below(20), 1 + draw.below(40), 1 + draw.below(4), anchors};
      grid.levels[i] = {shape, cells, {draw.between(4, 16), draw.between(4, 16)}, {0.5, 0.25}};
      anchors += shape.size();
      cells += shape.slots;
    }
    grid.cells = draw.table(cells * frames * form_columns(form), 5, 60);
    grid.form = form;
    grid.frames = frames;
    return grid;
  }

  static int64_t total(const Grid& grid) {
    const LevelShape& last = grid.levels[grid.num_levels - 1].shape;
    return last.first + last.size();
  }

  ImageSizes image_sizes() { return {true, {}, false, draw.table(2 * images, 200, 600)}; }

  Suppression<Real> suppression() {
    return {{frames, plus}, Real(draw.between(0, 0.9)), kNoLimit, limit()};
  }

  AnyOverlap<Real> any_overlap() {
    if (draw.below(2)) return {frames, plus, Measure(draw.below(4))};
    const Measure measure = draw.pick({Measure::IoU, Measure::IoS, Measure::IoF, Measure::ProbIoU});
    return {1, 0, measure, Rotation(1 + draw.below(4))};
  }

  RowView rows_for(const AnyOverlap<Real>& geometry, int64_t count) {
    if (!geometry.is_rotated()) return draw.boxes(images, count, geometry.frames);
    return draw.rows(images, count, kRotatedColumns, [&](int64_t, int64_t column) {
      return draw.between(1, column == 2 || column == 3 ? 60 : 300);
    });
  }

  ScoredBoxes<Real> scored_boxes(int32_t most) {
    ScoredBoxes<Real> given{images, size(most)};
    given.geometry = any_overlap();
    given.boxes = rows_for(given.geometry, given.count);
    given.scores = draw.uniform(images, given.count, 1, 0, 1);
    given.grouped = draw.below(2);
    given.groups =
        draw.rows(images, given.count, 1, [&](int64_t, int64_t) { return draw.below(3); });
    given.min_score = draw.pick({0.3f, 0.001f});
    return given;
  }

  Real* reals(int64_t count) { return draw.template output<Real>(count); }
  int64_t* integers(int64_t count) { return draw.template output<int64_t>(count); }
};

// calls::name(c) makes one call of the kernel of that name.
namespace calls {
#define FA_DECLARE_CALL(name, Params) \
  template <class Real>               \
  void name(Calls<Real>& c);
FA_KERNELS(FA_DECLARE_CALL)
}  // namespace calls

}  // namespace fastanchors
