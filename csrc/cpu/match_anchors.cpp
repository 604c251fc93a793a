// Neighbouring anchors lie close together, so a tile of them is compared only with the boxes that
// touch its hull.
#include "core/match_anchors.h"

#include <utility>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/read.h"

namespace fastanchors::FA_ISA {
namespace {

constexpr int64_t kTile = 64;

// An image's solid boxes, or some of them.
template <class Real>
struct Truths {
  std::vector<int32_t> numbers;
  std::vector<Box<Real>> frames;
  std::vector<Box<Real>> hulls;

  template <class Wanted>
  Truths(const MatchAnchorsParams<Real>& params, int64_t image, Wanted wanted) {
    for (int32_t number = 0; number < params.num_boxes; ++number) {
      const auto row = [&](int frame) {
        return read_box<Real>(params.boxes, image, number, frame);
      };
      if (!wanted(number) || !params.geometry.is_solid(row)) continue;
      Box<Real> hull = nowhere<Real>();
      for (int frame = 0; frame < params.geometry.frames; ++frame) {
        hull = hull_of(hull, frames.emplace_back(row(frame)));
      }
      numbers.push_back(number);
      hulls.push_back(hull);
    }
    hulls.resize(divide_up(size(), kLanes<Real>) * kLanes<Real>, nowhere<Real>());
  }

  int64_t size() const { return int64_t(numbers.size()); }

  template <class Visit>
  FA_INLINE void for_each_touching(const Box<Real>& hull, Real plus, Visit visit) const {
    using V = Vec<Real>;
    const Box<V> own = splat_box<V>(hull);
    for (int64_t first = 0; first < size(); first += kLanes<Real>) {
      const Box<V> other = load_boxes<Real>([&](int i) { return &hulls[first + i].x1; });
      const V width = side(max_of(own.x1, other.x1), min_of(own.x2, other.x2), plus);
      const V height = side(max_of(own.y1, other.y1), min_of(own.y2, other.y2), plus);
      for_each_bit(mask_bits(min_of(width, height) > Real(0)), [&](int i) { visit(first + i); });
    }
  }
};

// A box's best anchor.
template <class Real>
struct Best {
  Real iou = 0;
  int64_t anchor = -1;
};

template <class Real>
class AnchorTile {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>, kVectors = kTile / lanes;

 public:
  int64_t first, size;
  Box<Real> hull;
  V ious[kVectors];       // with the box that was last compared
  V best_ious[kVectors];  // NaN for an anchor that is not finite
  BitsOf<V> best_boxes[kVectors];

  AnchorTile(const MatchAnchorsParams<Real>& params, int64_t image)
      : params_(params), image_(image), boxes_(kVectors * params.geometry.frames) {}

  void load(int64_t tile) {
    const int frames = params_.geometry.frames;
    first = tile * kTile;
    size = std::min(kTile, params_.num_anchors - first);
    const Real* rows = read_rows(params_.anchors, image_, first, size, 4 * frames, spare_);
    Box<V> span = nowhere<V>();
    for (int v = 0; v < kVectors; ++v) {
      Box<V>* tube = &boxes_[v * frames];
      auto finite = V{} == V{};
      for (int frame = 0; frame < frames; ++frame) {
        const auto row = [&](int64_t i) { return rows + 4 * (i * frames + frame); };
        tube[frame] = size == kTile ? load_boxes<Real>([&](int i) { return row(v * lanes + i); })
                                    : load_boxes<Real>([&](int i) {
                                        return row(std::min<int64_t>(v * lanes + i, size - 1));
                                      });
        finite &= is_finite(tube[frame]);
      }
      const bool all_finite = mask_bits(finite) == first_lanes<Real>(lanes);
      for (int frame = 0; frame < frames; ++frame) {
        const Box<V> box = tube[frame], none = nowhere<V>();
        if (!all_finite) {
          tube[frame] = {finite ? box.x1 : none.x1, finite ? box.y1 : none.y1,
                         finite ? box.x2 : none.x2, finite ? box.y2 : none.y2};
        }
        span = hull_of(span, tube[frame]);
      }
      best_ious[v] = finite ? V{} : splat<V>(NAN);
    }
    hull = {least(span.x1), least(span.y1), greatest(span.x2), greatest(span.y2)};
  }

