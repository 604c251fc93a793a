// select -> sort and fetch boxes -> suppress -> merge, for NMS and the engine alike.
#pragma once

#include "cuda/merge.cuh"
#include "cuda/sort.cuh"

namespace fastanchors::cuda {

// Stores each sorted candidate's boxes. `source.put(store, image, position, key)` fetches them.
template <class Real, class Source>
struct BoxSink {
  Source source;
  BoxStore<Real> store;

  FA_DEVICE void place(int64_t image, int32_t, uint32_t, int64_t position, Key<Real> key) const {
    source.put(store, image, position, key);
  }

  FA_DEVICE void close(int64_t image, int32_t s, uint32_t) const {
    if (threadIdx.x == 0) store.kept[image * store.per_image + s] = 0;
  }
};

// `workspace` may already hold the source's tables. `make_writer(places)` allocates the outputs.
template <class Real, class Source, class MakeWriter>
void run_pipeline(Sorter<Real>& sorter, const Source& source, const Suppression<Real>& suppression,
                  const RowView* groups, bool fixed_shape, MakeWriter make_writer,
                  Workspace& workspace, Runtime& runtime) {
  const SortPlan<Real>& sort = sorter.plan();
  if (sort.images == 0) {
    make_writer(fixed_shape ? suppression.max_output : 0);
    return;
  }
  const Launcher launcher(runtime);
  Suppressor<Real> suppressor(suppression, groups, sort.images, sort.layout, sorter.longest());
  sorter.reserve(workspace);
  suppressor.reserve(workspace);
  workspace.commit(launcher, runtime);
  sorter.run(launcher, BoxSink<Real, Source>{source, suppressor.plan().store});
  suppressor.run(launcher, sort.sorted, sort.segments);
  int64_t places = suppression.max_output;
  if (!fixed_shape) places = std::min(places, largest_count(launcher, suppressor.plan()));
  merge(launcher, suppressor.plan(), places, make_writer(places));
}

}  // namespace fastanchors::cuda
