// A spatial index of each image's rows, for a phased kernel to build and any warp to search.
//
// Rows are sorted by group, by size, and along a Z-curve through their centres. The curve runs over
// quantiles and not coordinates, so outliers do not squeeze it. A leaf is 32 rows in that order,
// and a node holds the bounds of a leaf or of 32 lower nodes. The order only affects speed.
#pragma once

#include "core/key.h"
#include "core/math.h"
#include "cuda/boxes.cuh"
#include "cuda/sort.cuh"
#include "cuda/workspace.cuh"

namespace fastanchors::cuda {

// Groups of different buckets are certainly different.
constexpr uint32_t kGroupBuckets = 128;

FA_DEVICE uint32_t bucket_of(int64_t group) {
  return uint32_t(uint64_t(group) * 0x9e3779b97f4a7c15 >> 57);
}

// Two rows can only matter to each other if both of these boxes meet.
template <class Real>
struct Bounds {
  AlignedBox<Real> place;
  AlignedBox<Real> kind;  // areas along x, and groups' buckets along y

  static FA_DEVICE Bounds none() { return {{nowhere<Real>()}, {nowhere<Real>()}}; }

  static FA_DEVICE Bounds of(const Footprint<Real>& footprint, int64_t group) {
    const Real bucket = Real(bucket_of(group));
    return {{footprint.box}, {{footprint.least_area, bucket, footprint.most_area, bucket}}};
  }

  FA_DEVICE bool empty() const { return !(place.x1 <= place.x2); }

  FA_DEVICE bool meets(const Bounds& other) const {
    return meet<Real>(place, other.place) & meet<Real>(kind, other.kind);
  }
};

template <class Real>
struct SpatialIndex {
  static constexpr uint32_t kQuantiles = kSortTile;

  int64_t capacity, nodes_per_image;
  uint64_t *entries, *spare;  // a row's number below its place on the curve
  Bounds<Real>* nodes;        // level after level, from that of the leaves up
  Key<Real>* quantiles;       // [image, axis, kQuantiles]

  // How many nodes a level has over `count` rows, which is not 0.
  static FA_INLINE uint32_t level_size(uint32_t count, int level) {
    return ((count - 1) / kWarp >> 5 * level) + 1;
  }

  void reserve(Workspace& workspace, int64_t images, int64_t rows) {
    capacity = rows;
    nodes_per_image = rows / (kWarp - 1) + 8;
    workspace.reserve(entries, images * capacity);
    workspace.reserve(spare, images * capacity);
    workspace.reserve(nodes, images * nodes_per_image);
    workspace.reserve(quantiles, images * 2 * kQuantiles);
  }

  // Indexes rows 0 to `count_of(image) - 1`, with `bounds_of(image, row)`. It ends with a barrier.
  template <class CountOf, class BoundsOf>
  FA_DEVICE void build(Phases& phases, int64_t images, CountOf count_of, BoundsOf bounds_of) const {
    for_each_block_task(
        images, [&](int64_t image) { return count_of(image) > 0 ? 2u : 0u; },
        [&](int64_t image, uint32_t axis) {
          Key<Real>* sample = quantiles + (2 * image + axis) * kQuantiles;
          for (uint32_t i = thread_id(); i < kQuantiles; i += kPhasedThreads) {
            const uint32_t row = uint32_t(uint64_t(i) * count_of(image) / kQuantiles);
            sample[i] = center_key(bounds_of(image, row), axis, i);
          }
          sort_tile(sample, sample, kQuantiles);
        });
    phases.end();

    const auto leaves_of = [&](int64_t image) { return ceil_div(count_of(image), kWarp); };
    for_each_warp_task(images, leaves_of, [&](int64_t image, uint32_t leaf) {
      const uint32_t row = leaf * kWarp + lane_id();
      if (row >= count_of(image)) return;
      spare[image * capacity + row] = uint64_t(curve(image, bounds_of(image, row))) << 32 | row;
    });
    phases.end();

    const auto list_of = [&](int64_t image) {
      return UnsortedList<uint64_t>{spare + image * capacity, image * capacity, count_of(image)};
    };
    const uint64_t* sorted = sort_lists(phases, images, list_of, entries, spare);

    bool higher = true;
    for (int level = 0; higher; ++level) {
      const auto nodes_of = [&](int64_t image) {
        const uint32_t count = count_of(image);
        const bool exists = count > 0 && (level == 0 || level_size(count, level - 1) > kWarp);
        return exists ? level_size(count, level) : 0;
      };
      announce_path(level == 0 ? "index" : "index of several levels");
      higher = false;
      for_each_warp_task(images, nodes_of, [&](int64_t image, uint32_t node) {
        const uint32_t count = count_of(image), child = node * kWarp + lane_id();
        Bounds<Real>* own_level = nodes + image * nodes_per_image;
        for (int lower = 0; lower < level; ++lower) own_level += level_size(count, lower);
        const uint32_t children = level == 0 ? count : level_size(count, level - 1);
        Bounds<Real> bounds = Bounds<Real>::none();
        if (child < children && level > 0) bounds = (own_level - children)[child];
        if (child < children && level == 0) {
          const uint64_t entry = sorted[image * capacity + child];
          entries[image * capacity + child] = entry;
          bounds = bounds_of(image, key_index(entry));
        }
        bounds = {{hull_of_lanes<Real>(bounds.place)}, {hull_of_lanes<Real>(bounds.kind)}};
        if (lane_id() == 0) own_level[node] = bounds;
        higher |= child == kWarp * kWarp;
      });
      higher = phases.end_with_vote(higher);
    }
  }

