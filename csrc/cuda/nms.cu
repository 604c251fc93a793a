#include "core/nms.h"
#include "cuda/kernels.h"
#include "cuda/pipeline.cuh"

namespace fastanchors::cuda {
namespace {

template <class Real>
struct GivenBoxes {
  RowView boxes;

  FA_DEVICE void put(const BoxStore<Real>& store, int64_t image, int64_t position,
                     Key<Real> key) const {
    const uint32_t index = key_index(key);
    store.put(position, [&](int frame, Box<Real>& box) {
      box = read_box<Real>(boxes, image, index, frame);
      return is_finite(box) && key != unranked_key<Real>(index);
    });
  }
};

template <class Real>
struct IndexWriter {
  NmsOutputs out;
  int64_t places;

  FA_DEVICE void write(int64_t image, int64_t place, Key<Real> key, const AlignedBox<Real>*) const {
    out.indices[image * places + place] = key_index(key);
  }

  FA_DEVICE void pad(int64_t image, int64_t place) const {
    out.indices[image * places + place] = -1;
  }

  FA_DEVICE void count(int64_t image, int64_t count) const {
    if (out.counts != nullptr) out.counts[image] = count;
  }
};

}  // namespace

template <class Real>
void nms(const NmsParams<Real>& params, Runtime& runtime) {
  const auto run = [&](Sorter<Real>&& sorter) {
    const auto make_writer = [&](int64_t places) {
      return IndexWriter<Real>{params.allocate(places), places};
    };
    Workspace workspace;
    run_pipeline(sorter, GivenBoxes<Real>{params.boxes}, params.suppression,
                 params.grouped ? &params.groups : nullptr, params.fixed_shape, make_writer,
                 workspace, runtime);
  };
  const bool limited = params.top_k < params.count;
  if (!limited && params.min_score == -infinity<Real>()) {
    return run(Sorter<Real>(params.images, params.scores, params.count));
  }
  auto scores = Scores<Real>::plain(params.images, 1, params.min_score);
  scores.levels[0].shape = {1, int32_t(params.count), 1, 0};
  scores.levels[0].scores = {
      params.scores, params.scores.image_stride, 0, params.scores.row_stride, 0, 0};
  Selection<Real> selection(scores, limited ? params.top_k : kNoLimit, Scope::Image, Scope::Image);
  run(Sorter<Real>(params.images, selection));
}

FA_INSTANTIATE(nms);

}  // namespace fastanchors::cuda
