// What the host decides about a selection.
//
// Top-k divides an image's candidates by level, by class or not at all, and each part is a segment.
// Segment s of image i has number i * per_image + s.
#pragma once

#include "core/candidates.h"
#include "cuda/select/address_order.cuh"
#include "cuda/select/radix.cuh"
#include "cuda/workspace.cuh"

namespace fastanchors::cuda {

// A block counts for one level or image, in shared memory; or for all classes, in global memory.
constexpr uint32_t kBlockBins = 4096, kClassBins = 256;

// Where each of an image's lists lies in an array.
struct Layout {
  int32_t per_image;
  bool by_level;
  int64_t starts[kMaxLevels + 1];  // unless by level, all lists are as long as the first

  template <class Capacity>
  static Layout make(bool by_level, int32_t per_image, Capacity capacity_of) {
    Layout layout{per_image, by_level, {}};
    for (int s = 0; s < (by_level ? per_image : 1); ++s) {
      layout.starts[s + 1] = layout.starts[s] + capacity_of(s);
    }
    return layout;
  }

  FA_INLINE int64_t image_size() const { return offset(per_image); }
  FA_INLINE int64_t start(int64_t image, int32_t s) const {
    return image * image_size() + offset(s);
  }
  FA_INLINE uint32_t capacity(int32_t s) const { return uint32_t(offset(s + 1) - offset(s)); }

  struct Place {
    int64_t image;
    int32_t s;
  };

  FA_DEVICE Place place_of(int64_t number) const {
    if (per_image == 1) return {number, 0};
    const int64_t image = quotient(number, per_image);
    return {image, int32_t(number - image * per_image)};
  }

 private:
  FA_INLINE int64_t offset(int32_t s) const { return by_level ? starts[s] : s * starts[1]; }
};

// How the scores are read. A warp's unit of work is 16 bytes a lane or, by anchor, an anchor for
// each team of lanes.
struct ScanPlan {
  bool by_anchor;
  bool listed;  // whether a row's columns are just the classes that pass the filter
  int32_t columns, team_bits;
  alignas(16) AddressOrder orders[kMaxLevels];
  uint32_t units[kMaxLevels];
  // Blocks take equal shares of this scale, on which a level also has room for the cost of
  // starting.
  int64_t level_starts[kMaxLevels + 1];
};

// How many values a lane reads at once, unless the scan goes by anchor.
FA_INLINE uint32_t values_per_lane(const AddressOrder& order, DType dtype) {
  return !order.dense ? 1 : dtype == DType::Float32 ? 4 : dtype == DType::Float64 ? 2 : 8;
}

// Whether a key holds the head's own value.
template <class Real>
FA_INLINE bool ranks_by_head(const Scoring<Real>& scoring) {
  return scoring.activation != Activation::Softmax && scoring.factor_mode == FactorMode::None;
}

// Where the search for a segment's k-th key stands between scans. It starts as zeros.
template <class Real>
struct Search {
  Key<Real> least;    // lesser keys were taken in earlier rounds
  Range<Real> range;  // if narrowed
  bool narrowed;
  bool fits;     // whether the keys up to the range's end are known to fit the list
  bool guessed;  // whether the range's end comes from a sample; see guess.cuh
  bool done;
};

// A sample of `items` scores, in groups. Of the groups' best keys, the one of `rank` is the guess.
struct Sample {
  static constexpr uint32_t kGroups = 128, kMostEach = 64;

  uint32_t each = 0;  // scores in a group; 0 if a guess would not help
  uint32_t rank = 0;

  // A fifth of the groups or more should hold a key within the bound, which then errs by a fifth.
  FA_INLINE Sample(uint32_t items, uint32_t k, uint32_t room) {
    const uint64_t aim = greater(5 * uint64_t(k) / 2, items / (5 * kMostEach) + 1);
    if (2 * aim > lesser(items, room)) return;
    each = ceil_div(items, uint32_t(5 * aim));
    rank = uint32_t(float(kGroups * each) * float(aim) / float(items));
  }

