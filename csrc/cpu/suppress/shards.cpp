// Groups are independent, so a shard is simply some of them. Without groups, the shards are regions
// of the plane, and a region decides what it can:
//
// - a box is gone if a certainly kept box suppresses it;
// - else it is in doubt if its vicinity leaves the region, or if a box in doubt would suppress it;
// - else it is certainly kept.
//
// No certainly kept box overlaps one in doubt by more than the threshold, or the worse of the two
// would be gone or in doubt. So one more NMS, on the boxes in doubt alone, gives the exact result.
// Regions are for the IoU of upright boxes alone, whose vicinities are small and known beforehand.
#include "cpu/suppress/shards.h"

#include "cpu/common/parallel.h"
#include "cpu/kernels.h"
#include "cpu/select/sort.h"
#include "cpu/suppress/greedy_grid.h"

namespace fastanchors::FA_ISA {
namespace {

constexpr int64_t kShardSize = 1 << 16;  // at most, if the candidates allow it
constexpr int64_t kMaxShards = 256;
// Splitting pays from so many candidates on one thread, and on several.
constexpr int64_t kManyAlone = 3 * kShardSize, kManyShared = 20'000;
constexpr int64_t kSample = 512, kChunk = 512;
// Borders are drawn only while they cut at most this share of the vicinities.
constexpr double kMostCut = 0.1;
// The places that boxes in doubt may sweep, for each box of a region. A crowd on a border would
// otherwise take quadratic time. Once this or the SweepBudget is spent, the rest are in doubt.
constexpr int64_t kDoubtBudget = 48;

template <class Real>
using Keys = std::vector<Key<Real>>;

// A box's vicinity when nothing is known of the others' sizes.
template <class Real>
class Vicinities {
 public:
  explicit Vicinities(const Suppression<Real>& rule)
      : geometry_(rule.geometry.upright()), pruning_(geometry_, rule.iou_threshold) {}

  bool are_small() const { return geometry_.frames == 1 && pruning_.has_short_reach(); }

  FA_INLINE Box<Real> of(const Real* box) const {
    const Real any = infinity<Real>();
    return vicinity_of(box, with_known_frames<false>(geometry_), pruning_, {{any, any}, {0, 0}});
  }

 private:
  Upright<Real> geometry_;
  typename Upright<Real>::Pruning pruning_;
};

// A grid whose columns hold equally many of a sample's centres, as do its rows.
template <class Real>
class Regions {
 public:
  Regions() = default;

  Regions(const Ranked<Real>& sample, const Suppression<Real>& rule, int64_t wanted) {
    const Real* boxes = sample.boxes.data();
    std::vector<Real> centers[2];
    std::vector<Box<Real>> vicinities;
    for (int64_t i = 0; i < sample.size; ++i, boxes += 4) {
      for (int axis = 0; axis < 2; ++axis) {
        centers[axis].push_back(midpoint(boxes[axis], boxes[axis + 2]));
      }
      const Box<Real> vicinity = Vicinities<Real>(rule).of(boxes);
      if (is_somewhere(vicinity)) vicinities.push_back(vicinity);
    }
    for (std::vector<Real>& values : centers) sort_values(values);
    while (sample.size > 0 && count() < wanted) {
      Regions halved[2] = {*this, *this};
      int64_t cut[2] = {};
      for (int axis = 0; axis < 2; ++axis) {
        halved[axis].divide(axis, centers[axis], 2 * cells(axis));
        for (const Box<Real>& vicinity : vicinities) cut[axis] += halved[axis].cuts(vicinity);
      }
      const int axis = cut[1] < cut[0];
      if (double(cut[axis]) > kMostCut * double(sample.size)) break;
      *this = halved[axis];
    }
  }

  int64_t count() const { return cells(0) * cells(1); }

  // The region of a point, as a floating number so that it can be a vector.
  template <class V>
  FA_INLINE V of(V x, V y) const {
    V number{};
    for (Real edge : edges_[0]) number += x >= edge ? splat<V>(1) : V{};
    for (Real edge : edges_[1]) number += y >= edge ? splat<V>(Real(cells(0))) : V{};
    return number;
  }

  // Holds its low sides and not its high ones.
  Box<Real> bounds(int64_t region) const {
    const int64_t x = region % cells(0), y = region / cells(0);
    return {edge(0, x), edge(1, y), edge(0, x + 1), edge(1, y + 1)};
  }

