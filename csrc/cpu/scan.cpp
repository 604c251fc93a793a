// Scanning when a score depends on one value alone: a vector comparison against a floor.
#include "cpu/kernels.h"
#include "cpu/read.h"
#include "cpu/strip.h"

namespace fastanchors::FA_ISA {
namespace {

constexpr int64_t kTile = 1024;
constexpr int kWord = 32;  // values to a mask

// Values that are evenly spaced both in memory and in their candidate index.
struct Axis {
  int64_t size, stride, step;
};

// Calls visit(run, offset, index) for the runs of a strip, as long and as dense as they come.
template <class Visit>
void for_each_run(const HeadLevel& level, int64_t classes, const Strip& strip, Visit visit) {
  const MapView& view = level.scores;
  Axis axes[3] = {{classes, view.channel_stride, 1},
                  {level.shape.slots, view.slot_stride, classes},
                  {strip.cells, view.x_stride, level.shape.slots * classes}};
  for (int inner = 0, outer = 1; outer < 3; ++outer) {
    Axis &a = axes[inner], &b = axes[outer];
    if (a.size > 1 && (b.size == 1 || b.stride == a.stride * a.size)) {
      a.size *= b.size;
      b.size = 1;
    } else {
      inner = outer;
    }
  }
  // Long axes come first, and of those the densest. Of short ones, the longest.
  std::sort(axes, axes + 3, [](const Axis& a, const Axis& b) {
    return a.size >= 8 && b.size >= 8 ? a.stride < b.stride : a.size > b.size;
  });
  for (int64_t i = 0; i < axes[2].size; ++i) {
    for (int64_t j = 0; j < axes[1].size; ++j) {
      visit(axes[0], strip.scores + i * axes[2].stride + j * axes[1].stride,
            strip.first_anchor * classes + i * axes[2].step + j * axes[1].step);
    }
  }
}

// Which values of a tile reach a floor. Only masks that are not empty are listed, so that finding
// them takes no branch that depends on the values.
struct Hits {
  int count = 0;
  uint32_t masks[kTile / kWord + 1];
  int32_t starts[kTile / kWord + 1];

  FA_INLINE void add(int64_t start, uint32_t mask) {
    masks[count] = mask;
    starts[count] = int32_t(start);
    count += mask != 0;
  }

  FA_INLINE bool cover(int64_t size) const {
    if (count * kWord < size) return false;
    uint32_t common = masks[count - 1] | (size % kWord ? ~0u << size % kWord : 0);
    for (int i = 0; i < count - 1; ++i) common &= masks[i];
    return common == ~0u;
  }

