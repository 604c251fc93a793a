// A spatial index of points. They are ordered by cell, row after row, so the points in a vicinity
// are one run of places for each row of cells.
#pragma once

#include <vector>

#include "cpu/common/scratch.h"

namespace fastanchors::FA_ISA {

template <class Real>
class CenterGrid {
 public:
  // Files `count` finite points, whose arrays are padded to whole vectors with copies of a point.
  // Point i gets place `places[i]`, from `first_place` on.
  void build(const Real* x, const Real* y, int64_t count, uint32_t first_place, uint32_t* places);

  bool has_uneven_cells() const { return !x_.edges.empty(); }

  // Calls visit(begin, end) for runs of places that hold every point inside `vicinity`.
  template <class Visit>
  FA_INLINE void for_each_run(const Box<Real>& vicinity, Visit visit) const {
    const int64_t left = x_.cell(vicinity.x1), right = x_.cell(vicinity.x2) + 1;
    const uint32_t* row = starts_.data() + int64_t(y_.cell(vicinity.y1)) * x_.cells;
    const uint32_t* last = starts_.data() + int64_t(y_.cell(vicinity.y2)) * x_.cells;
    for (; row <= last; row += x_.cells) visit(row[left], row[right]);
  }

 private:
  // A map from coordinates to cells that never falls as they rise.
  struct Axis {
    int32_t cells;
    Real origin, scale, last;  // for cells of one size
    std::vector<Real> edges;   // or else, where each cell but the first begins

    template <class V>
    FA_INLINE V position(V value) const {
      return min_of(max_of((value - origin) * scale, V{}), splat<V>(last));
    }

    FA_INLINE int32_t cell(Real value) const {
      if (edges.empty()) return int32_t(position(value));
      const Real* first = edges.data();
      for (size_t size = edges.size(); size > 1; size -= size / 2) {
        first += first[size / 2] <= value ? size / 2 : 0;
      }
      return int32_t(first - edges.data()) + (*first <= value);
    }

    void divide_evenly(Real low, Real high, int64_t count);
    void divide_by_quantiles(const Real* values, int64_t size, int64_t count);
  };

  // Counts the points of each cell, and returns how many share the average point's cell.
  int64_t count_cells(const uint32_t* cells, int64_t count);

  Axis x_, y_;
  Scratch<uint32_t> starts_;  // each cell's first place, and the end
};

}  // namespace fastanchors::FA_ISA
