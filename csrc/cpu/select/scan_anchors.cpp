// Scanning when a score depends on an anchor's other classes or on its factor. Each anchor gets a
// bound that one of its foreground values must reach. Few do, and only those are scored, an anchor
// to a lane, so that sums run in class order whatever the layout.
#include "cpu/common/read.h"
#include "cpu/kernels.h"
#include "cpu/select/scan_common.h"

namespace fastanchors::FA_ISA {
namespace {

// Anchors that are evenly spaced in number and in memory.
struct Line {
  int64_t size, first_anchor, step;
  int64_t scores, score_stride, factors, factor_stride;
};

template <class Real>
class AnchorScanner {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;
  static constexpr int64_t kTile = 4096;
  static constexpr int kPlanes = 8;  // read at once, so that the processor fetches as many ahead

 public:
  AnchorScanner(const HeadLevel& level, const Scoring<Real>& scoring, Selections<Real> selections)
      : level_(level),
        scores_(level.scores),
        scoring_(scoring),
        threshold_(scoring),
        selections_(selections),
        classes_(scoring.classes),
        labels_(classes_),
        values_(classes_) {
    for (int32_t label = 0; label < classes_; ++label) {
      labels_[num_labels_] = label;
      num_labels_ += scoring.best_class ? label != scoring.background : scoring.allows(label);
    }
    if (num_labels_ > 0) foreground_ = {labels_[0], labels_[num_labels_ - 1] + 1};
    needed_ = scoring.activation == Activation::Softmax ? Range{0, classes_} : foreground_;
  }

  int64_t scores_read() const { return scores_read_; }

  void scan(const CellRange& range) {
    if (num_labels_ == 0) return;
    const MapView& factors = level_.factors;
    const int64_t slots = level_.shape.slots;
    const auto joins = [&](const MapView& view) {
      return view.x_stride == slots * view.slot_stride;
    };
    if (slots > 1 && joins(scores_) && joins(factors)) {
      return scan({range.cells * slots, range.first_anchor, 1, range.scores, scores_.slot_stride,
                   range.factors, factors.slot_stride});
    }
    for (int64_t slot = 0; slot < slots; ++slot) {
      scan({range.cells, range.first_anchor + slot, slots,
            range.scores + slot * scores_.slot_stride, scores_.x_stride,
            range.factors + slot * factors.slot_stride, factors.x_stride});
    }
  }

 private:
  void scan(Line rest) {
    const bool by_rows = scores_.channel_stride == 1 && foreground_.size() >= lanes;
    const bool planes = rest.score_stride == 1 && holds<Real>(scores_);
    // Rows are read again when they are scored, so a tile of them should stay in the cache.
    const int64_t height = by_rows  ? std::clamp<int64_t>(8192 / classes_ / 32 * 32, 32, 256)
                           : planes ? kTile
                                    : kTile / 4;
    while (rest.size > 0) {
      tile_ = rest;
      tile_.size = std::min(rest.size, height);
      floor_ = std::max(threshold_.possible, lowest_floor());
      if (set_bounds()) by_rows ? scan_rows() : scan_planes();
      rest.size -= tile_.size;
      rest.first_anchor += tile_.size * rest.step;
      rest.scores += tile_.size * rest.score_stride;
      rest.factors += tile_.size * rest.factor_stride;
    }
  }

  Real floor_of(int32_t label) const {
    return selections_.of(label).floor(uint32_t(tile_.first_anchor * classes_));
  }

  Real lowest_floor() const {
    if (!selections_.by_class) return floor_of(0);
    Real lowest = infinity<Real>();
    for (int64_t i = 0; i < num_labels_ && lowest > threshold_.possible; ++i) {
      if (scoring_.allows(labels_[i])) lowest = std::min(lowest, floor_of(labels_[i]));
    }
    return lowest;
  }

  // Copies one value of each of the tile's anchors, and fills up the last vector.
  void copy_column(const Buffer& buffer, int64_t offset, int64_t stride, Real* out) const {
    copy_run(buffer, offset, stride, tile_.size, out);
    store(out + tile_.size, V{});
  }

  // The least head value that can give an anchor a score of `floor_`, or NaN if none can.
  // Returns whether any anchor has a chance.
  bool set_bounds() {
    const bool has_factor = scoring_.factor_mode != FactorMode::None;
    const bool is_softmax = scoring_.activation == Activation::Softmax;
    if (has_factor) copy_column(level_.factors, tile_.factors, tile_.factor_stride, factors_);
    // A class's probability is at most the sigmoid of its lead over the background.
    const bool has_rival = is_softmax && scoring_.background >= 0;
    if (has_rival) {
      copy_column(scores_, tile_.scores + scoring_.background * scores_.channel_stride,
                  tile_.score_stride, bounds_);
    }
    const V none = splat<V>(-infinity<Real>());
    const V common = is_softmax ? logit_bound(splat<V>(floor_), -1) : splat<V>(floor_);
    const Real product = scoring_.factor_mode == FactorMode::Sqrt ? floor_ * floor_ : floor_;
    const bool bounded = floor_ > Real(1e-15) && floor_ < Real(1e15);
    uint32_t any = 0;
    for (int64_t at = 0; at < tile_.size; at += lanes) {
      V bound = common;
      auto admitted = V{} == V{};
      if (has_factor) {
        const V factor = scoring_.activate_factor(load(factors_ + at));
        store(factors_ + at, factor);
        admitted = scoring_.admits(factor);
        const V needed = (product * Real(1 - 1e-5)) / factor;
        bound = scoring_.activation == Activation::None ? (needed > Real(1e-30) ? needed : none)
                                                        : logit_bound(needed, -1);
        if (!bounded) bound = none;
      }
      if (has_rival) {
        const V rival = load(bounds_ + at);
        bound = max_of((rival + bound) - max_of(rival, -rival) * Real(1e-6), none);
      } else if (is_softmax) {
        bound = none;
      }
      store(bounds_ + at, V(admitted ? bound : splat<V>(NAN)));
      any |= mask_bits(admitted);
    }
    return any != 0;
  }