  // Fills `ious`, and returns their lane-wise maximum.
  V compare(const Truths<Real>& truths, int64_t truth) {
    const int frames = params_.geometry.frames;
    const Real plus = params_.geometry.plus;
    const Box<Real>* tube = &truths.frames[truth * frames];
    const Box<V> start = splat_box<V>(tube[0]);
    const Box<V>* boxes = boxes_.data();
    V peak{};
    for (int v = 0; v < kVectors; ++v) {
      ious[v] = tube_iou<V>(
          frames, [&](int frame) { return frame ? splat_box<V>(tube[frame]) : start; },
          [&](int frame) { return boxes[v * frames + frame]; }, plus);
      peak = max_of(peak, ious[v]);
    }
    return peak;
  }

  // Finds each anchor's best box. `compared(truth, peak)` follows each comparison.
  template <class Compared>
  void match(const Truths<Real>& truths, Compared compared) {
    std::fill_n(best_boxes, kVectors, BitsOf<V>{} + BitsOf<Real>(truths.numbers[0]));
    truths.for_each_touching(hull, params_.geometry.plus, [&](int64_t truth) {
      const V peak = compare(truths, truth);
      const BitsOf<V> number = BitsOf<V>{} + BitsOf<Real>(truths.numbers[truth]);
      for (int v = 0; v < kVectors; ++v) {
        best_boxes[v] = ious[v] > best_ious[v] ? number : best_boxes[v];
        best_ious[v] = max_of(ious[v], best_ious[v]);
      }
      compared(truth, peak);
    });
  }

  // The anchors whose `values` equal `value`.
  uint64_t equal(const V* values, Real value) const {
    uint64_t bits = 0;
    for (int v = 0; v < kVectors; ++v) bits |= uint64_t(mask_bits(values[v] == value)) << v * lanes;
    return bits & ~uint64_t(0) >> (kTile - size);
  }

  int64_t best_box(int64_t anchor) const { return best_boxes[anchor / lanes][anchor % lanes]; }

  void write(int64_t* matches, Real* out) const {
    const MatchAnchorsParams<Real> params = params_;
    Real values[kTile];
    std::make_signed_t<BitsOf<Real>> numbers[kTile];
    memcpy(values, best_ious, sizeof values);
    memcpy(numbers, best_boxes, sizeof numbers);
    for (int64_t i = 0, end = size; i < end; ++i) {
      matches[i] = params.unforced_match(numbers[i], values[i]);
      out[i] = max_of(values[i], Real(0));
    }
  }

 private:
  const MatchAnchorsParams<Real>& params_;
  int64_t image_;
  Scratch<Box<V>> boxes_;  // [vector, frame]
  Scratch<Real> spare_;
};

template <class Real>
class ImageMatcher {
 public:
  ImageMatcher(const MatchAnchorsParams<Real>& params, int64_t image)
      : params_(params),
        image_(image),
        tiles_(divide_up(params.num_anchors, kTile)),
        truths_(params, image, [](int32_t) { return true; }),
        matches_(params.matches + image * params.num_anchors),
        ious_(params.ious + image * params.num_anchors),
        hulls_(tiles_) {}

  void run(int64_t parts, Runtime& runtime) {
    if (truths_.size() == 0) {
      std::fill_n(matches_, params_.num_anchors, kBackground);
      std::fill_n(ious_, params_.num_anchors, Real(0));
      return;
    }
    std::vector<std::vector<Best<Real>>> found(parts);
    run_tasks(runtime, parts, parts,
              [&](int64_t part) { found[part] = match(Range::share(tiles_, part, parts)); });
    std::vector<Best<Real>>& best = found[0];
    for (int64_t part = 1; part < parts; ++part) {
      for (int32_t box : truths_.numbers) {
        if (found[part][box].iou > best[box].iou) best[box] = found[part][box];
      }
    }
    if (params_.forcing == Forcing::BestAnchor) {
      force_best_anchors(best);
    } else if (params_.forcing != Forcing::None) {
      force_all_best(best, parts, runtime);
    }
  }

