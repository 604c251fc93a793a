#include "cpu/kernels.h"
#include "cpu/select/scan_common.h"

namespace fastanchors::FA_ISA {

template <class Real>
void scan_level(const HeadLevel& whole, int64_t image, const Scoring<Real>& scoring, int64_t task,
                int64_t tasks, Selections<Real> selections, Runtime& runtime) {
  if (selections.first->k() == 0 || std::isnan(scoring.min_score)) return;
  HeadLevel level = whole;
  // A single column is one range of cells, which lie a row apart.
  for (MapView* view : {&level.scores, &level.factors}) {
    if (level.shape.width == 1) view->x_stride = view->y_stride;
  }
  const bool by_anchor = scoring.activation == Activation::Softmax ||
                         scoring.factor_mode != FactorMode::None || scoring.background >= 0 ||
                         (scoring.best_class && scoring.classes > 1);
  (by_anchor ? scan_anchors<Real> : scan_values<Real>)(level, image, scoring, task, tasks,
                                                       selections, runtime);
}

FA_INSTANTIATE(scan_level);

}  // namespace fastanchors::FA_ISA