  // For classes that lie side by side.
  void scan_rows() {
    int32_t passed[kTile + lanes];
    int64_t count = 0;
    scores_read_ += tile_.size * foreground_.size();
    const int64_t width = foreground_.size(), stride = tile_.score_stride;
    const bool in_place = holds<Real>(scores_);
    Real* const widened = in_place ? nullptr : widened_.reserve(tile_.size * classes_);
    const Real* table = in_place ? scores_.as<Real>() + tile_.scores : widened;
    const int64_t pitch = in_place ? stride : classes_;
    // A factor usually rules out most rows, so fetching them ahead would be wasted.
    const int64_t ahead = scoring_.factor_mode == FactorMode::None ? (tile_.size + 4) * pitch : 0;
    const auto visit = [&](int32_t i) FA_BODY {
      if (widened) copy_run(scores_, tile_.scores + i * stride, 1, classes_, widened + i * pitch);
      const Real* row = table + i * pitch + foreground_.begin;
      const V none = splat<V>(-infinity<Real>());
      V even = max_of(load(row + width - lanes), none), odd = none;
      int64_t at = 0;
      for (; at + 2 * lanes < width; at += 2 * lanes) {
        __builtin_prefetch(row + at + ahead);
        even = max_of(load(row + at), even);
        odd = max_of(load(row + at + lanes), odd);
      }
      if (at + lanes < width) odd = max_of(load(row + at), odd);
      passed[count] = i;
      count += mask_bits(max_of(even, odd) >= bounds_[i]) != 0;
    };
    for (int32_t first = 0; first < tile_.size; first += lanes) {
      const V bounds = load(bounds_ + first);
      for_each_bit(mask_bits(bounds == bounds) & first_lanes<Real>(tile_.size - first),
                   [&](int i) FA_BODY { visit(first + i); });
    }

    for (int64_t first = 0; first < count; first += lanes) {
      const int32_t* own = passed + first;
      std::fill(passed + count, passed + std::max(count, first + lanes), passed[count - 1]);
      const auto row = [&](int i) { return table + own[i] * pitch; };
      int64_t c = needed_.begin;
      for (; c + 4 <= needed_.end; c += 4) {
        store(&values_[c], load_boxes<Real>([&](int i) { return row(i) + c; }));
      }
      for (; c < needed_.end; ++c) values_[c] = gather<Real>([&](int i) { return row(i)[c]; });
      score(first_lanes<Real>(count - first), [&](int i) { return own[i]; });
    }
  }

  // For any other layout, and fastest where each class is a plane.
  void scan_planes() {
    Real peaks[kTile + lanes];
    const int64_t size = tile_.size, stride = tile_.score_stride;
    const auto plane = [&](int64_t c) { return tile_.scores + c * scores_.channel_stride; };
    std::fill_n(peaks, size + lanes, -infinity<Real>());
    scores_read_ += size * num_labels_;
    // Near the end of these planes' tile, the start of the next planes' is fetched.
    constexpr int kLine = 64 / sizeof(Real), kAhead = 12 * kLine;
    const int64_t next_planes = kPlanes * scores_.channel_stride + kAhead - size;
    const bool in_place = stride == 1 && holds<Real>(scores_);
    Real* const spare = in_place ? nullptr : widened_.reserve(kPlanes * size);
    for (int64_t first = 0; first < num_labels_; first += kPlanes) {
      const Real* in[kPlanes];
      for (int i = 0; i < kPlanes; ++i) {
        in[i] = first + i < num_labels_ ? read_run(scores_, plane(labels_[first + i]), stride, size,
                                                   in_place ? nullptr : spare + i * size)
                                        : in[0];
      }
      int64_t at = 0;
      for (; at + kLine <= size; at += kLine) {
        V peak[kLine / lanes];
        for (int v = 0; v < kLine / lanes; ++v) peak[v] = load(peaks + at + v * lanes);
        const int64_t ahead = at + kAhead < size ? kAhead : next_planes;
        for (const Real* values : in) {
          __builtin_prefetch(values + at + ahead);
          for (int v = 0; v < kLine / lanes; ++v) {
            peak[v] = max_of(load(values + at + v * lanes), peak[v]);
          }
        }
        for (int v = 0; v < kLine / lanes; ++v) store(peaks + at + v * lanes, peak[v]);
      }
      for (; at < size; ++at) {
        for (const Real* values : in) peaks[at] = max_of(values[at], peaks[at]);
      }
    }

    for (int64_t at = 0; at < size; at += lanes) {
      const uint32_t live =
          mask_bits(load(peaks + at) >= load(bounds_ + at)) & first_lanes<Real>(size - at);
      if (live == 0) continue;
      const int64_t count = std::min<int64_t>(lanes, size - at);
      if (count == lanes && in_place) {
        for_each_needed([&](int64_t c) { values_[c] = load(scores_.as<Real>() + plane(c) + at); });
      } else {
        for_each_needed([&](int64_t c) {
          values_[c] = V{};
          copy_run(scores_, plane(c) + at * stride, stride, count,
                   reinterpret_cast<Real*>(&values_[c]));
        });
      }
      score(live, [&](int i) { return at + i; });
    }
  }

