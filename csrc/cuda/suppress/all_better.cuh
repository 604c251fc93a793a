// NMS that is not greedy, in a phased kernel: a candidate goes if any better one of its group
// overlaps it too much. No decision waits for another, so a warp takes each candidate and looks for
// one such rival. This only marks them; the engine then drops the marked ones and applies the caps.
#pragma once

#include "core/suppression.h"
#include "cuda/spatial_index.cuh"

namespace fastanchors::cuda {

template <class Real>
struct AllBetter {
  // With more candidates than this in an image, a warp searches the spatial index.
  static constexpr uint32_t kFewCandidates = 4096;

  AnyOverlap<Real> geometry;
  typename AnyOverlap<Real>::Pruning pruning;
  Real threshold;

  int64_t images{}, capacity{}, mark_words{};
  AlignedBox<Real>* quads{};
  Bounds<Real>* bounds{};  // none() for a candidate that was dropped
  int64_t* groups{};       // null if all are of one group
  uint32_t* marks{};       // a bit for each index that a key can have; null if NMS is greedy
  SpatialIndex<Real> index{};

  void reserve(Workspace& workspace, int64_t num_images, int64_t candidates, int64_t indices,
               bool grouped) {
    images = num_images;
    capacity = candidates;
    mark_words = ceil_div(indices, kWarp);
    workspace.reserve(quads, images * capacity * geometry.quads());
    workspace.reserve(bounds, images * capacity);
    if (grouped) workspace.reserve(groups, images * capacity);
    workspace.reserve_zeroed(marks, images * mark_words);
    if (capacity > kFewCandidates) index.reserve(workspace, images, capacity);
  }

  FA_DEVICE bool is_marked(int64_t image, Key<Real> key) const {
    return marks != nullptr && (*mark_word(image, key) >> key_index(key) % kWarp & 1);
  }

  // The arguments are those of GreedyNms, with all candidates in one round. It ends with a barrier.
  template <class Source, class CountOf>
  FA_DEVICE void mark(Phases& phases, const Source& source, const Key<Real>* keys,
                      CountOf count_of) const {
    if (marks == nullptr) return;
    bool many = false;
    for_each_warp_task(
        images, [&](int64_t image) { return ceil_div(count_of(image), kWarp); },
        [&](int64_t image, uint32_t task) {
          const uint32_t number = task * kWarp + lane_id();
          const int64_t at = image * capacity + number;
          if (number >= count_of(image)) return;
          store(source, image, at, keys[at]);
          many |= number == kFewCandidates;
        });
    const auto indexed = [&](int64_t image) {
      return count_of(image) > kFewCandidates ? count_of(image) : 0;
    };
    if (phases.end_with_vote(many)) {
      index.build(phases, images, indexed,
                  [&](int64_t image, uint32_t row) { return bounds[image * capacity + row]; });
    }
    for_each_warp_task(images, count_of, [&](int64_t image, uint32_t number) {
      if (has_rival(image, number, indexed(image)) && lane_id() == 0) {
        const Key<Real> key = keys[image * capacity + number];
        atomicOr(mark_word(image, key), 1u << key_index(key) % kWarp);
      }
    });
    phases.end();
  }

 private:
  FA_DEVICE uint32_t* mark_word(int64_t image, Key<Real> key) const {
    return marks + image * mark_words + key_index(key) / kWarp;
  }

  FA_DEVICE auto row(int64_t at) const {
    return [first = quads + at * geometry.quads()](int quad) { return load_box(first + quad); };
  }

  FA_DEVICE int64_t group(int64_t at) const { return groups == nullptr ? 0 : groups[at]; }

  template <class Source>
  FA_DEVICE void store(const Source& source, int64_t image, int64_t at, Key<Real> key) const {
    if (groups != nullptr) groups[at] = source.group(image, key);
    bool alive = true;
    for (int quad = 0; alive && quad < geometry.quads(); ++quad) {
      Box<Real> box;
      alive = source.frame(image, key, quad, box);
      quads[at * geometry.quads() + quad] = {box};
    }
    bounds[at] =
        alive ? Bounds<Real>::of(pruning.footprint(row(at)), group(at)) : Bounds<Real>::none();
  }

  // For the whole warp. `indexed` is how many rows the image's index has.
  FA_DEVICE bool has_rival(int64_t image, uint32_t number, uint32_t indexed) const {
    const int64_t first = image * capacity, at = first + number;
    Bounds<Real> query = bounds[at];
    if (query.empty()) return false;
    bool found = false;
    const auto visit = [&](uint32_t other, bool exists) {
      const bool near = !found && exists && other < number && query.meets(bounds[first + other]) &&
                        group(first + other) == group(at);
      if (any_lane(near &&
                   geometry.template overlap<Real>(row(first + other), row(at)) > threshold)) {
        found = true;
        query = Bounds<Real>::none();  // this ends a search
      }
    };
    if (indexed > 0) {
      index.search(image, indexed, query, visit);
    } else {
      for (uint32_t other = 0; other < number && !found; other += kWarp) {
        visit(other + lane_id(), true);
      }
    }
    return found;
  }
};

}  // namespace fastanchors::cuda
