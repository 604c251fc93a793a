#include "cuda/select/plan.cuh"

namespace fastanchors::cuda {
namespace {

// Starting on a level costs a block about as much as so many units.
constexpr int64_t kUnitsToStart = 16;
// With this many lanes at work, any card is full.
constexpr int64_t kEnoughLanes = 1 << 18;

template <class Real>
ScanPlan plan_scan(const CandidatesParams<Real>& params) {
  const Scoring<Real>& scoring = params.scoring;
  const bool softmax = scoring.activation == Activation::Softmax;
  ScanPlan scan{};
  // A few classes of many are picked out, where the others need not be read.
  scan.listed = scoring.filtered && 8 * scoring.allowed.size <= scoring.classes && !softmax &&
                !scoring.best_class;
  scan.columns = scan.listed ? int32_t(scoring.allowed.size) : scoring.classes;
  scan.by_anchor =
      softmax || scoring.best_class || scoring.factor_mode != FactorMode::None || scan.listed;
  bool channels_apart = true;
  for (int l = 0; l < params.num_levels; ++l) {
    const HeadLevel& level = params.levels[l];
    const AddressOrder all = AddressOrder::over(level.shape, level.scores, scoring.classes);
    scan.by_anchor |= all.items > 0 && !all.dense && scoring.classes > 1;
    channels_apart &= level.scores.channel_stride > 1;
  }

  // A lane takes one run of the softmax's sum. Where neighbouring anchors are what lies side by
  // side in memory, teams are only as large as it takes to fill the card.
  const int64_t rows = params.images * params.num_anchors;
  while (scan.team_bits < 5 && (kSumRun << scan.team_bits) < scan.columns &&
         !(channels_apart && rows >= kEnoughLanes >> scan.team_bits)) {
    ++scan.team_bits;
  }

  for (int l = 0; l < params.num_levels; ++l) {
    const HeadLevel& level = params.levels[l];
    const AddressOrder& order = scan.orders[l] =
        AddressOrder::over(level.shape, level.scores, scan.by_anchor ? 1 : scoring.classes);
    // An image's first value may lie anywhere within 16 bytes.
    const int64_t each = values_per_lane(order, level.scores.dtype);
    const int64_t units = scan.by_anchor ? ceil_div<int64_t>(order.items, kWarp >> scan.team_bits)
                                         : ceil_div(order.items + each - 1, kWarp * each);
    scan.units[l] = order.items == 0 ? 0 : uint32_t(units);
    scan.level_starts[l + 1] =
        scan.level_starts[l] + scan.units[l] + (params.num_levels > 1 ? kUnitsToStart : 0);
  }
  return scan;
}

}  // namespace

template <class Real>
void SelectPlan<Real>::make(const CandidatesParams<Real>& params, Scope top_k_scope,
                            FunctionRef<int64_t(int32_t)> k_of, bool pool, int64_t least_limit) {
  const Census<Real> census{params};
  const Scoring<Real>& scoring = params.scoring;
  images = params.images;
  scan = plan_scan(params);
  scope = top_k_scope;
  floor = scoring.head_floor();
  certain = scoring.ranks_by_logit() ? logit_bound(scoring.min_score, 1) : scoring.min_score;
  last_index = uint32_t(params.num_anchors * scoring.classes - 1);
  const bool probabilities = scoring.activation != Activation::None && !ranks_by_head(scoring);
  most = probabilities ? Real(1) : infinity<Real>();
  least = ranks_by_head(scoring) ? floor : scoring.min_score;
  if (probabilities) least = std::clamp<Real>(least, 0, 1);

  // Cutting a longer list takes one block about as long as a scan takes the card.
  const bool by_class = scope == Scope::Class, by_level = scope == Scope::Level;
  slack =
      uint32_t((by_class ? 1024 : 16384) + census.size(by_class ? scope : Scope::Image, 0) / 1024);
  bool overflows = false;
  lists = Layout::make(by_level, census.segments(scope), [&](int32_t s) {
    k[s] = uint32_t(k_of(s));
    overflows |= census.size(scope, s) > 2 * std::min<int64_t>(k[s], least_limit) + slack;
    return std::min(census.size(scope, s), 2 * int64_t(k[s]) + slack);
  });
  bins = !overflows ? 0 : by_class ? kClassBins : kBlockBins;
  guesses = false;
  if (overflows && floor == -infinity<Real>() && !scan.by_anchor && !scoring.filtered &&
      scoring.background < 0 && !by_class && (by_level || params.num_levels == 1)) {
    const uint32_t limit = uint32_t(least_limit);
    for (int32_t s = 0; s < lists.per_image; ++s) {
      guesses |= Sample(scan.orders[s].items, wanted(s, limit), room(s, limit)).each > 0;
    }
  }
  Range<Real> range{make_key(most, 0), make_key(least, last_index), 0, 0};
  range.divide_into(by_class ? kClassBins : kBlockBins);
  first_shift = range.shift;

  pooled = pool && lists.per_image > 1;
  selected = pooled ? Layout::make(false, 1, [&](int32_t) { return census.total(scope, k_of); })
                    : Layout::make(by_level, lists.per_image, k_of);
}

template <class Real>
void SelectPlan<Real>::reserve(Workspace& workspace) {
  workspace.reserve(list_keys, images * lists.image_size());
  workspace.reserve_zeroed(searches, segments());
  workspace.reserve_zeroed(tallies, segments());
  workspace.reserve_zeroed(histograms, segments() * bins);
  workspace.reserve(keys, images * selected.image_size());
  workspace.reserve(spare, images * selected.image_size());
  workspace.reserve_zeroed(counts, images * selected.per_image);
}

template <class Real>
int64_t SelectPlan<Real>::useful_blocks() const {
  const int64_t units = *std::max_element(scan.level_starts, scan.level_starts + kMaxLevels + 1);
  return images * ceil_div(units, 4);
}

template struct SelectPlan<float>;
template struct SelectPlan<double>;

}  // namespace fastanchors::cuda
