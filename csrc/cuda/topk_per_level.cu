#include "core/topk_per_level.h"
#include "cuda/kernels.h"
#include "cuda/select/select.cuh"

namespace fastanchors::cuda {
namespace {

template <class Real>
struct TopkPlan {
  const CandidatesParams<Real>* head;
  uint32_t* votes;
  SelectPlan<Real> select;  // whose result is laid out as the outputs are
  Real* values;
  int64_t* indices;
};

template <class Real>
__global__ void __launch_bounds__(kPhasedThreads, 1)
    topk_kernel(const __grid_constant__ TopkPlan<Real> plan) {
  Phases phases(plan.votes);
  const Selected<Real> selected =
      Selection<Real, true>(plan.select, copy_to_shared(plan.head))
          .run(phases, kMaxCandidates, [](int64_t, Key<Real>) { return true; });
  const Layout& layout = plan.select.selected;
  for_each_item(plan.select.images * layout.image_size(), [&](int64_t place) {
    const int64_t image = quotient(place, layout.image_size());
    int32_t level = 0;
    while (place >= layout.start(image, level + 1)) ++level;
    const bool filled =
        place - layout.start(image, level) < selected.count(image * layout.per_image + level);
    plan.values[place] = filled ? key_value<Real>(selected.keys[place]) : 0;
    plan.indices[place] = filled ? int64_t(key_index(selected.keys[place])) : -1;
  });
}

}  // namespace

template <class Real>
void topk_per_level(const TopkPerLevelParams<Real>& params, Runtime& runtime) {
  if (params.images == 0 || params.places == 0) return;
  CandidatesParams<Real> head = plain_head(params.images, -infinity<Real>());
  for (int l = 0; l < params.num_levels; ++l) {
    add_level(head, params.levels[l].shape, params.levels[l].scores);
  }
  TopkPlan<Real> plan{nullptr, nullptr, {}, params.values, params.indices};
  plan.select.make(head, Scope::Level, [&](int32_t l) { return params.levels[l].k; }, false);

  const Launcher launcher(runtime);
  Workspace workspace;
  workspace.upload(plan.head, head);
  workspace.reserve_zeroed(plan.votes, Phases::kVoteWords);
  plan.select.reserve(workspace);
  workspace.commit(launcher, runtime);
  launcher.launch_phased(topk_kernel<Real>, plan.select.useful_blocks(), plan);
}

FA_INSTANTIATE(topk_per_level);

}  // namespace fastanchors::cuda
