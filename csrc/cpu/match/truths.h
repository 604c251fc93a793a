// An image's ground-truth boxes, and which of them a tile of anchors can overlap.
#pragma once

#include <utility>

#include "cpu/index/hull_tree.h"
#include "cpu/match/rotated_tile.h"

namespace fastanchors::FA_ISA {

template <class Real, class Overlap>
class Truths {
  using V = Vec<Real>;
  // Trees pay off beyond so many boxes and tiles. Below, every box's hull is tested.
  static constexpr int64_t kFewBoxes = 512, kFewTiles = 16;

 public:
  // What one thread needs for its searches.
  struct Search {
    std::vector<uint32_t> found;
    int64_t bounds = 0, tree_searches = 0;
  };

  std::vector<int32_t> numbers;  // ascending

  // Holds the solid ones among the boxes that are `wanted(number)`, for `tiles` searches.
  template <class Wanted>
  Truths(const RowView& boxes, int64_t image, int64_t count, const Overlap& geometry, int64_t tiles,
         Wanted wanted)
      : geometry_(geometry) {
    for (int32_t number = 0; number < count; ++number) {
      if (!wanted(number)) continue;
      const size_t start = rows_.size();
      append_truth(geometry, boxes, image, number, rows_);
      quads_ = int64_t(rows_.size() - start);
      if (geometry.is_solid(frames_of(&rows_[start].x1))) {
        numbers.push_back(number);
      } else {
        rows_.resize(start);
      }
    }
    if (size() > kFewBoxes && tiles > kFewTiles) {
      trees_ = frame_trees<Real>({row(0), nullptr, size(), 4 * quads_}, geometry);
      return;
    }
    const int64_t blocks = divide_up(size(), kLanes<Real>);
    hulls_.reserve(blocks);
    for (int64_t block = 0; block < blocks; ++block) {
      Box<Real> own[kLanes<Real>];
      for (int64_t i = 0, truth = block * kLanes<Real>; i < kLanes<Real>; ++i, ++truth) {
        own[i] =
            truth < size() ? geometry.template hull<Real>(frames_of(row(truth))) : nowhere<Real>();
      }
      hulls_[block] = load_boxes<Real>([&](int i) { return &own[i].x1; });
    }
  }

  int64_t size() const { return int64_t(numbers.size()); }
  bool has_trees() const { return !trees_.empty(); }
  const Real* row(int64_t truth) const { return &rows_[truth * quads_].x1; }

  // Without trees: calls visit(truth), in order, for each that may overlap something in `hull`.
  template <class Visit>
  FA_INLINE void for_each_touching(const Box<Real>& hull, Search& search, Visit visit) const {
    const Box<V> own = splat_box<V>(hull);
    search.bounds += size();
    for (int64_t first = 0, end = size(); first < end; first += kLanes<Real>) {
      for_each_bit(mask_bits(geometry_.may_overlap(own, hulls_[first / kLanes<Real>])),
                   [&](int i) FA_BODY { visit(first + i); });
    }
  }

  // Calls visit(truth), in order, for each that may overlap an anchor of the tile.
  template <class Visit>
  FA_INLINE void for_each_near(const AnchorTile<Real, Overlap>& tile, Search& search,
                               Visit visit) const {
    if (!has_trees()) return for_each_touching(tile.hull, search, visit);
    search_trees(tile, search);
    for (uint32_t truth : search.found) visit(truth);
  }

 private:
  // Anchors that follow each other share a search for as long as they fill half of their hull.
  // Those of a grid do so to the end of a row, and shuffled ones hardly ever.
  void search_trees(const AnchorTile<Real, Overlap>& tile, Search& search) const {
    std::vector<uint32_t>& found = search.found;
    found.clear();
    for (int frame = 0; frame < geometry_.frames; ++frame) {
      const auto find = [&](const Box<Real>& hull) {
        if (!is_somewhere(hull)) return;
        const Box<V> own = splat_box<V>(hull);
        ++search.tree_searches;
        trees_[frame].search(
            [&](const HullBounds<V>& others) { return geometry_.may_overlap(own, others.outer); },
            [&](uint32_t truth) {
              found.push_back(truth);
              return true;
            },
            search.bounds);
      };
      Box<Real> shared = nowhere<Real>();
      Real filled = 0;
      for (int v = 0; v < tile.kVectors; ++v) {
        const Box<V> hulls = tile.frame_hulls(v, frame);
        for (int i = 0; i < kLanes<Real>; ++i) {
          const Box<Real> own{hulls.x1[i], hulls.y1[i], hulls.x2[i], hulls.y2[i]};
          if (!is_somewhere(own)) continue;
          const Box<Real> joined = hull_of(shared, own);
          const Real own_area = area(own, geometry_.plus);
          filled += own_area;
          if (area(joined, geometry_.plus) < 2 * filled) {
            shared = joined;
          } else {
            find(std::exchange(shared, own));
            filled = own_area;
          }
        }
      }
      find(shared);
    }
    std::sort(found.begin(), found.end());
    found.erase(std::unique(found.begin(), found.end()), found.end());
  }

  const Overlap geometry_;
  std::vector<Box<Real>> rows_;
  int64_t quads_ = 0;  // in a row
  Scratch<Box<V>> hulls_;
  std::vector<HullTree<Real>> trees_;
};

}  // namespace fastanchors::FA_ISA
