// Greedy NMS over sorted segments, a window of 4,096 candidates a launch.
//
// The whole card tests the window against the boxes kept so far, and against itself into a triangle
// of bits. The last block to finish a segment then settles the window, 32 candidates to a barrier,
// and moves the kept keys and boxes to the front of the segment.
#pragma once

#include "core/suppression.h"
#include "cuda/boxes.cuh"
#include "cuda/layout.cuh"
#include "cuda/workspace.cuh"

namespace fastanchors::cuda {

// The candidates' boxes, by position. A tube is its hull followed by its frames.
template <class Real>
struct BoxStore {
  int32_t frames, per_image;
  AlignedBox<Real>* boxes;
  uint8_t* removed;
  uint32_t* kept;  // how many of each segment

  FA_INLINE int64_t width() const { return frames == 1 ? 1 : int64_t(frames) + 1; }
  FA_DEVICE AlignedBox<Real>* hull_at(int64_t position) const { return boxes + position * width(); }
  FA_DEVICE AlignedBox<Real>* frames_at(int64_t position) const {
    return hull_at(position) + (frames > 1);
  }

  // `frame_box(frame, box)` sets a box, or returns false to drop the candidate.
  template <class FrameBox>
  FA_DEVICE void put(int64_t position, FrameBox frame_box) const {
    const AlignedBox<Real> outline = hull<Real>(frames, [&](int frame, Box<Real>& box) {
      const bool stays = frame_box(frame, box);
      if (stays && frames > 1) frames_at(position)[frame] = {box};
      return stays;
    });
    *hull_at(position) = outline;
    removed[position] = is_absent(outline);
  }
};

template <class Real>
struct SuppressPlan {
  BoxStore<Real> store;
  Key<Real>* keys;
  Segment* segments;
  int64_t num_segments;
  Real iou_threshold, plus;
  uint32_t cap;
  bool grouped;
  RowView groups;  // ids that keep boxes of one segment apart
  uint32_t window;
  uint4* masks;
  // A segment's mask starts at its number times the first, plus its start in warps times the
  // second.
  int64_t mask_per_segment, mask_per_warp;

  FA_INLINE bool suppresses() const { return iou_threshold < 1; }
};

template <class Real>
class Suppressor {
 public:
  // `longest` bounds the segments. `groups` may be null.
  Suppressor(const Suppression<Real>& suppression, const RowView* groups, int64_t images,
             const Layout& layout, int64_t longest);
  Suppressor(const Suppressor&) = delete;

  const SuppressPlan<Real>& plan() const { return plan_; }
  void reserve(Workspace& workspace);
  void run(const Launcher& launcher, Key<Real>* keys, Segment* segments);

 private:
  SuppressPlan<Real> plan_{};
  int64_t positions_, longest_;
};

}  // namespace fastanchors::cuda
