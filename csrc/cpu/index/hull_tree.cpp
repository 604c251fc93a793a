#include "cpu/index/hull_tree.h"

#include "cpu/select/sort.h"

namespace fastanchors::FA_ISA {
namespace {

// Puts a tree's entries in the order of its leaves.
template <class Real>
class Arranger {
  using Entry = typename HullTree<Real>::Entry;
  // A hull's centre, x and y, and then its width and height.
  using Traits = typename VectorOf<Real, 4 * sizeof(Real)>::type;

 public:
  Arranger(int64_t count, Real plus) : plus_(plus), keys_(count), spare_(count) {}

  // Halves are cut at powers of two, so that every node of the tree is one of them.
  void arrange(Entry* entries, int64_t count) {
    while (count > kLanes<Real>) {
      const int64_t half = int64_t(1) << (63 - __builtin_clzll(count - 1));
      const int trait = most_varied(entries, count), axis = trait % 2;
      for (int64_t i = 0; i < count; ++i) {
        const Real* hull = &entries[i].hull.x1;
        const Real low = hull[axis], high = hull[axis + 2];
        keys_[i] = make_key(trait < 2 ? midpoint(low, high) : high - low, uint32_t(i));
      }
      partition_best(keys_.data(), count, half);
      std::copy_n(entries, count, spare_.data());
      for (int64_t i = 0; i < count; ++i) entries[i] = spare_[key_index(keys_[i])];
      arrange(entries + half, count - half);
      count = half;
    }
  }

 private:
  // Bounds that cover very different sizes rule out nothing, so sizes are parted first.
  int most_varied(const Entry* entries, int64_t count) const {
    Traits low = infinity<Real>() - Traits{}, high = -low;
    for (int64_t i = 0; i < count; ++i) {
      const Box<Real>& hull = entries[i].hull;
      const Traits own{midpoint(hull.x1, hull.x2), midpoint(hull.y1, hull.y2),
                       side(hull.x1, hull.x2, plus_), side(hull.y1, hull.y2, plus_)};
      low = own < low ? own : low;
      high = own > high ? own : high;
    }
    const Real ratios[2] = {low[2] / high[2], low[3] / high[3]};
    if (!(ratios[0] >= Real(0.25) && ratios[1] >= Real(0.25))) {
      return ratios[0] >= Real(0.25) || ratios[1] < ratios[0] ? 3 : 2;
    }
    const Real spreads[4] = {(high[0] - low[0]) / high[2], (high[1] - low[1]) / high[3],
                             1 - ratios[0], 1 - ratios[1]};
    return int(std::max_element(spreads, spreads + 4) - spreads);
  }

  Real plus_;
  Scratch<Key<Real>> keys_;
  Scratch<Entry> spare_;
};

// Makes one lane of `parent` cover all the lanes of `child`.
template <class V>
void cover(const HullBounds<V>& child, HullBounds<V>& parent, int lane) {
  parent.outer.x1[lane] = least(child.outer.x1);
  parent.outer.y1[lane] = least(child.outer.y1);
  parent.outer.x2[lane] = greatest(child.outer.x2);
  parent.outer.y2[lane] = greatest(child.outer.y2);
  parent.widest[lane] = greatest(child.widest);
  parent.tallest[lane] = greatest(child.tallest);
  parent.least_area[lane] = least(child.least_area);
}

}  // namespace

template <class Real>
HullTree<Real>::HullTree(std::vector<Entry>& entries, Real plus) : plus_(plus) {
  const int64_t count = int64_t(entries.size());
  Arranger<Real>(count, plus).arrange(entries.data(), count);

  int64_t size = std::max<int64_t>(divide_up(count, lanes), 1);
  entries.resize(size * lanes, {nowhere<Real>(), 0});
  leaves_.reserve(size);
  members_.reserve(size * lanes);
  for (int64_t i = 0; i < size * lanes; ++i) members_[i] = entries[i].member;
  for (int64_t leaf = 0; leaf < size; ++leaf) {
    leaves_[leaf] = load_boxes<Real>([&](int i) { return &entries[leaf * lanes + i].hull.x1; });
  }

  nodes_.reserve(size / (lanes - 1) + kMaxDepth);
  for (uint32_t start = 0; size > 1; start += uint32_t(size)) {
    const int64_t children = size;
    size = divide_up(children, lanes);
    level_starts_[++depth_] = start;
    std::fill_n(&nodes_[start], size, bounds_of(nowhere<V>(), plus));
    for (int64_t i = 0; i < children; ++i) {
      cover(depth_ == 1 ? bounds_of(leaves_[i], plus) : nodes_[level_starts_[depth_ - 1] + i],
            nodes_[start + i / lanes], int(i % lanes));
    }
  }
}

template class HullTree<float>;
template class HullTree<double>;

}  // namespace fastanchors::FA_ISA
