// What RoIAlign works out once for all channels: each region's taps, and the windows of the maps in
// which regions are pooled.
#pragma once

#include <vector>

#include "core/roi_align.h"
#include "cpu/common/parallel.h"

namespace fastanchors::FA_ISA {

template <class Real>
struct Tap {
  int32_t line;  // counted in the region's window
  Real weight;
};

// Ascending lines of a map: a run from `first` on, or a list if they lie far apart.
struct Lines {
  int32_t first = 0, count = 0;
  std::vector<int32_t> list;

  int64_t operator[](int64_t i) const { return list.empty() ? first + i : list[i]; }
};

// A part of one map, and the regions inside it. Many regions on a map share a window, so that its
// pixels are rearranged once; a few have one each, so that the rest of the map is never read.
struct Window {
  int32_t level, image, frame;
  Range regions;
  Lines rows, columns;
  bool in_place;  // if so, it is the whole map

  bool shares_map(const Window& other) const {
    return level == other.level && image == other.image && frame == other.frame;
  }
  int64_t pixels() const { return int64_t(rows.count) * columns.count; }
};

template <class Real>
struct Plan {
  struct Placed {
    int32_t level, image, frame, box;
    int32_t top, bottom, left, right;  // the first and last lines that it has taps on
    int64_t first_bin;                 // in `tap_starts`: its rows of bins, then its columns
  };

  std::vector<Placed> regions;
  std::vector<Window> windows;  // by map
  std::vector<Tap<Real>> taps;
  std::vector<int64_t> tap_starts;
  std::vector<int64_t> blank;  // box * frames + frame, of the regions without taps
  double products = 0;         // for each channel

  // Bit i of `in_place` says that level i needs no rearranging. With `keep_order`, the regions of a
  // map stay in the order of their boxes, and else they go from top to bottom, for the cache.
  Plan(const Pooling<Real>& pooling, uint32_t in_place, bool keep_order);

 private:
  // `Samples` is the sampling ratio if that is 1 or 2, and else 0.
  template <int Samples>
  void place_regions(const Pooling<Real>& pooling);
  void add_windows(const Pooling<Real>& pooling, Range of_map, bool in_place);
  Lines own_lines(int64_t first_bin, int32_t bins, int32_t first, int32_t last);
};

}  // namespace fastanchors::FA_ISA
