#include "core/nms.h"
#include "cuda/engine.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {
namespace {

template <class Real>
struct GivenBoxes {
  static constexpr bool kOneClass = true;
  RowView boxes, groups;

  FA_DEVICE bool frame(const CandidatesParams<Real>&, int64_t image, Key<Real> key, int frame,
                       Box<Real>& box) const {
    box = read_box<Real>(boxes, image, key_index(key), frame);
    return is_finite(box);
  }

  FA_DEVICE int64_t group(const CandidatesParams<Real>&, int64_t image, Key<Real> key) const {
    return groups.id(groups.offset(image, key_index(key)));
  }
};

template <class Real>
struct IndexWriter {
  NmsOutputs out;

  FA_DEVICE void write(int64_t row, Key<Real> key, const AlignedBox<Real>*) const {
    out.indices[row] = key_index(key);
  }

  FA_DEVICE void pad(int64_t row) const { out.indices[row] = -1; }

  FA_DEVICE void count(int64_t image, int64_t count) const {
    if (out.counts != nullptr) out.counts[image] = count;
  }
};

}  // namespace

template <class Real>
void nms(const NmsParams<Real>& params, Runtime& runtime) {
  CandidatesParams<Real> head = plain_head(params.images, params.min_score);
  const RowView& scores = params.scores;
  add_level(head, {1, int32_t(params.count), 1, 0},
            {scores, scores.image_stride, 0, scores.row_stride, 0, 0});
  head.top_k = params.top_k;
  const auto make_writer = [&](int64_t places) {
    return IndexWriter<Real>{params.allocate(places)};
  };
  // No group has a cap of its own, so to the engine's limits they are one.
  run_engine(head, GivenBoxes<Real>{params.boxes, params.groups}, {params.grouped, 0, 1},
             params.suppression, params.fixed_shape, make_writer, runtime);
}

FA_INSTANTIATE(nms);

}  // namespace fastanchors::cuda
