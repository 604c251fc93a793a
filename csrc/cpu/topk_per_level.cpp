#include "core/topk_per_level.h"

#include "cpu/kernels.h"
#include "cpu/select/scan.h"

namespace fastanchors::FA_ISA {

template <class Real>
void topk_per_level(const TopkPerLevelParams<Real>& params, Runtime& runtime) {
  if (params.places == 0) return;
  const LevelShape& last = params.levels[params.num_levels - 1].shape;
  const double per_image =
      kScanNanoseconds * double(last.first + last.size()) + 20 * double(params.places);
  const int64_t threads = threads_for(runtime, per_image * double(params.images));
  const Scoring<Real> scoring = Scoring<Real>::plain(-infinity<Real>());

  run_tasks(runtime, threads, params.images * params.num_levels, [&](int64_t task) {
    const int64_t image = task % params.images;
    const TopkLevel& level = params.levels[task / params.images];
    Selection<Real> best(level.k);
    scan_level({level.shape, level.scores, {}, {}}, image, scoring, 0, 1, {&best}, runtime);
    best.finish();
    const int64_t found = best.size();
    Key<Real>* keys = best.keys();
    sort_keys(keys, found, Scratch<Key<Real>>(found).data());

    Real* values = params.values + image * params.places + level.first_place;
    int64_t* indices = params.indices + image * params.places + level.first_place;
    for (int64_t i = 0; i < found; ++i) {
      values[i] = key_value<Real>(keys[i]);
      indices[i] = key_index(keys[i]);
    }
    std::fill(values + found, values + level.k, Real(0));
    std::fill(indices + found, indices + level.k, -1);
  });
}

FA_INSTANTIATE(topk_per_level);

}  // namespace fastanchors::FA_ISA
