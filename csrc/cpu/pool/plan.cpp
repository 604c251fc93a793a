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
Plan<Real>::Plan(const Pooling<Real>& pooling, uint32_t in_place, bool keep_order) {
  const auto add_taps = [&](const SampledSide<Real>& side, int32_t bins, int32_t& first,
                            int32_t& last) {
    const size_t before = taps.size();
    for (int32_t bin = 0; bin < bins; ++bin) {
      side.for_each_tap(bin, [&](int32_t line, Real weight) {
        Tap<Real>& tap = taps.emplace_back();  // copying in a pair would stall on its two stores
        tap.line = line, tap.weight = weight;
        first = std::min(first, line), last = std::max(last, line);
      });
      tap_starts.push_back(int64_t(taps.size()));
    }
    return double(taps.size() - before);
  };
  const int64_t count = pooling.num_boxes() * pooling.frames;
  const int64_t lines_of_bins = count * (pooling.bins_y + pooling.bins_x);
  regions.reserve(count), tap_starts.reserve(lines_of_bins + 1), taps.reserve(4 * lines_of_bins);
  tap_starts.push_back(0);
  for (int32_t box = 0; box < pooling.num_boxes(); ++box) {
    const Source source = pooling.source(box);
    for (int32_t frame = 0; frame < pooling.frames; ++frame) {
      Placed placed{source.level, source.image, frame, box, INT32_MAX, -1, INT32_MAX, -1};
      placed.first_bin = int64_t(tap_starts.size()) - 1;
      const auto region =
          source.exists() ? pooling.region(box, frame, source.level) : Region<Real>{};
      if (region.is_sampled()) {
        const double down = add_taps(region.y, pooling.bins_y, placed.top, placed.bottom);
        products += down * add_taps(region.x, pooling.bins_x, placed.left, placed.right);
      }
      if (placed.bottom >= 0 && placed.right >= 0) {
        regions.push_back(placed);
      } else {
        blank.push_back(int64_t(box) * pooling.frames + frame);
      }
    }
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