  // Steps of the golden ratio fall evenly, and in step with no row or channel.
  static FA_INLINE uint32_t item(uint32_t number, uint32_t items) {
    return uint32_t(uint64_t(number * 0x9e3779b9u) * items >> 32);
  }
};

// What a scan adds up for a segment. Each has its own sector, for the atomic operations.
template <class Real>
struct alignas(32) Tally {
  Extremes<Real> extremes;
  uint32_t offered;  // to the list, which may hold fewer
};

template <class Real>
struct SelectPlan {
  int64_t images;
  ScanPlan scan;
  Real floor;    // no candidate has a lesser head value
  Real certain;  // a key that holds a greater head value meets the threshold
  // Not a Range: nvcc 12.6 never finishes compiling a read of a 128-bit key from kernel arguments.
  Real most, least;
  int32_t first_shift;
  uint32_t last_index;

  Scope scope;
  uint32_t k[kMaxLevels];  // of each level, or the first for all segments
  uint32_t slack;          // a list takes 2k keys and so many more
  uint32_t bins;           // 0 if no list can overflow
  bool guesses;            // whether the first round starts from samples
  Layout lists;
  Key<Real>* list_keys;
  Search<Real>* searches;
  Tally<Real>* tallies;
  uint32_t* histograms;

  // The selected keys: a list for each segment or, if pooled, for each image.
  bool pooled;
  Layout selected;
  Key<Real>*keys, *spare;
  uint32_t* counts;

  // Takes the best `k_of(s)` of each segment, which is at most its size. Something must be taken.
  // No round has a limit below `least_limit`.
  void make(const CandidatesParams<Real>& params, Scope scope, FunctionRef<int64_t(int32_t)> k_of,
            bool pool, int64_t least_limit = kMaxCandidates);
  void reserve(Workspace& workspace);
  // How many blocks the scans can keep busy.
  int64_t useful_blocks() const;

  FA_INLINE int64_t segments() const { return images * lists.per_image; }

  FA_DEVICE Range<Real> range_of(const Search<Real>& search) const {
    if (search.narrowed) return search.range;
    return {make_key(most, 0), make_key(least, last_index), 0, first_shift};
  }

  FA_DEVICE bool counts_keys(const Search<Real>& search) const { return bins > 0 && !search.fits; }

  // `limit` lowers k for one round.
  FA_INLINE uint32_t wanted(int32_t s, uint32_t limit) const {
    return lesser(k[lists.by_level ? s : 0], limit);
  }

  FA_INLINE uint32_t room(int32_t s, uint32_t limit) const {
    const uint32_t capacity = lists.capacity(s);
    return lesser(2 * lesser(limit, capacity / 2) + slack, capacity);
  }
};

// Counts of candidates that hold whatever the scores are.
template <class Real>
struct Census {
  const CandidatesParams<Real>& params;

  int32_t segments(Scope scope) const {
    if (scope == Scope::Image) return 1;
    return scope == Scope::Level ? params.num_levels : params.scoring.classes;
  }

  // How many classes can give candidates.
  int64_t labels() const {
    const Scoring<Real>& scoring = params.scoring;
    const int64_t foreground = std::max(scoring.classes - (scoring.background >= 0), 0);
    return scoring.filtered ? std::min(foreground, scoring.allowed.size) : foreground;
  }

  int64_t size(Scope scope, int32_t s) const {
    if (scope == Scope::Class) return params.num_anchors;
    const int64_t anchors =
        scope == Scope::Level ? params.levels[s].shape.size() : params.num_anchors;
    return anchors * (params.scoring.best_class ? std::min<int64_t>(labels(), 1) : labels());
  }

  // The most that an image has when each segment gives at most `k_of(s)`.
  template <class KOf>
  int64_t total(Scope scope, KOf k_of) const {
    const auto most = [&](int32_t s) { return std::min<int64_t>(k_of(s), size(scope, s)); };
    int64_t sum = scope == Scope::Class ? labels() * most(0) : 0;
    for (int32_t s = 0; scope != Scope::Class && s < segments(scope); ++s) sum += most(s);
    return std::min(sum, size(Scope::Image, 0));
  }
};

}  // namespace fastanchors::cuda