  template <class Visit>
  FA_INLINE void for_each_needed(Visit visit) const {
    if (scoring_.activation == Activation::Softmax) {
      for (int64_t c = 0; c < classes_; ++c) visit(c);
    } else {
      std::for_each_n(labels_.data(), num_labels_, visit);
    }
  }

  // Scores the anchors whose head values are in `values_`. `place(lane)` is one's place in the
  // tile.
  template <class Place>
  void score(uint32_t live, Place place) {
    const Scoring<Real> scoring = scoring_;
    V* const values = values_.data();
    const bool is_softmax = scoring.activation == Activation::Softmax;
    const bool has_factor = scoring.factor_mode != FactorMode::None;
    const V factor = has_factor ? gather<Real>([&](int i) { return factors_[place(i)]; }) : V{};

    const V bound = gather<Real>([&](int i) { return bounds_[place(i)]; });
    BestClass<V> best;
    for (int64_t i = 0; scoring.best_class && i < num_labels_; ++i) {
      // A value below the bound is not the best, and most classes are below it in every lane.
      const V value = values[labels_[i]];
      if (mask_bits(value >= bound) & live) best.add(labels_[i], value);
    }
    // From here on, a softmax's values are its weights.
    Softmax<V> total{};
    if (is_softmax) {
      total = softmax<V>(
          classes_, [&](int64_t c) { return values[c]; },
          [&](int64_t c, V weight) { values[c] = weight; });
      best.value = total.weight(best.value);
    }

    const auto offer = [&](V value, auto label) {
      if (is_softmax) value = value / total.sum;
      if (scoring.activation == Activation::Sigmoid && has_factor) value = sigmoid(value);
      const V rank = scoring.combine(value, factor);
      uint32_t hits = mask_bits(rank >= floor_) & live;
      if (hits != 0 && selections_.by_class && !scoring.best_class) {
        hits &= mask_bits(rank >= floor_of(label(0)));
      }
      for_each_bit(hits, [&](int i) {
        if (scoring.best_class && !scoring.allows(label(i))) return;
        if (!threshold_.passes(scoring, rank[i])) return;
        const int64_t anchor = tile_.first_anchor + place(i) * tile_.step;
        selections_.of(label(i)).offer(
            make_key<Real>(rank[i], uint32_t(anchor * classes_ + label(i))));
      });
    };
    if (scoring.best_class) return offer(best.value, [&](int i) { return int32_t(best.label[i]); });
    for (int64_t i = 0; i < num_labels_; ++i) {
      const int32_t c = labels_[i];
      if (is_softmax || (mask_bits(values[c] >= bound) & live)) {
        offer(values[c], [&](int) { return c; });
      }
    }
  }

  const HeadLevel& level_;
  const MapView scores_;
  const Scoring<Real>& scoring_;
  const Threshold<Real> threshold_;
  const Selections<Real> selections_;
  const int64_t classes_;
  // The foreground classes that pass the filter, or all of them where the best is wanted.
  Scratch<int32_t> labels_;
  int64_t num_labels_ = 0, scores_read_ = 0;
  Range foreground_{};  // from the first of those to the last
  Range needed_;        // the classes that scoring an anchor reads
  Scratch<V> values_;
  Scratch<Real> widened_;

  Line tile_;
  Real floor_;
  Real bounds_[kTile + lanes], factors_[kTile + lanes];
};

}  // namespace

template <class Real>
void scan_anchors(const HeadLevel& level, int64_t image, const Scoring<Real>& scoring, int64_t task,
                  int64_t tasks, Selections<Real> selections, Runtime& runtime) {
  AnchorScanner<Real> scanner(level, scoring, selections);
  const Range cells = Range::share(int64_t(level.shape.height) * level.shape.width, task, tasks);
  for_each_cell_range(level, image, cells, [&](const CellRange& range) { scanner.scan(range); });
  runtime.count("scores read", scanner.scores_read());
}

FA_INSTANTIATE(scan_anchors);

}  // namespace fastanchors::FA_ISA
