// Neighbouring anchors lie close together, so a tile of them is compared only with the boxes that
// touch its hull.
#include "core/match_anchors.h"

#include <vector>

#include "cpu/common/parallel.h"
#include "cpu/kernels.h"
#include "cpu/match/truths.h"

namespace fastanchors::FA_ISA {
namespace {

// A box's best anchor.
template <class Real>
struct Best {
  Real iou = 0;
  int64_t anchor = -1;
};

// Matches a tile at a time, on one thread.
template <class Real, class Overlap>
class TileMatcher {
  using V = Vec<Real>;
  using Tile = AnchorTile<Real, Overlap>;
  static constexpr int lanes = kLanes<Real>;

 public:
  Tile tile;
  typename Truths<Real, Overlap>::Search search;

  TileMatcher(const MatchAnchorsParams<Real>& params, const Overlap& geometry, int64_t image)
      : tile(params.anchors, image, params.num_anchors, geometry), frames_(geometry.frames) {}

  FA_INLINE V compare(const Truths<Real, Overlap>& truths, int64_t truth) {
    ++comparisons_;
    return tile.compare(truths.row(truth));
  }

  // Finds each anchor's best box. `compared(truth, peak)` follows each comparison.
  template <class Compared>
  void match(const Truths<Real, Overlap>& truths, Compared compared) {
    std::fill_n(best_boxes_, Tile::kVectors, BitsOf<V>{} + BitsOf<Real>(truths.numbers[0]));
    std::fill_n(best_ious_, Tile::kVectors, V{});
    truths.for_each_near(tile, search, [&](int64_t truth) {
      const V peak = compare(truths, truth);
      const BitsOf<V> number = BitsOf<V>{} + BitsOf<Real>(truths.numbers[truth]);
      for (int v = 0; v < Tile::kVectors; ++v) {
        best_boxes_[v] = tile.overlaps[v] > best_ious_[v] ? number : best_boxes_[v];
        best_ious_[v] = max_of(tile.overlaps[v], best_ious_[v]);
      }
      compared(truth, peak);
    });
  }

  int64_t best_box(int64_t anchor) const { return best_boxes_[anchor / lanes][anchor % lanes]; }

  void write(const MatchAnchorsParams<Real> params, int64_t* matches, Real* ious) const {
    Real values[kTileAnchors];
    std::make_signed_t<BitsOf<Real>> numbers[kTileAnchors];
    memcpy(values, best_ious_, sizeof values);
    memcpy(numbers, best_boxes_, sizeof numbers);
    for (int64_t i = 0, end = tile.size; i < end; ++i) {
      matches[i] = params.unforced_match(numbers[i], values[i]);
      ious[i] = values[i];
    }
    for_each_bit(tile.present() & ~tile.finite, [&](int i) { matches[i] = kBackground; });
  }

  void report(Runtime& runtime) const {
    runtime.count("overlaps", comparisons_ * kTileAnchors * frames_);
    runtime.count("bounds", search.bounds);
    runtime.count("tree searches", search.tree_searches);
  }

 private:
  V best_ious_[Tile::kVectors];
  BitsOf<V> best_boxes_[Tile::kVectors];
  int64_t frames_, comparisons_ = 0;
};

template <class Real, class Overlap>
class ImageMatcher {
  using Boxes = Truths<Real, Overlap>;

 public:
  ImageMatcher(const MatchAnchorsParams<Real>& params, const Overlap& geometry, int64_t image,
               Runtime& runtime)
      : params_(params),
        geometry_(geometry),
        runtime_(runtime),
        image_(image),
        tiles_(divide_up(params.num_anchors, kTileAnchors)),
        truths_(boxes_where([](int32_t) { return true; })),
        matches_(params.matches + image * params.num_anchors),
        ious_(params.ious + image * params.num_anchors),
        hulls_(tiles_) {}

  void run(int64_t tasks) {
    if (truths_.size() == 0) {
      std::fill_n(matches_, params_.num_anchors, kBackground);
      std::fill_n(ious_, params_.num_anchors, Real(0));
      return;
    }
    runtime_.count(truths_.has_trees() ? "match: tree" : "match: every hull");
    std::vector<std::vector<Best<Real>>> found(tasks);
    run_tasks(runtime_, tasks, tasks,
              [&](int64_t task) { found[task] = match(Range::share(tiles_, task, tasks)); });
    std::vector<Best<Real>>& best = found[0];
    for (int64_t task = 1; task < tasks; ++task) {
      for (int32_t box : truths_.numbers) {
        if (found[task][box].iou > best[box].iou) best[box] = found[task][box];
      }
    }
    if (params_.forcing == Forcing::BestAnchor) {
      force_best_anchors(best);
    } else if (params_.forcing != Forcing::None) {
      const Boxes forcing =
          boxes_where([&](int32_t box) { return forces_all_best(best[box].iou); });
      run_tasks(runtime_, tasks, forcing.size() ? tasks : 0, [&](int64_t task) {
        force_all_best(forcing, best, Range::share(tiles_, task, tasks));
      });
    }
  }