 private:
  std::vector<Best<Real>> match(Range tiles) {
    std::vector<Best<Real>> best(params_.num_boxes);
    AnchorTile<Real> tile(params_, image_);
    for (int64_t index = tiles.begin; index < tiles.end; ++index) {
      tile.load(index);
      hulls_[index] = tile.hull;
      tile.match(truths_, [&](int64_t truth, Vec<Real> peak) {
        Best<Real>& own = best[truths_.numbers[truth]];
        if (mask_bits(peak > own.iou) == 0) return;
        own.iou = greatest(peak);
        own.anchor = tile.first + __builtin_ctzll(tile.equal(tile.ious, own.iou));
      });
      tile.write(matches_ + tile.first, ious_ + tile.first);
    }
    return best;
  }

  // Forces every anchor that reaches a box's best IoU.
  void force_all_best(const std::vector<Best<Real>>& best, int64_t parts, Runtime& runtime) {
    const bool to_own_best = params_.forcing == Forcing::LowQuality;
    const Truths<Real> forcing(params_, image_, [&](int32_t box) {
      const Real iou = best[box].iou;
      // From `high` up, the anchor has its own best box already.
      return iou > 0 && iou >= params_.min_force_iou && !(to_own_best && iou >= params_.high);
    });
    if (forcing.size() == 0) return;
    run_tasks(runtime, parts, parts, [&](int64_t part) {
      AnchorTile<Real> tile(params_, image_);
      const Range tiles = Range::share(tiles_, part, parts);
      for (int64_t index = tiles.begin; index < tiles.end; ++index) {
        bool loaded = false;
        uint64_t forced = 0;
        forcing.for_each_touching(hulls_[index], params_.geometry.plus, [&](int64_t truth) {
          const Best<Real>& own = best[forcing.numbers[truth]];
          if (index < own.anchor / kTile) return;
          if (!std::exchange(loaded, true)) tile.load(index);
          if (mask_bits(tile.compare(forcing, truth) == own.iou) == 0) return;
          const uint64_t reaching = tile.equal(tile.ious, own.iou);
          forced |= reaching;
          for_each_bit(reaching, [&](int i) { matches_[tile.first + i] = forcing.numbers[truth]; });
        });
        if (forced == 0 || !to_own_best) continue;
        tile.match(truths_, [](int64_t, Vec<Real>) {});
        for_each_bit(forced, [&](int i) { matches_[tile.first + i] = tile.best_box(i); });
      }
    });
  }

  // A box that overlaps no anchor takes the first finite one.
  void force_best_anchors(const std::vector<Best<Real>>& best) {
    AnchorTile<Real> tile(params_, image_);
    int64_t first_finite = -1;
    for (int64_t index = 0; index < tiles_ && first_finite < 0; ++index) {
      tile.load(index);
      const uint64_t finite = tile.equal(tile.best_ious, 0);
      if (finite) first_finite = tile.first + __builtin_ctzll(finite);
    }
    if (first_finite < 0) return;
    for (int32_t box : truths_.numbers) {
      if (best[box].iou < params_.min_force_iou) continue;
      matches_[best[box].anchor < 0 ? first_finite : best[box].anchor] = box;
    }
  }

  const MatchAnchorsParams<Real>& params_;
  const int64_t image_, tiles_;
  const Truths<Real> truths_;
  int64_t* const matches_;
  Real* const ious_;
  Scratch<Box<Real>> hulls_;
};

}  // namespace

template <class Real>
void match_anchors(const MatchAnchorsParams<Real>& params, Runtime& runtime) {
  if (params.num_anchors == 0) return;
  const double per_image = double(params.num_anchors) * (2 + 0.02 * double(params.num_boxes));
  const int64_t threads = threads_for(runtime, per_image * double(params.images));
  run_tasks(runtime, threads, params.images, [&](int64_t image) {
    ImageMatcher<Real>(params, image).run(params.images == 1 ? threads : 1, runtime);
  });
}

FA_INSTANTIATE(match_anchors);

}  // namespace fastanchors::FA_ISA
