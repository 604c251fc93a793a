#include "core/nms.h"

#include "cpu/common/rotated_rows.h"
#include "cpu/kernels.h"
#include "cpu/select/scan.h"
#include "cpu/suppress/batch.h"
#include "cpu/suppress/shards.h"

namespace fastanchors::FA_ISA {
namespace {

// Among more boxes than the cache holds, each is fetched so many candidates ahead.
constexpr int64_t kCachedBoxes = 1 << 15, kAhead = 48;

template <class Real>
void load_candidates(const NmsParams<Real>& params, int64_t image, const Key<Real>* keys,
                     int64_t count, Ranked<Real>& ranked) {
  const RowView view = params.boxes;
  const AnyOverlap<Real>& geometry = params.suppression.geometry;
  const int frames = geometry.frames;
  const int64_t width = 4 * geometry.quads(), first = ranked.size;
  Real* boxes = ranked.boxes.data() + first * width;
  if (geometry.is_rotated()) {
    for_each_vector<Real>(count, [&](int64_t, auto lane) {
      const auto row = [&](int i) { return key_index(keys[lane(i)]); };
      store_rotated<Real>([&](int i) { return boxes + lane(i) * width; },
                          load_rotated<Real>(view, image, row, geometry.rotation));
    });
  } else if (frames == 1 && view.column_stride == 1 && holds<Real>(view)) {
    const Real* rows = view.as<Real>() + view.offset(image, 0);
    const auto row = [&](int64_t i) { return rows + key_index(keys[i]) * view.row_stride; };
    int64_t i = 0;
    for (const int64_t end = params.count > kCachedBoxes ? count - kAhead : 0; i < end; ++i) {
      __builtin_prefetch(row(i + kAhead));
      memcpy(boxes + 4 * i, row(i), sizeof(Box<Real>));
    }
    for (; i < count; ++i) memcpy(boxes + 4 * i, row(i), sizeof(Box<Real>));
  } else {
    for (int64_t i = 0; i < count; ++i) {
      for (int frame = 0; frame < frames; ++frame) {
        store(boxes + i * width + 4 * frame,
              read_box<Real>(view, image, key_index(keys[i]), frame));
      }
    }
  }
  Key<Real>* valid = std::copy_n(keys, count, ranked.keys.data() + first) - count;

  // Nearly always every box is finite, which one pass of vectors shows.
  Vec<Real> zeros{};
  store(boxes + count * width, zeros);
  for (int64_t at = 0; at < count * width; at += kLanes<Real>) {
    zeros = Vec<Real>(BitsOf<Vec<Real>>(zeros) | BitsOf<Vec<Real>>(load(boxes + at) * Real(0)));
  }
  if (mask_bits(zeros != zeros)) {
    int64_t size = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Real* tube = boxes + i * width;
      if (!std::all_of(tube, tube + width, [](Real value) { return std::isfinite(value); }))
        continue;
      memmove(boxes + size * width, tube, width * sizeof(Real));
      valid[size++] = valid[i];
    }
    count = size;
  }

  const RowView groups = params.groups;
  for (int64_t i = 0; params.grouped && i < count; ++i) {
    ranked.groups[first + i] = groups.id(groups.offset(image, key_index(valid[i])));
  }
  ranked.size += count;
}

template <class Real>
Ranked<Real> nms_image(const NmsParams<Real>& params, int64_t image, Runtime& runtime) {
  HeadLevel level{};
  level.shape = {1, int32_t(params.count), 1, 0};
  level.scores = {params.scores, params.scores.image_stride, 0, params.scores.row_stride, 0, 0};
  Selection<Real> selection(params.top_k);
  scan_level(level, image, Scoring<Real>::plain(params.min_score), 0, 1, {&selection}, runtime);
  selection.finish();
  const auto load = [&](const Key<Real>* keys, int64_t count, Ranked<Real>& ranked) {
    load_candidates(params, image, keys, count, ranked);
  };
  const double work = kSuppressNanoseconds * double(selection.size());
  return suppress_in_shards<Real>(selection.keys(), selection.size(), params.suppression,
                                  params.grouped, load,
                                  params.images == 1 ? threads_for(runtime, work) : 1, runtime);
}

}  // namespace

template <class Real>
void nms(const NmsParams<Real>& params, Runtime& runtime) {
  const auto of_image = [&](int64_t image) { return nms_image(params, image, runtime); };
  const double work = kSuppressNanoseconds * double(params.images) * double(params.count);
  const Batch<Real> batch(params.count ? params.images : 0, work, runtime, of_image);

  const int64_t places = params.fixed_shape ? params.suppression.max_output : batch.largest();
  const NmsOutputs out = params.allocate(places);
  for (int64_t image = 0; image < params.images; ++image) {
    const Ranked<Real>& kept = batch[image];
    int64_t* indices = out.indices + image * places;
    for (int64_t i = 0; i < kept.size; ++i) indices[i] = key_index(kept.keys[i]);
    std::fill(indices + kept.size, indices + places, -1);
    if (out.counts) out.counts[image] = kept.size;
  }
}

FA_INSTANTIATE(nms);

}  // namespace fastanchors::FA_ISA