 private:
  template <class Wanted>
  Boxes boxes_where(Wanted wanted) const {
    return {params_.boxes, image_, params_.num_boxes, geometry_, tiles_, wanted};
  }

  std::vector<Best<Real>> match(Range tiles) {
    std::vector<Best<Real>> best(params_.num_boxes);
    TileMatcher<Real, Overlap> matcher(params_, geometry_, image_);
    auto& tile = matcher.tile;
    for (int64_t index = tiles.begin; index < tiles.end; ++index) {
      tile.load(index);
      hulls_[index] = tile.hull;
      matcher.match(truths_, [&](int64_t truth, Vec<Real> peak) {
        Best<Real>& own = best[truths_.numbers[truth]];
        if (mask_bits(peak > own.iou) == 0) return;
        own.iou = greatest(peak);
        own.anchor = tile.first + __builtin_ctzll(tile.reaching(own.iou));
      });
      matcher.write(params_, matches_ + tile.first, ious_ + tile.first);
    }
    matcher.report(runtime_);
    return best;
  }

  // From `high` up, an anchor has its own best box already.
  bool forces_all_best(Real best_iou) const {
    return best_iou > 0 && best_iou >= params_.min_force_iou &&
           !(params_.forcing == Forcing::LowQuality && best_iou >= params_.high);
  }

  // Forces every anchor that reaches the best IoU of one of the `forcing` boxes.
  void force_all_best(const Boxes& forcing, const std::vector<Best<Real>>& best, Range tiles) {
    TileMatcher<Real, Overlap> matcher(params_, geometry_, image_);
    auto& tile = matcher.tile;
    for (int64_t index = tiles.begin; index < tiles.end; ++index) {
      const auto can_reach = [&](int64_t truth) {
        return index >= best[forcing.numbers[truth]].anchor / kTileAnchors;
      };
      bool needed = forcing.has_trees();
      if (!needed) {
        forcing.for_each_touching(hulls_[index], matcher.search,
                                  [&](int64_t truth) { needed |= can_reach(truth); });
      }
      if (!needed) continue;
      tile.load(index);
      uint64_t forced = 0;
      forcing.for_each_near(tile, matcher.search, [&](int64_t truth) {
        const int32_t box = forcing.numbers[truth];
        if (!can_reach(truth) || !mask_bits(matcher.compare(forcing, truth) == best[box].iou))
          return;
        const uint64_t reaching = tile.reaching(best[box].iou);
        forced |= reaching;
        for_each_bit(reaching, [&](int i) { matches_[tile.first + i] = box; });
      });
      if (forced == 0 || params_.forcing != Forcing::LowQuality) continue;
      matcher.match(truths_, [](int64_t, Vec<Real>) {});
      for_each_bit(forced, [&](int i) { matches_[tile.first + i] = matcher.best_box(i); });
    }
    matcher.report(runtime_);
  }

  // A box that overlaps no anchor takes the first finite one.
  void force_best_anchors(const std::vector<Best<Real>>& best) {
    AnchorTile<Real, Overlap> tile(params_.anchors, image_, params_.num_anchors, geometry_);
    int64_t first_finite = -1;
    for (int64_t index = 0; index < tiles_ && first_finite < 0; ++index) {
      tile.load(index);
      if (tile.finite) first_finite = tile.first + __builtin_ctzll(tile.finite);
    }
    if (first_finite < 0) return;
    for (int32_t box : truths_.numbers) {
      if (best[box].iou < params_.min_force_iou) continue;
      matches_[best[box].anchor < 0 ? first_finite : best[box].anchor] = box;
    }
  }

  const MatchAnchorsParams<Real>& params_;
  const Overlap geometry_;
  Runtime& runtime_;
  const int64_t image_, tiles_;
  const Boxes truths_;
  int64_t* const matches_;
  Real* const ious_;
  Scratch<Box<Real>> hulls_;
};

}  // namespace

template <class Real>
void match_anchors(const MatchAnchorsParams<Real>& params, Runtime& runtime) {
  if (params.num_anchors == 0) return;
  const AnyOverlap<Real>& geometry = params.geometry;
  const double per_image = double(params.num_anchors) * (2 + 0.02 * double(params.num_boxes)) *
                           (geometry.is_rotated() ? 4 : 1);
  const int64_t threads = threads_for(runtime, per_image * double(params.images));
  run_tasks(runtime, threads, params.images, [&](int64_t image) {
    const int64_t tasks = params.images == 1 ? threads : 1;
    if (geometry.is_rotated()) {
      const RotatedHulls<Real> hulls{geometry.upright(), geometry.rotation};
      ImageMatcher(params, hulls, image, runtime).run(tasks);
    } else {
      ImageMatcher(params, geometry.upright(), image, runtime).run(tasks);
    }
  });
}

FA_INSTANTIATE(match_anchors);

}  // namespace fastanchors::FA_ISA
