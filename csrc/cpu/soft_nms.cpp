// Each pick multiplies the scores of its neighbours, a vector at a time.
#include "core/soft_nms.h"

#include "cpu/kernels.h"
#include "cpu/select/sort.h"
#include "cpu/suppress/batch.h"
#include "cpu/suppress/falling_queue.h"
#include "cpu/suppress/neighbors.h"

namespace fastanchors::FA_ISA {
namespace {

constexpr double kCandidateNanoseconds = 150;

// A score that falls below `least` becomes NaN. The weight of no overlap is 1.
template <class Real>
FA_INLINE void lower(const typename Neighbors<Real>::Found found, const Decay<Real> decay,
                     Real least, Real* scores) {
  using V = Vec<Real>;
  for (int64_t i = 0; i < found.size; ++i) {
    const V lowered = load(scores + found.firsts[i]) * decay.weight(found.overlaps[i]);
    store(scores + found.firsts[i], lowered >= least ? lowered : splat<V>(NAN));
  }
}

// Picks among `size` candidates for as long as the best key is below `bound`. The results' keys
// hold the decayed scores.
template <class Real>
void pick(const SoftNmsParams<Real>& params, const DenseImage<Real>& input, uint32_t* rows,
          int64_t size, Key<Real> bound, Ranked<Real>& picks, Runtime& runtime) {
  const auto filed = Neighbors<Real>::file(input, rows, size, params.decay.threshold, runtime);
  Neighbors<Real>& neighbors = *filed;
  const Scratch<Real> storage(size);
  Real* const scores = storage.data();
  store(scores + size, Vec<Real>{});
  Real most = 0;
  for (int64_t place = 0; place < size; ++place) {
    most = max_of(scores[place] = input.scores[neighbors.row_at(place)], most);
  }

  picks.keys.reserve(std::min(size, params.max_output));
  FallingQueue<Real>(scores, size, params.min_score, most)
      .drain([&](uint32_t place) { return neighbors.row_at(place); },
             [&](uint32_t row) { return neighbors.place_of(row); },
             [&](Key<Real> key) FA_BODY {
               if (key >= bound) return false;
               picks.keys[picks.size++] = key;
               lower(neighbors.near(key_index(key)), params.decay, params.min_score, scores);
               return picks.size < params.max_output;
             });
  runtime.count("overlaps", neighbors.work * params.geometry.frames);
}

// No score rises, so under a cap only the best candidates are filed at first. More are taken if the
// picks fall below one of the others before the cap is full.
template <class Real>
Ranked<Real> soft_nms_image(const SoftNmsParams<Real>& params, int64_t image, Runtime& runtime) {
  const DenseImage<Real> input(params, image);
  const Scratch<Key<Real>> keys(params.count);
  int64_t count = 0;
  for (int64_t row = 0; row < params.count; ++row) {
    keys[count] = make_key(input.scores[row], uint32_t(row));
    count += input.scores[row] >= params.min_score;
  }
  if (count > params.top_k) partition_best(keys.data(), count, params.top_k);
  count = std::min(count, params.top_k);

  Ranked<Real> picks;
  const Scratch<uint32_t> rows(count);
  for (int64_t taken = 0; taken < count && picks.size < params.max_output;) {
    taken = std::max(8 * std::min(params.max_output, count), 4 * taken);
    Key<Real> bound = ~Key<Real>(0);
    if (2 * taken < count) {
      partition_best(keys.data(), count, taken);
      bound = *std::min_element(keys.data() + taken, keys.data() + count);
    } else {
      taken = count;
    }
    int64_t size = 0;
    for (int64_t i = 0; i < taken; ++i) {
      rows[size] = key_index(keys[i]);
      size += input.is_finite(rows[size]);
    }
    runtime.count("rounds");
    if (size == 0) continue;
    picks.size = 0;
    pick(params, input, rows.data(), size, bound, picks, runtime);
  }
  return picks;
}

}  // namespace

template <class Real>
void soft_nms(const SoftNmsParams<Real>& params, Runtime& runtime) {
  const auto of_image = [&](int64_t image) { return soft_nms_image(params, image, runtime); };
  const double work = kCandidateNanoseconds * double(params.images) * double(params.count);
  const Batch<Real> batch(params.count ? params.images : 0, work, runtime, of_image);

  const int64_t places = params.fixed_shape ? params.max_output : batch.largest();
  const SoftNmsOutputs<Real> out = params.allocate(places);
  for (int64_t image = 0; image < params.images; ++image) {
    const Ranked<Real>& picks = batch[image];
    for (int64_t place = 0; place < places; ++place) {
      out.write(image * places + place, place < picks.size ? &picks.keys[place] : nullptr);
    }
    if (out.counts) out.counts[image] = picks.size;
  }
}

FA_INSTANTIATE(soft_nms);

}  // namespace fastanchors::FA_ISA