  template <class Real>
  FA_INLINE Hits(const Real* values, int64_t size, Real floor) {
    constexpr int lanes = kLanes<Real>;
    const auto reach = [&](int64_t at) { return mask_bits(load(values + at) >= floor); };
    int64_t start = 0;
    for (; start + kWord <= size; start += kWord) {
      __builtin_prefetch(values + start + 512);
      __builtin_prefetch(values + start + 528);
      uint32_t mask = 0;
#pragma GCC unroll 16
      for (int i = 0; i < kWord; i += lanes) mask |= reach(start + i) << i;
      add(start, mask);
    }
    uint32_t mask = 0;
    int64_t at = start;
    for (; at + lanes <= size; at += lanes) mask |= reach(at) << (at - start);
    for (; at < size; ++at) mask |= uint32_t(values[at] >= floor) << (at - start);
    add(start, mask);
  }
};

template <class Real>
void scan_run(const MapView& view, const Axis run, int64_t offset, int64_t index,
              const Scoring<Real>& scoring, const Threshold<Real> threshold, Real guess,
              Selection<Real>& selection) {
  Real spare[kTile];
  for (int64_t first = 0; first < run.size; first += kTile) {
    const int64_t size = std::min(kTile, run.size - first);
    const uint32_t base = uint32_t(index + first * run.step), step = uint32_t(run.step);
    const Real* values = read_run(view, offset + first * run.stride, run.stride, size, spare);
    const Real floor = std::max(guess, selection.floor(base));
    const Hits hits(values, size, floor);
    if (hits.count == 0) continue;
    const bool all_pass =
        !scoring.filtered && (floor > threshold.certain || !scoring.ranks_by_logit());
    if (all_pass && hits.cover(size)) {
      selection.offer_run(values, size, base, step);
      continue;
    }
    const auto offer_if = [&](auto passes) {
      selection.offer(std::min<int64_t>(size, hits.count * kWord), [&](auto add) {
        for (int i = 0; i < hits.count; ++i) {
          for_each_bit(hits.masks[i], [&](int bit) {
            const uint32_t at = hits.starts[i] + bit, own = base + at * step;
            if (passes(values[at], own)) add(make_key(values[at], own));
          });
        }
      });
    };
    if (all_pass) {
      offer_if([](Real, uint32_t) { return true; });
    } else {
      offer_if([&](Real value, uint32_t own) {
        return threshold.passes(scoring, value) &&
               (!scoring.filtered || scoring.allows(own % uint32_t(scoring.classes)));
      });
    }
  }
}

// A floor that a few more than k of the `count` values are likely to reach, judging by a sample.
template <class Real, class ForEachRun>
Real guess_floor(const MapView& view, int64_t count, int64_t k, ForEachRun for_each_run) {
  int64_t gap = std::max<int64_t>({k / 12, count / 4096, 11});
  // Keeps the sample from falling in step with a cell's anchors or classes.
  while (gap % 2 == 0 || gap % 3 == 0 || gap % 5 == 0 || gap % 7 == 0) ++gap;
  Scratch<Key<Real>> sample(count / gap + 1);
  int64_t size = 0, next = gap / 2;
  for_each_run([&](const Axis& run, int64_t offset, int64_t) {
    for (; next < run.size; next += gap) {
      const Real value = view.real<Real>(offset + next * run.stride);
      sample[size] = make_key(value, uint32_t(size));
      size += value == value;
    }
    next -= run.size;
  });
  const double expected = double(k) / double(gap);
  const int64_t rank = int64_t(expected + 3 * std::sqrt(expected) + 3);
  if (rank >= size) return -infinity<Real>();
  partition_best(sample.data(), size, rank);
  return key_value<Real>(*std::max_element(sample.data(), sample.data() + rank));
}

// Calls visit(strip) over a range of a level's cells.
template <class Visit>
void for_each_strip(const HeadLevel& level, int64_t image, Range cells, Visit visit) {
  const int64_t width = level.shape.width;
  bool even = true;
  for (const MapView* view : {&level.scores, &level.factors}) {
    even &= level.shape.height == 1 || view->y_stride == width * view->x_stride;
  }
  for (int64_t cell = cells.begin; cell < cells.end;) {
    const Site site{int32_t(cell / width), int32_t(cell % width), 0};
    const int64_t size = even ? cells.end - cell : std::min(cells.end - cell, width - site.x);
    visit(Strip{size, level.shape.anchor(site), level.scores.offset(image, site),
                level.factors.offset(image, site)});
    cell += size;
  }
}

}  // namespace

template <class Real>
void scan_level(const HeadLevel& whole, int64_t image, const Scoring<Real>& scoring, int64_t part,
                int64_t parts, Selection<Real>& selection) {
  if (selection.k() == 0 || std::isnan(scoring.min_score)) return;
  HeadLevel level = whole;
  // A single column is one strip, whose cells lie a row apart.
  for (MapView* view : {&level.scores, &level.factors}) {
    if (level.shape.width == 1) view->x_stride = view->y_stride;
  }
  const int64_t cells = int64_t(level.shape.height) * level.shape.width;
  if (scoring.activation == Activation::Softmax || scoring.factor_mode != FactorMode::None ||
      scoring.background >= 0 || (scoring.best_class && scoring.classes > 1)) {
    const Range share = Range::share(cells, part, parts);
    return scan_anchors<Real>(
        level, scoring, [&](auto visit) { for_each_strip(level, image, share, visit); }, selection);
  }

  const Threshold<Real> threshold(scoring);
  // A share is one stretch of the runs. Halves of every plane would be read more slowly.
  const Range share = Range::share(cells * level.shape.slots * scoring.classes, part, parts);
  const auto runs = [&](auto visit) {
    int64_t seen = 0;
    for_each_strip(level, image, {0, cells}, [&](const Strip& strip) {
      for_each_run(level, scoring.classes, strip, [&](Axis run, int64_t offset, int64_t index) {
        const int64_t skipped = std::max<int64_t>(share.begin - seen, 0);
        const int64_t size = std::min(share.end - seen, run.size) - skipped;
        seen += run.size;
        if (size <= 0) return;
        visit({size, run.stride, run.step}, offset + skipped * run.stride,
              index + skipped * run.step);
      });
    });
  };
  const auto scan = [&](Real floor) {
    runs([&](const Axis& run, int64_t offset, int64_t index) {
      scan_run(level.scores, run, offset, index, scoring, threshold, floor, selection);
    });
  };

  // Without a threshold the floor would start at the bottom. A guess is checked by what it keeps.
  const int64_t count = share.size(), k = selection.k();
  if (threshold.possible == -infinity<Real>() && selection.size() == 0) {
    selection.reserve(std::min(count, 3 * k + kTile));
    if (count > std::max(4 * k, kTile)) {
      const Real guess = guess_floor<Real>(level.scores, count, k, runs);
      scan(guess);
      if (selection.size() >= k || guess == -infinity<Real>()) return;
      selection = Selection<Real>(k);
    }
  }
  scan(threshold.possible);
}

FA_INSTANTIATE(scan_level);

}  // namespace fastanchors::FA_ISA
