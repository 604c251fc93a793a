#include "cpu/pool/plan.h"

#include <tuple>

namespace fastanchors::FA_ISA {
namespace {

// Beyond so many lines for each tap, a window holds only the lines that have one.
constexpr int64_t kLinesPerTap = 2;
// What starting a row of a window costs, in pixels.
constexpr int64_t kRowCost = 32;
// A map that is read in place is listed as about so many windows, for the threads to share.
constexpr int64_t kWindowsInPlace = 32;

}  // namespace

template <class Real>
template <int Samples>
void Plan<Real>::place_regions(const Pooling<Real>& pooling) {
  const int64_t count = pooling.num_boxes() * pooling.frames;
  const int64_t lines_of_bins = count * (pooling.bins_y + pooling.bins_x);
  regions.reserve(count), tap_starts.resize(lines_of_bins + 1), taps.resize(4 * lines_of_bins);
  int64_t num_taps = 0, *start = tap_starts.data();
  const auto add_tap = [&](int32_t line, Real weight) FA_LAMBDA {
    if (Samples == 0 && num_taps == int64_t(taps.size())) taps.resize(2 * num_taps);
    taps[num_taps].line = line, taps[num_taps].weight = weight;
    num_taps += weight != 0;
  };
  const auto add_side = [&](const SampledSide<Real>& side, int32_t bins, int32_t& first,
                            int32_t& last) FA_LAMBDA {
    const int64_t before = num_taps;
    for (int32_t bin = 0; bin < bins; ++bin) {
      if constexpr (Samples == 0) {
        side.for_each_tap(bin, add_tap);
      } else {
        side.template for_each_tap_of_few<Samples>(bin, add_tap);
      }
      if (num_taps > *start) {
        first = std::min(first, taps[*start].line), last = std::max(last, taps[num_taps - 1].line);
      }
      *++start = num_taps;
    }
    return double(num_taps - before);
  };
  for (int32_t box = 0; box < pooling.num_boxes(); ++box) {
    const Source source = pooling.source(box);
    for (int32_t frame = 0; frame < pooling.frames; ++frame) {
      int32_t top = INT32_MAX, bottom = -1, left = INT32_MAX, right = -1;
      const int64_t first_bin = start - tap_starts.data();
      const auto region =
          source.exists() ? pooling.region(box, frame, source.level) : Region<Real>{};
      if (region.is_sampled()) {
        const double down = add_side(region.y, pooling.bins_y, top, bottom);
        products += down * add_side(region.x, pooling.bins_x, left, right);
      }
      if (bottom >= 0 && right >= 0) {
        regions.emplace_back() = {source.level, source.image, frame, box,      top,
                                  bottom,       left,         right, first_bin};
      } else {
        blank.push_back(int64_t(box) * pooling.frames + frame);
      }
    }
  }
}

template <class Real>
Plan<Real>::Plan(const Pooling<Real>& pooling, uint32_t in_place, bool keep_order) {
  switch (pooling.sampling_ratio) {
    case 1:
      place_regions<1>(pooling);
      break;
    case 2:
      place_regions<2>(pooling);
      break;
    default:
      place_regions<0>(pooling);
  }

  const auto map_of = [](const Placed& a) { return std::tuple(a.image, a.frame, a.level); };
  const auto key = [&](const Placed& a) {
    return std::tuple(map_of(a), keep_order ? 0 : a.top / 16, keep_order ? 0 : a.left, a.box);
  };
  const auto before = [&](const Placed& a, const Placed& b) { return key(a) < key(b); };
  if (!std::is_sorted(regions.begin(), regions.end(), before)) {
    std::sort(regions.begin(), regions.end(), before);
  }
  for (int64_t begin = 0, end = 0; begin < int64_t(regions.size()); begin = end) {
    while (end < int64_t(regions.size()) && map_of(regions[end]) == map_of(regions[begin])) ++end;
    add_windows(pooling, {begin, end}, in_place >> regions[begin].level & 1);
  }
}

template <class Real>
void Plan<Real>::add_windows(const Pooling<Real>& pooling, Range of_map, bool in_place) {
  const int32_t bins_y = pooling.bins_y, bins_x = pooling.bins_x;
  const auto lines = [&](int64_t first_bin, int32_t bins, int64_t span) {
    const int64_t count = tap_starts[first_bin + bins] - tap_starts[first_bin];
    return double(std::min(span, kLinesPerTap * count));
  };
  Placed hull = regions[of_map.begin];
  const auto add = [&](Range inside, Lines rows, Lines columns) {
    windows.push_back({hull.level, hull.image, hull.frame, inside, std::move(rows),
                       std::move(columns), in_place});
  };
  if (in_place) {
    const int64_t parts = std::min(of_map.size(), kWindowsInPlace);
    for (int64_t part = 0; part < parts; ++part) {
      const Range share = Range::share(of_map.size(), part, parts);
      add({of_map.begin + share.begin, of_map.begin + share.end}, {}, {});
    }
    return;
  }
  double apart = 0;
  for (int64_t i = of_map.begin; i < of_map.end; ++i) {
    const Placed& region = regions[i];
    hull.top = std::min(hull.top, region.top), hull.bottom = std::max(hull.bottom, region.bottom);
    hull.left = std::min(hull.left, region.left), hull.right = std::max(hull.right, region.right);
    apart += lines(region.first_bin, bins_y, region.bottom - region.top + 1) *
             (lines(region.first_bin + bins_y, bins_x, region.right - region.left + 1) + kRowCost);
  }
  const int32_t height = hull.bottom - hull.top + 1, width = hull.right - hull.left + 1;
  const bool shared = double(height) * double(width + kRowCost) < apart;
  if (shared) add(of_map, {hull.top, height}, {hull.left, width});
  for (int64_t i = of_map.begin; i < of_map.end; ++i) {
    const Placed& region = regions[i];
    const int64_t* starts = &tap_starts[region.first_bin];
    if (shared) {
      for (int64_t tap = starts[0]; tap < starts[bins_y + bins_x]; ++tap) {
        taps[tap].line -= tap < starts[bins_y] ? hull.top : hull.left;
      }
    } else {
      add({i, i + 1}, own_lines(region.first_bin, bins_y, region.top, region.bottom),
          own_lines(region.first_bin + bins_y, bins_x, region.left, region.right));
    }
  }
}

// The lines of one side of a region. Its taps are renumbered to match.
template <class Real>
Lines Plan<Real>::own_lines(int64_t first_bin, int32_t bins, int32_t first, int32_t last) {
  Tap<Real>* const begin = taps.data() + tap_starts[first_bin];
  Tap<Real>* const end = taps.data() + tap_starts[first_bin + bins];
  if (last - first < kLinesPerTap * (end - begin)) {
    for (Tap<Real>* tap = begin; tap < end; ++tap) tap->line -= first;
    return {first, last - first + 1};
  }
  std::vector<int32_t> list;
  for (Tap<Real>* tap = begin; tap < end; ++tap) list.push_back(tap->line);
  std::sort(list.begin(), list.end());
  list.erase(std::unique(list.begin(), list.end()), list.end());
  for (Tap<Real>* tap = begin; tap < end; ++tap) {
    tap->line = int32_t(std::lower_bound(list.begin(), list.end(), tap->line) - list.begin());
  }
  return {first, int32_t(list.size()), std::move(list)};
}

template struct Plan<float>;
template struct Plan<double>;

}  // namespace fastanchors::FA_ISA