  // The whole warp calls `visit(row, exists)`, each lane with one row, for each leaf that `query`
  // meets. `count` is the number of rows that were indexed.
  template <class Visit>
  FA_DEVICE void search(int64_t image, uint32_t count, const Bounds<Real>& query,
                        Visit visit) const {
    const Bounds<Real>* own_level = nodes + image * nodes_per_image;
    int top = 0;
    while (level_size(count, top) > kWarp) own_level += level_size(count, top++);
    int level = top;
    uint32_t parent = 0, suspended = 0;  // lane l keeps the nodes that level l has yet to visit
    const auto children_met = [&] {
      const uint32_t node = parent * kWarp + lane_id();
      return lanes_with(node < level_size(count, level) && query.meets(own_level[node]));
    };
    for (uint32_t pending = children_met(); pending != 0 || level < top;) {
      if (pending == 0) {
        own_level += level_size(count, level++);
        parent /= kWarp;
        pending = from_lane(suspended, level);
      } else if (level == 0) {
        const uint32_t slot = (parent * kWarp + pop_bit(pending)) * kWarp + lane_id();
        visit(key_index(entries[image * capacity + lesser(slot, count - 1)]), slot < count);
      } else {
        parent = parent * kWarp + pop_bit(pending);
        if (int(lane_id()) == level) suspended = pending;
        own_level -= level_size(count, --level);
        pending = children_met();
      }
    }
  }

 private:
  static FA_DEVICE Key<Real> center_key(const Bounds<Real>& bounds, int axis, uint32_t number) {
    const Box<Real>& box = bounds.place;
    const Real center = axis == 0 ? midpoint(box.x1, box.x2) : midpoint(box.y1, box.y2);
    return make_key(bounds.empty() ? -infinity<Real>() : center, number);
  }

  // Seven bits of bucket, five of size in steps of 16 times the area, and ten of each axis.
  FA_DEVICE uint32_t curve(int64_t image, const Bounds<Real>& bounds) const {
    if (bounds.empty()) return ~0u;
    const uint32_t size =
        uint32_t(bit_cast<BitsOf<Real>>(bounds.kind.x2) >> (Format<Real>::kMantissaBits + 2));
    uint32_t code = uint32_t(bounds.kind.y1) << 25 | (size & 31) << 20;
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      uint32_t rank = count_less<1>(quantiles + (2 * image + axis) * kQuantiles, kQuantiles - 1,
                                    kQuantiles, center_key(bounds, axis, 0));
      rank = (rank | rank << 8) & 0x00ff00ff;
      rank = (rank | rank << 4) & 0x0f0f0f0f;
      rank = (rank | rank << 2) & 0x33333333;
      code |= ((rank | rank << 1) & 0x55555555) << axis;
    }
    return code;
  }
};

}  // namespace fastanchors::cuda
