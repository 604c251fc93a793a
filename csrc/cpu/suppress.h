// From one image's unordered candidates to its kept boxes.
#pragma once

#include <vector>

#include "core/suppression.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"

namespace fastanchors::FA_ISA {

// Candidates with their boxes, best first.
template <class Real>
struct Ranked {
  int64_t size = 0;
  Scratch<Key<Real>> keys;
  Scratch<Real> boxes;      // [candidate, frame, 4]
  Scratch<int64_t> groups;  // only when there are groups

  // Makes room for `more` candidates after those that it holds.
  void reserve(int64_t more, int frames, bool grouped) {
    keys.reserve(size + more, size);
    boxes.reserve((size + more) * 4 * frames, size * 4 * frames);
    if (grouped) groups.reserve(size + more, size);
  }
};

// Its high bits depend on all of a group's id.
FA_INLINE uint64_t hash_id(int64_t id) { return uint64_t(id ^ id >> 32) * 0x9e3779b97f4a7c15u; }

// load(keys, count, ranked) appends those of `count` sorted candidates that have a valid box. It is
// called on successive runs of the order, and there is room for them all.
template <class Real>
using Load = FunctionRef<void(const Key<Real>*, int64_t, Ranked<Real>&)>;

// Greedy NMS never looks ahead in the order. So under a cap, candidates are sorted, loaded and
// suppressed in growing rounds, and those beyond the round that fills the cap are never touched.
// `keys` is reordered.
template <class Real>
Ranked<Real> suppress(Key<Real>* keys, int64_t count, const Suppression<Real>& rule, bool grouped,
                      Load<Real> load, Runtime& runtime);

// Every image's kept boxes, held until the outputs' size is known.
template <class Real>
class Batch {
 public:
  // `of_image(image)` gives one's. Images beyond `images` have none.
  template <class OfImage>
  Batch(int64_t images, double nanoseconds, Runtime& runtime, OfImage of_image) : kept_(images) {
    const int64_t threads = images > 1 ? threads_for(runtime, nanoseconds) : 1;
    run_tasks(runtime, threads, images, [&](int64_t image) { kept_[image] = of_image(image); });
  }

  const Ranked<Real>& operator[](int64_t image) const {
    return image < int64_t(kept_.size()) ? kept_[image] : none_;
  }

  int64_t largest() const {
    int64_t size = 0;
    for (const Ranked<Real>& kept : kept_) size = std::max(size, kept.size);
    return size;
  }

 private:
  std::vector<Ranked<Real>> kept_;
  Ranked<Real> none_;
};

// Roughly what a candidate costs.
constexpr double kSuppressNanoseconds = 25;

}  // namespace fastanchors::FA_ISA
