#include "core/topk_per_level.h"
#include "cuda/kernels.h"
#include "cuda/sort.cuh"

namespace fastanchors::cuda {
namespace {

template <class Real>
struct TopkSink {
  TopkPerLevelParams<Real> params;

  FA_DEVICE void put(int64_t image, int32_t level, int64_t rank, Real value, int64_t index) const {
    const int64_t place = image * params.places + params.levels[level].first_place + rank;
    params.values[place] = value;
    params.indices[place] = index;
  }

  FA_DEVICE void place(int64_t image, int32_t level, uint32_t rank, int64_t, Key<Real> key) const {
    put(image, level, rank, key_value<Real>(key), key_index(key));
  }

  FA_DEVICE void close(int64_t image, int32_t level, uint32_t count) const {
    for (int64_t rank = count + threadIdx.x; rank < params.levels[level].k; rank += blockDim.x) {
      put(image, level, rank, 0, -1);
    }
  }
};

}  // namespace

template <class Real>
void topk_per_level(const TopkPerLevelParams<Real>& params, Runtime& runtime) {
  if (params.images == 0 || params.places == 0) return;
  auto scores = Scores<Real>::plain(params.images, params.num_levels, -infinity<Real>());
  int64_t k = 0;
  for (int l = 0; l < params.num_levels; ++l) {
    scores.levels[l] = {params.levels[l].shape, params.levels[l].scores, {}};
    k = std::max(k, params.levels[l].k);
  }
  const Launcher launcher(runtime);
  Selection<Real> selection(scores, k, Scope::Level, Scope::Level);
  Sorter<Real> sorter(params.images, selection);
  Workspace workspace;
  sorter.reserve(workspace);
  workspace.commit(launcher, runtime);
  sorter.run(launcher, TopkSink<Real>{params});
}

FA_INSTANTIATE(topk_per_level);

}  // namespace fastanchors::cuda