 private:
  static void sort_values(std::vector<Real>& values) {
    Keys<Real> keys(2 * values.size());
    for (size_t i = 0; i < values.size(); ++i) keys[i] = make_key(-values[i], uint32_t(i));
    sort_keys(keys.data(), values.size(), keys.data() + values.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = -key_value<Real>(keys[i]);
  }

  int64_t cells(int axis) const { return int64_t(edges_[axis].size()) + 1; }

  Real edge(int axis, int64_t cell) const {
    if (cell == 0) return -infinity<Real>();
    return cell == cells(axis) ? infinity<Real>() : edges_[axis][cell - 1];
  }

  bool cuts(const Box<Real>& vicinity) const {
    return of(vicinity.x1, vicinity.y1) != of(vicinity.x2, vicinity.y2);
  }

  void divide(int axis, const std::vector<Real>& sorted, int64_t count) {
    edges_[axis].clear();
    for (int64_t i = 1; i < count; ++i) edges_[axis].push_back(sorted[sorted.size() * i / count]);
  }

  std::vector<Real> edges_[2];
};

template <class Real>
struct Outcome {
  Keys<Real> kept, in_doubt;
};

template <class Real>
Outcome<Real> suppress_region(const Ranked<Real>& ranked, const Suppression<Real>& rule,
                              const Box<Real> bounds, Runtime& runtime) {
  using Overlap = Upright<Real>;
  const Overlap geometry = rule.geometry.upright();
  const Members<Real> members{ranked.boxes.data(), nullptr, ranked.size, 4};
  const CenterIndex<Real, Overlap, false> index(members, geometry, rule.iou_threshold, runtime);
  const auto place = [of = index.places()](int64_t i) { return of[i]; };
  const RowBlocks<Real, Overlap, false> blocks(members, geometry, rule.iou_threshold, place);
  const Marks<Real> gone(members.size), doubted(members.size);
  const Vicinities<Real> vicinities(rule);

  Outcome<Real> outcome;
  SweepBudget budget(members.size);
  int64_t doubt_budget = kDoubtBudget * members.size, swept = 0;
  const auto gave_up = [&] { return doubt_budget <= 0 || budget.is_spent(); };
  gone.for_each_unmarked(members.size, place, [&](int64_t i) FA_BODY {
    const Box<Real> vicinity = vicinities.of(members[i]);
    const bool certain = !gave_up() && !doubted.has(place(i)) &&
                         (vicinity.x1 >= bounds.x1) & (vicinity.y1 >= bounds.y1) &
                             (vicinity.x2 < bounds.x2) & (vicinity.y2 < bounds.y2);
    (certain ? outcome.kept : outcome.in_doubt).push_back(ranked.keys[i]);
    if (!is_somewhere(vicinity) || gave_up()) return true;
    const int64_t cost =
        blocks.sweep(members[i], certain ? gone : doubted,
                     [&](auto sweep) FA_BODY { index.for_each_run_in(vicinity, sweep); });
    swept += cost;
    budget.spend(cost);
    if (!certain) doubt_budget -= cost * kLanes<Real>;
    return true;
  });
  if (gave_up()) runtime.count("shards: a region gave up");
  runtime.count("overlaps", swept * kLanes<Real>);
  return outcome;
}

template <class Real>
class Shards {
 public:
  Shards(const Suppression<Real>& rule, bool grouped, Load<Real> load, Runtime& runtime)
      : rule_(rule), grouped_(grouped), load_(load), runtime_(runtime) {}

  // Chooses the shards, and returns how many there are.
  int64_t plan(const Key<Real>* keys, int64_t count, int64_t threads) {
    int64_t wanted = 1;
    // Groups differ in size, so threads need several shards each to even them out.
    const int64_t least = std::max(divide_up(count, kShardSize), grouped_ ? 8 * threads : threads);
    while (wanted < std::min(least, kMaxShards)) wanted *= 2;
    if (grouped_) return count_ = wanted;
    if (!rule_.is_plain() || !Vicinities<Real>(rule_).are_small()) return 1;
    Key<Real> sample[kSample];
    for (int64_t i = 0; i < kSample; ++i) sample[i] = keys[i * count / kSample];
    Ranked<Real> ranked;
    reload(sample, kSample, ranked);
    regions_ = Regions<Real>(ranked, rule_, wanted);
    return count_ = regions_.count();
  }

  // Each shard's keys.
  std::vector<Keys<Real>> distribute(const Key<Real>* keys, int64_t count) const {
    std::vector<Keys<Real>> shards(count_);
    for (Keys<Real>& shard : shards) shard.reserve(count / count_ * 5 / 4);
    Ranked<Real> chunk;
    int32_t numbers[kChunk + kLanes<Real>];
    for (int64_t first = 0; first < count; first += kChunk) {
      reload(keys + first, std::min(kChunk, count - first), chunk);
      number(chunk, numbers);
      for (int64_t i = 0; i < chunk.size; ++i) shards[numbers[i]].push_back(chunk.keys[i]);
    }
    return shards;
  }

