// Selection: each segment's best k keys, in no order.
//
// Up to three scans read the scores with the whole card, and narrow the range of the k-th key (see
// radix.cuh) until the keys up to its end fit in the segment's list of 2k plus some slack. With a
// threshold, the first scan already tries to collect everything, and usually the others return at
// once. Then one block a segment cuts the list to k.
#pragma once

#include "cuda/layout.cuh"
#include "cuda/radix.cuh"
#include "cuda/scores.cuh"
#include "cuda/walk.cuh"
#include "cuda/workspace.cuh"

namespace fastanchors::cuda {

// What a scan does for a segment.
enum class Errand : int32_t { Done, Collect, Count, CollectAndCount };

template <class Real>
struct Progress {
  Range<Real> range;
  Extremes<Real> extremes;
  Errand errand;
  uint32_t count;  // of keys offered to the list, which may be more than it holds
};

struct ImageProgress {
  uint32_t ticket;
  uint32_t done;
  uint32_t pooled;
};

// When suppression divides an image otherwise than top-k does, the selected keys meet in a pool.
template <class Real>
struct Pool {
  Scope scope;
  int32_t groups;    // per image
  int64_t capacity;  // per image
  Key<Real>* keys;   // null if there is no pool
  int32_t* key_groups;
  uint32_t* group_counts;
};

template <class Real>
struct Selected {
  Layout layout;
  Key<Real>* lists;
  Progress<Real>* segments;
  ImageProgress* images;
  Pool<Real> pool;
};

template <class Real>
struct SelectPlan {
  Scores<Real> scores;
  Walk walks[kMaxLevels];
  uint32_t first_block[kMaxLevels + 1];  // of each level, among an image's blocks
  uint32_t items_per_block;
  Real floor;
  Scope scope;
  uint32_t k, last_index;
  int32_t scans;
  // Not a Range: nvcc 12.6 never finishes compiling a read of a 128-bit key from kernel arguments.
  Real most, least;
  int32_t first_shift;
  Errand first_errands[kMaxLevels];
  uint32_t bins;
  uint32_t* histograms;
  Selected<Real> out;

  FA_INLINE Range<Real> first_range() const {
    return {make_key(most, 0), make_key(least, last_index), 0, first_shift};
  }
};

template <class Real>
class Selection {
 public:
  // Takes the best `k` of each segment of `scope`, and hands them over as segments of `groups`.
  Selection(const Scores<Real>& scores, int64_t k, Scope scope, Scope groups);
  Selection(const Selection&) = delete;

  // The segments that are handed over. A pool places them on the device, within `image_size`.
  const Layout& groups() const { return groups_; }
  int64_t largest_group() const { return largest_group_; }
  const Selected<Real>& result() const { return plan_.out; }

  // `result().lists` is also long enough for `groups()`.
  void reserve(Workspace& workspace);
  void run(const Launcher& launcher);

 private:
  SelectPlan<Real> plan_{};
  Layout groups_{};
  int64_t largest_group_ = 0;
  bool pooled_ = false;
};

}  // namespace fastanchors::cuda
