// Scanning when a score depends on one value alone: a vector comparison against a floor.
#include "cpu/common/read.h"
#include "cpu/kernels.h"
#include "cpu/select/scan_common.h"

namespace fastanchors::FA_ISA {
namespace {

constexpr int64_t kTile = 1024;
constexpr int kWord = 32;  // values to a mask

// Values that are evenly spaced both in memory and in their candidate index.
struct Axis {
  int64_t size, stride, step;
};

// Calls visit(run, offset, index) for the runs of a range of cells, as long and as dense as they
// come. They cover `labels` of the head's `classes`. A run's step is 1 or a multiple of `classes`.
template <class Visit>
void for_each_run(const HeadLevel& level, int64_t classes, Range labels, const CellRange& range,
                  Visit visit) {
  const MapView& view = level.scores;
  Axis axes[3] = {{labels.size(), view.channel_stride, 1},
                  {level.shape.slots, view.slot_stride, classes},
                  {range.cells, view.x_stride, level.shape.slots * classes}};
  for (int inner = 0, outer = 1; outer < 3; ++outer) {
    Axis &a = axes[inner], &b = axes[outer];
    const bool continues = b.stride == a.stride * a.size && b.step == a.step * a.size;
    if (a.size > 1 && (b.size == 1 || continues)) {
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
  const int64_t offset = range.scores + labels.begin * view.channel_stride;
  const int64_t index = range.first_anchor * classes + labels.begin;
  for (int64_t i = 0; i < axes[2].size; ++i) {
    for (int64_t j = 0; j < axes[1].size; ++j) {
      visit(axes[0], offset + i * axes[2].stride + j * axes[1].stride,
            index + i * axes[2].step + j * axes[1].step);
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

  template <class Visit>
  FA_INLINE void for_each(Visit visit) const {
    for (int i = 0; i < count; ++i) {
      for_each_bit(masks[i], [&](int bit) FA_BODY { visit(uint32_t(starts[i] + bit)); });
    }
  }

  // Writes the places of the hits, and returns how many. Most masks have one or two, and those take
  // no branch. One more place may be written.
  FA_INLINE int64_t list(uint32_t* places) const {
    uint32_t* end = places;
    for (int i = 0; i < count; ++i) {
      uint32_t mask = masks[i];
      const uint32_t start = starts[i];
      do {
        end[0] = start + __builtin_ctz(mask);
        mask &= mask - 1;
        end[1] = start + __builtin_ctz(mask | 1u << 31);
        end += 1 + (mask != 0);
        mask &= mask - 1;
      } while (mask != 0);
    }
    return end - places;
  }

  // `floors(at)` gives a vector: the floors of the values from `at` on.
  template <class Real, class Floors>
  FA_INLINE Hits(const Real* values, int64_t size, Floors floors) {
    constexpr int lanes = kLanes<Real>;
    const auto reach = [&](int64_t at) { return mask_bits(load(values + at) >= floors(at)); };
    int64_t start = 0;
    for (; start + kWord <= size; start += kWord) {
      prefetch_ahead(values + start, kWord);
      uint32_t mask = 0;
#pragma GCC unroll 16
      for (int i = 0; i < kWord; i += lanes) mask |= reach(start + i) << i;
      add(start, mask);
    }
    uint32_t mask = 0;
    int64_t at = start;
    for (; at + lanes <= size; at += lanes) mask |= reach(at) << (at - start);
    for (; at < size; ++at) mask |= uint32_t(values[at] >= floors(at)[0]) << (at - start);
    add(start, mask);
  }
};

template <class Real>
class ValueScanner {
  // A class that is read alone costs a cache line for each value, unless it is a plane.
  static constexpr int64_t kClassesPerLine = 16;

 public:
  ValueScanner(const HeadLevel& level, int64_t image, const Scoring<Real>& scoring, int64_t task,
               int64_t tasks, Selections<Real> selections, Runtime& runtime)
      : level_(level),
        image_(image),
        scoring_(scoring),
        threshold_(scoring),
        selections_(selections),
        runtime_(runtime),
        picks_classes_(scoring.filtered &&
                       (level.scores.channel_stride >= kClassesPerLine ||
                        scoring.allowed.size * kClassesPerLine <= scoring.classes)),
        filters_(scoring.filtered && !picks_classes_),
        share_(Range::share(
            level.shape.size() * (picks_classes_ ? scoring.allowed.size : scoring.classes), task,
            tasks)) {}

  void scan() {
    // Without a threshold the floor would start at the bottom. A guess is checked by what it keeps.
    Selection<Real>& selection = *selections_.first;
    const int64_t count = share_.size(), k = selection.k();
    if (!selections_.by_class && threshold_.possible == -infinity<Real>() &&
        selection.size() == 0) {
      selection.reserve(std::min(count, 3 * k + kTile));
      if (count > std::max(4 * k, kTile)) {
        const Real guess = guess_floor(k);
        runtime_.count("select: guessed floor");
        scan_from(guess);
        if (selection.size() >= k || guess == -infinity<Real>()) return;
        runtime_.count("select: guessed too high");
        selection = Selection<Real>(k);
      }
    }
    scan_from(threshold_.possible);
  }

 private:
  // A share is one stretch of the runs. Halves of every plane would be read more slowly.
  template <class Visit>
  void for_each_own_run(Visit visit) const {
    int64_t seen = 0;
    const auto visit_own = [&](Axis run, int64_t offset, int64_t index) {
      const int64_t skipped = std::max<int64_t>(share_.begin - seen, 0);
      const int64_t size = std::min(share_.end - seen, run.size) - skipped;
      seen += run.size;
      if (size <= 0) return;
      visit({size, run.stride, run.step}, offset + skipped * run.stride,
            index + skipped * run.step);
    };
    const int64_t cells = int64_t(level_.shape.height) * level_.shape.width;
    for_each_cell_range(level_, image_, {0, cells}, [&](const CellRange& range) {
      for (int64_t i = 0; i < (picks_classes_ ? scoring_.allowed.size : 1); ++i) {
        const int64_t first = picks_classes_ ? int64_t(scoring_.allowed.data[i]) : 0;
        const Range labels{first, picks_classes_ ? first + 1 : scoring_.classes};
        for_each_run(level_, scoring_.classes, labels, range, visit_own);
      }
    });
  }

  // A floor that a few more than k of the values are likely to reach, judging by a sample.
  Real guess_floor(int64_t k) const {
    int64_t gap = std::max<int64_t>({k / 12, share_.size() / 4096, 11});
    // Keeps the sample from falling in step with a cell's anchors or classes.
    while (gap % 2 == 0 || gap % 3 == 0 || gap % 5 == 0 || gap % 7 == 0) ++gap;
    Scratch<Key<Real>> sample(share_.size() / gap + 1);
    int64_t size = 0, next = gap / 2;
    const Buffer scores = level_.scores;
    const int64_t bytes = element_bytes(scores.dtype);
    const bool filters = filters_;
    for_each_own_run([&](const Axis& run, int64_t offset, int64_t index) {
      for (; next < run.size; next += gap) {
        __builtin_prefetch(scores.as<char>() + (offset + (next + 48 * gap) * run.stride) * bytes);
        const Real value = scores.real<Real>(offset + next * run.stride);
        sample[size] = make_key(value, uint32_t(size));
        size += value == value && (!filters || allows(uint32_t(index + next * run.step)));
      }
      next -= run.size;
    });
    const double expected = double(k) / double(gap);
    const int64_t rank = int64_t(expected + 3 * std::sqrt(expected) + 3);
    if (rank >= size) return -infinity<Real>();
    partition_best(sample.data(), size, rank);
    return key_value<Real>(*std::max_element(sample.data(), sample.data() + rank));
  }

  void scan_from(Real least) {
    runtime_.count("scores read", share_.size());
    for_each_own_run([&](const Axis& run, int64_t offset, int64_t index) {
      if (!selections_.by_class) {
        scan_run(run, offset, index, least, *selections_.first);
      } else if (run.step > 1) {
        scan_run(run, offset, index, least, selections_.of(label_of(uint32_t(index))));
      } else {
        scan_across_classes(run, offset, index);
      }
    });
  }

  void scan_run(const Axis run, int64_t offset, int64_t index, Real least,
                Selection<Real>& selection) const {
    const Threshold<Real> threshold = threshold_;
    Real spare[kTile];
    for (int64_t first = 0; first < run.size; first += kTile) {
      const int64_t size = std::min(kTile, run.size - first);
      const uint32_t base = uint32_t(index + first * run.step), step = uint32_t(run.step);
      const Real* values =
          read_run(level_.scores, offset + first * run.stride, run.stride, size, spare);
      const Real floor = std::max(least, selection.floor(base));
      const Hits hits(values, size, [floor](int64_t) { return splat<Vec<Real>>(floor); });
      if (hits.count == 0) continue;
      const bool all_pass = !filters_ && (floor > threshold.certain || !scoring_.ranks_by_logit());
      if (all_pass && hits.cover(size)) {
        selection.take(size,
                       [=](int64_t i) { return make_key(values[i], base + uint32_t(i) * step); });
      } else if (all_pass) {
        uint32_t places[kTile + 1];
        selection.take(hits.list(places), [&places, values, base, step](int64_t i) {
          return make_key(values[int32_t(places[i])], base + places[i] * step);
        });
      } else {
        selection.offer(std::min<int64_t>(size, hits.count * kWord), [&](auto add) {
          hits.for_each([&](uint32_t at) FA_BODY {
            const uint32_t own = base + at * step;
            if (threshold.passes(scoring_, values[at]) && (!filters_ || allows(own))) {
              add(make_key(values[at], own));
            }
          });
        });
      }
    }
  }

  // For a run that goes from class to class, when each has its own selection and so its own floor.
  void scan_across_classes(const Axis run, int64_t offset, int64_t index) {
    Real spare[kTile];
    for (int64_t first = 0; first < run.size; first += kTile) {
      const int64_t size = std::min(kTile, run.size - first);
      const uint32_t base = uint32_t(index + first);
      if (base < floors_hold_from_ || offers_ > scoring_.classes + kTile / 4) update_floors(base);
      const Real* values =
          read_run(level_.scores, offset + first * run.stride, run.stride, size, spare);
      const Real* floors = &floors_[label_of(base)];
      Hits(values, size, [=](int64_t at) { return load(floors + at); }).for_each([&](uint32_t at) {
        ++offers_;
        if (!threshold_.passes(scoring_, values[at])) return;
        selections_.of(label_of(base + at)).offer(make_key(values[at], base + at));
      });
    }
  }

  // Each class's floor, and NaN for one that is filtered out. They repeat for a tile's length.
  void update_floors(uint32_t index) {
    const int64_t classes = scoring_.classes;
    Real* floors = floors_.reserve(classes + kTile);
    for (int32_t label = 0; label < classes; ++label) {
      floors[label] = scoring_.allows(label)
                          ? std::max(threshold_.possible, selections_.of(label).floor(index))
                          : Real(NAN);
    }
    for (int64_t at = classes; at < classes + kTile; at *= 2) {
      std::copy_n(floors, std::min(at, classes + kTile - at), floors + at);
    }
    floors_hold_from_ = index;
    offers_ = 0;
  }

  FA_INLINE int32_t label_of(uint32_t index) const { return index % uint32_t(scoring_.classes); }
  FA_INLINE bool allows(uint32_t index) const { return scoring_.allows(label_of(index)); }

  const HeadLevel& level_;
  const int64_t image_;
  const Scoring<Real>& scoring_;
  const Threshold<Real> threshold_;
  const Selections<Real> selections_;
  Runtime& runtime_;
  const bool picks_classes_;  // whether only the classes that pass the filter are read
  const bool filters_;        // or else whether each hit must be checked
  const Range share_;

  Scratch<Real> floors_;
  uint32_t floors_hold_from_ = UINT32_MAX;
  int64_t offers_ = 0;  // since the floors were updated
};

}  // namespace

template <class Real>
void scan_values(const HeadLevel& level, int64_t image, const Scoring<Real>& scoring, int64_t task,
                 int64_t tasks, Selections<Real> selections, Runtime& runtime) {
  ValueScanner<Real>(level, image, scoring, task, tasks, selections, runtime).scan();
}

FA_INSTANTIATE(scan_values);

}  // namespace fastanchors::FA_ISA