  Outcome<Real> suppress_shard(int64_t shard, Keys<Real> keys) const {
    if (grouped_) return {survivors(keys), {}};
    const int64_t count = int64_t(keys.size());
    if (count == 0) return {};
    Ranked<Real> ranked;
    sort_keys(keys.data(), count, ranked.keys.reserve(count));
    reload(keys.data(), count, ranked);
    return suppress_region(ranked, rule_, regions_.bounds(shard), runtime_);
  }

  Keys<Real> survivors(Keys<Real>& keys) const {
    const Ranked<Real> kept = suppress(keys.data(), keys.size(), rule_, grouped_, load_, runtime_);
    return {kept.keys.data(), kept.keys.data() + kept.size};
  }

 private:
  void reload(const Key<Real>* keys, int64_t count, Ranked<Real>& ranked) const {
    ranked.size = 0;
    ranked.reserve(count, rule_.geometry.quads(), grouped_);
    load_(keys, count, ranked);
  }

  void number(const Ranked<Real>& chunk, int32_t* numbers) const {
    if (grouped_) {
      const int64_t last = count_ - 1;
      for (int64_t i = 0; i < chunk.size; ++i) numbers[i] = hash_id(chunk.groups[i]) >> 32 & last;
      return;
    }
    for_each_vector<Real>(chunk.size, [&](int64_t first, auto lane) FA_BODY {
      const auto box = load_boxes<Real>([&](int i) { return &chunk.boxes[4 * lane(i)]; });
      const Vec<Real> region = regions_.of(midpoint(box.x1, box.x2), midpoint(box.y1, box.y2));
      store(numbers + first, __builtin_convertvector(region, Int32s<Real>));
    });
  }

  const Suppression<Real>& rule_;
  const bool grouped_;
  const Load<Real> load_;
  Runtime& runtime_;
  int64_t count_ = 1;
  Regions<Real> regions_;
};

template <class AnyKey>
void move_to_end(std::vector<AnyKey>& to, std::vector<AnyKey> from) {
  if (to.empty()) return to.swap(from);
  to.insert(to.end(), from.begin(), from.end());
}

}  // namespace

template <class Real>
Ranked<Real> suppress_in_shards(Key<Real>* keys, int64_t count, const Suppression<Real>& rule,
                                bool grouped, Load<Real> load, int64_t threads, Runtime& runtime) {
  Shards<Real> shards(rule, grouped, load, runtime);
  // Under a cap, stopping early gains more.
  const bool pays = count >= (threads > 1 ? kManyShared : kManyAlone) && rule.max_output >= count &&
                    rule.iou_threshold < 1;
  const int64_t num_shards = pays ? shards.plan(keys, count, threads) : 1;
  if (num_shards == 1) return suppress(keys, count, rule, grouped, load, runtime);
  runtime.count(grouped ? "shards: groups" : "shards: regions", num_shards);

  std::vector<std::vector<Keys<Real>>> by_thread(threads);
  run_tasks(runtime, threads, threads, [&](int64_t thread) {
    const Range share = Range::share(count, thread, threads);
    by_thread[thread] = shards.distribute(keys + share.begin, share.size());
  });
  std::vector<Outcome<Real>> outcomes(num_shards);
  run_tasks(runtime, threads, num_shards, [&](int64_t shard) {
    Keys<Real> own;
    for (std::vector<Keys<Real>>& share : by_thread) move_to_end(own, std::move(share[shard]));
    outcomes[shard] = shards.suppress_shard(shard, std::move(own));
  });

  // `keys` has served, and takes those that stay.
  Key<Real>* end = keys;
  Keys<Real> in_doubt;
  for (Outcome<Real>& own : outcomes) {
    end = std::copy(own.kept.begin(), own.kept.end(), end);
    move_to_end(in_doubt, std::move(own.in_doubt));
  }
  outcomes.clear();
  for (Key<Real> key : shards.survivors(in_doubt)) *end++ = key;
  Ranked<Real> kept;
  kept.size = end - keys;
  sort_keys(keys, kept.size, kept.keys.reserve(kept.size));
  std::copy(keys, end, kept.keys.data());
  return kept;
}

FA_INSTANTIATE(suppress_in_shards);

}  // namespace fastanchors::FA_ISA
