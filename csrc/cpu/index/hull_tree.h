// A spatial index that no arrangement of boxes defeats: a k-d tree over the hulls' sizes and
// centres, with a vector of children to a node. It costs several times as much as a CenterIndex.
#pragma once

#include <vector>

#include "core/geometry/hulls.h"
#include "cpu/common/rows.h"
#include "cpu/common/scratch.h"

namespace fastanchors::FA_ISA {

template <class Real>
class HullTree {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;

 public:
  struct Entry {
    Box<Real> hull;  // finite
    uint32_t member;
  };

  // `entries` is reordered.
  HullTree(std::vector<Entry>& entries, Real plus);

  // Calls visit(member) for each hull whose HullBounds pass `test`, in no order, until that returns
  // false. `test` must pass for the bounds of all that hold such a hull, and fail for nowhere().
  // Adds the number of tests to `tests`, and tells whether it came to the end.
  template <class Test, class Visit>
  FA_INLINE bool search(Test test, Visit visit, int64_t& tests) const {
    struct Node {
      uint32_t level, index;
    } stack[kMaxDepth * lanes];
    stack[0] = {depth_, 0};
    for (int size = 1; size > 0;) {
      const Node node = stack[--size];
      const uint32_t first = node.index * lanes;
      tests += lanes;
      if (node.level > 0) {
        for_each_bit(mask_bits(test(nodes_[level_starts_[node.level] + node.index])),
                     [&](int i) { stack[size++] = {node.level - 1, first + i}; });
        continue;
      }
      uint32_t hits = mask_bits(test(bounds_of(leaves_[node.index], plus_)));
      for (; hits != 0; hits &= hits - 1) {
        if (!visit(members_[first + __builtin_ctz(hits)])) return false;
      }
    }
    return true;
  }

 private:
  static constexpr int kMaxDepth = 32;

  Real plus_;
  uint32_t depth_ = 0;  // the root's level; leaves have level 0
  uint32_t level_starts_[kMaxDepth];
  Scratch<HullBounds<V>> nodes_;
  Scratch<Box<V>> leaves_;
  Scratch<uint32_t> members_;
};

// A tree for each frame, as the hull of a whole tube says little when its frames lie far apart.
template <class Real, class Overlap>
std::vector<HullTree<Real>> frame_trees(const Members<Real>& members, const Overlap& geometry) {
  std::vector<HullTree<Real>> trees;
  std::vector<typename HullTree<Real>::Entry> entries;
  entries.reserve(members.size);
  for (int frame = 0; frame < geometry.frames; ++frame) {
    entries.clear();
    for (int64_t i = 0; i < members.size; ++i) {
      const Box<Real> hull = geometry.frame_hull(box_at(members[i] + 4 * frame));
      if (is_somewhere(hull)) entries.push_back({hull, uint32_t(i)});
    }
    trees.emplace_back(entries, geometry.plus);
  }
  return trees;
}

}  // namespace fastanchors::FA_ISA
