// What the host decides about greedy NMS, and the memory in which it works.
#pragma once

#include "core/suppression.h"
#include "cuda/spatial_index.cuh"

namespace fastanchors::cuda {

// A window is the next so many candidates that no kept box has removed. They are compared with each
// other, and decided together.
constexpr uint32_t kMaxWindow = 2048, kMinWindow = 512;
// Marks a candidate that the box rules dropped. Only a first window holds such ones.
constexpr uint32_t kDropped = 1u << 31;
// The columns of one 16-byte entry of a window's mask.
constexpr uint32_t kMaskColumns = 128;
// A sweep of more kept boxes than this over more candidates than that goes by the spatial index.
constexpr uint32_t kKeptToIndex = 256, kCandidatesToIndex = 16384;

// Boxes or tubes, with their groups. Image i's start at i * capacity.
template <class Real>
struct BoxList {
  int64_t capacity;
  int32_t frames;
  AlignedBox<Real>* boxes;  // a tube's frames are followed by the box of its footprint
  int64_t* groups;          // null if all are of one group

  FA_INLINE int64_t width() const { return frames == 1 ? 1 : int64_t(frames) + 1; }
  FA_DEVICE AlignedBox<Real>* row(int64_t at) const { return boxes + at * width(); }
  FA_DEVICE int64_t group(int64_t at) const { return groups == nullptr ? 0 : groups[at]; }

  FA_DEVICE auto frames_of(int64_t at) const {
    return [first = row(at)](int frame) { return load_box(first + frame); };
  }

  void reserve(Workspace& workspace, int64_t images, bool grouped) {
    workspace.reserve(boxes, images * capacity * width());
    if (grouped) workspace.reserve(groups, images * capacity);
  }
};

// Where an image stands. Candidates are numbered in the order of their round's sorted keys.
struct Progress {
  uint32_t kept;
  uint32_t swept;   // how many of the kept have removed what they overlap from the batch
  uint32_t next;    // the first candidate after the window
  uint32_t end;     // of the batch
  uint32_t window;  // its size
};

template <class Real, class Geometry>
struct SuppressPlan {
  int64_t images;
  Geometry geometry;
  typename Geometry::Pruning pruning;
  Real threshold;
  uint32_t cap;        // per image
  uint32_t group_cap;  // if there are `group_sizes`
  int64_t num_groups;  // the same; groups are then numbered from 0
  uint32_t max_window, first_batch;

  Progress* progress{};
  BoxList<Real> candidates{};
  uint32_t* alive{};    // a bit for each candidate
  uint32_t* windows{};  // [image, max_window]: candidates' numbers
  uint4* masks{};
  uint32_t*
      diagonals{};  // [image, max_window]: a row's bits for its own 32 rows, which the mask lacks
  SpatialIndex<Real> index{};  // without capacity if it is never needed
  BoxList<Real> kept{};
  Key<Real>* kept_keys{};
  uint32_t* group_sizes{};  // [image, group]; null if no group can fill

  FA_INLINE bool suppresses() const { return threshold < 1; }
  FA_INLINE int64_t alive_words() const { return ceil_div(candidates.capacity, kWarp); }

  // Enough, usually, to fill the cap.
  FA_INLINE uint32_t window_size(uint32_t kept) const {
    const uint32_t size = 4 * lesser(cap - kept, kMaxWindow);
    return lesser(greater(round_up(size, kMaskColumns), kMinWindow), max_window);
  }

  // A mask is a triangle. Bit j of entry (tile, row) tells that the window's candidate
  // tile * kMaskColumns + j comes before the row's and overlaps it.
  FA_INLINE uint32_t mask_entry(uint32_t tile, uint32_t row) const {
    return tile * max_window - tile * (tile + 1) / 2 * kMaskColumns + row;
  }

  FA_INLINE int64_t mask_size() const {
    return mask_entry((max_window - 1) / kMaskColumns, max_window);
  }

  FA_DEVICE bool group_is_full(int64_t image, int64_t group) const {
    return group_sizes != nullptr && group_sizes[image * num_groups + group] >= group_cap;
  }

  FA_DEVICE Bounds<Real> bounds(const BoxList<Real>& list, int64_t at) const {
    return Bounds<Real>::of(pruning.footprint(list.frames_of(at)), list.group(at));
  }

  // A round has at most `capacity` candidates an image.
  void reserve(Workspace& workspace, int64_t capacity, bool grouped) {
    max_window = uint32_t(std::min<int64_t>(round_up(capacity, kWarp), kMaxWindow));
    // The card fetches some thousands of boxes as quickly as a few.
    const int64_t likely = std::max({8 * int64_t(cap), int64_t(kMinWindow), 16384 / images});
    first_batch = uint32_t(round_up(std::min(likely, capacity), kWarp));
    candidates = {capacity, geometry.frames, nullptr, nullptr};
    kept = {cap, geometry.frames, nullptr, nullptr};
    workspace.reserve_zeroed(progress, images);
    candidates.reserve(workspace, images, grouped);
    workspace.reserve(alive, images * alive_words());
    workspace.reserve(windows, images * max_window);
    kept.reserve(workspace, images, grouped);
    workspace.reserve(kept_keys, images * cap);
    if (group_cap < cap) workspace.reserve_zeroed(group_sizes, images * num_groups);
    if (!suppresses()) return;
    workspace.reserve(masks, images * mask_size());
    workspace.reserve(diagonals, images * max_window);
    if (cap > kKeptToIndex && capacity > kCandidatesToIndex)
      index.reserve(workspace, images, capacity);
  }
};

}  // namespace fastanchors::cuda
