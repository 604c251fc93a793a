// Groups are independent, so they are simply dealt out. Without groups, the parts are regions of
// the plane, and a region settles what it can:
//
// - a box is gone if a certainly kept box suppresses it;
// - else it is in doubt if its window leaves the region, or if a box in doubt would suppress it;
// - else it is certainly kept.
//
// No certainly kept box overlaps one in doubt by more than the threshold, or the worse of the two
// would be gone or in doubt. So one more NMS, on the boxes in doubt alone, gives the exact result.
#include "cpu/parts.h"

#include "cpu/kernels.h"
#include "cpu/sort.h"
#include "cpu/windows.h"

namespace fastanchors::FA_ISA {
namespace {

constexpr int64_t kPartSize = 1 << 16;  // at most, if the candidates allow it
constexpr int64_t kMaxParts = 256;
// Dealing out pays from so many candidates on one thread, and on several.
constexpr int64_t kManyAlone = 3 * kPartSize, kManyShared = 20'000;
constexpr int64_t kSample = 512, kChunk = 512;
// Borders are drawn only while they cut at most this share of the windows.
constexpr double kMostCut = 0.1;
// The places that boxes in doubt may sweep, for each box of a region. A crowd on a border would
// otherwise take quadratic time.
constexpr int64_t kDoubtBudget = 48;

template <class Real>
using Keys = std::vector<Key<Real>>;

// A box's window when nothing is known of the others' sizes. False if it overlaps nothing.
template <class Real>
class OwnWindows {
 public:
  explicit OwnWindows(const Suppression<Real>& rule) : windows_(rule) {}

  FA_INLINE bool find(const Real* box, Box<Real>& window) const {
    const Real any = infinity<Real>();
    return windows_.find(box, 1, {{any, any}, {0, 0}}, window);
  }

 private:
  Windows<Real> windows_;
};

// A grid whose columns hold equally many of a sample's centres, as do its rows.
template <class Real>
class Regions {
 public:
  Regions() = default;

  Regions(const Ranked<Real>& sample, const Suppression<Real>& rule, int64_t wanted) {
    const Real* boxes = sample.boxes.data();
    std::vector<Real> centers[2];
    std::vector<Box<Real>> windows;
    for (int64_t i = 0; i < sample.size; ++i, boxes += 4) {
      for (int axis = 0; axis < 2; ++axis) {
        centers[axis].push_back(midpoint(boxes[axis], boxes[axis + 2]));
      }
      if (Box<Real> window; OwnWindows<Real>(rule).find(boxes, window)) windows.push_back(window);
    }
    for (std::vector<Real>& values : centers) sort_values(values);
    while (sample.size > 0 && count() < wanted) {
      Regions halved[2] = {*this, *this};
      int64_t cut[2] = {};
      for (int axis = 0; axis < 2; ++axis) {
        halved[axis].divide(axis, centers[axis], 2 * cells(axis));
        for (const Box<Real>& window : windows) cut[axis] += halved[axis].cuts(window);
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

  bool cuts(const Box<Real>& window) const {
    return of(window.x1, window.y1) != of(window.x2, window.y2);
  }

  void divide(int axis, const std::vector<Real>& sorted, int64_t count) {
    edges_[axis].clear();
    for (int64_t i = 1; i < count; ++i) edges_[axis].push_back(sorted[sorted.size() * i / count]);
  }

  std::vector<Real> edges_[2];
};

template <class Real>
struct Verdicts {
  Keys<Real> kept, in_doubt;
};

template <class Real>
Verdicts<Real> settle(const Ranked<Real>& ranked, const Suppression<Real>& rule,
                      const Box<Real> bounds) {
  const Members<Real> members{ranked.boxes.data(), nullptr, ranked.size, 4};
  const Scratch<uint32_t> places(members.size);
  Layer<Real> layer;
  layer.template build<false>(members, rule.geometry.plus, 0, places.data());
  const auto place = [of = places.data()](int64_t i) { return of[i]; };
  const Field<Real, false> field(members, rule, place);
  const Marks<Real> gone(members.size), doubted(members.size);
  const OwnWindows<Real> windows(rule);

  Verdicts<Real> verdicts;
  int64_t budget = kDoubtBudget * members.size;
  gone.for_each_unmarked(members.size, place, [&](int64_t i) FA_BODY {
    Box<Real> window;
    const bool overlaps = windows.find(members[i], window);
    const bool certain = budget > 0 && !doubted.has(place(i)) &&
                         (window.x1 >= bounds.x1) & (window.y1 >= bounds.y1) &
                             (window.x2 < bounds.x2) & (window.y2 < bounds.y2);
    (certain ? verdicts.kept : verdicts.in_doubt).push_back(ranked.keys[i]);
    if (!overlaps || budget <= 0) return true;
    field.sweep(members[i], certain ? gone : doubted, [&](auto sweep) FA_BODY {
      layer.grid.for_each_run(window, [&](uint32_t begin, uint32_t end) FA_BODY {
        if (!certain) budget -= end - begin + kLanes<Real>;
        sweep(begin, end);
      });
    });
    return true;
  });
  return verdicts;
}

template <class Real>
class Parts {
 public:
  Parts(const Suppression<Real>& rule, bool grouped, Load<Real> load, Runtime& runtime)
      : rule_(rule), grouped_(grouped), load_(load), runtime_(runtime) {}

  // Chooses the parts, and returns how many there are.
  int64_t plan(const Key<Real>* keys, int64_t count, int64_t threads) {
    int64_t wanted = 1;
    // Groups differ in size, so threads need several parts each to even them out.
    const int64_t least = std::max(divide_up(count, kPartSize), grouped_ ? 8 * threads : threads);
    while (wanted < std::min(least, kMaxParts)) wanted *= 2;
    if (grouped_) return count_ = wanted;
    if (rule_.geometry.frames > 1 || rule_.iou_threshold < kLowThreshold) return 1;
    Key<Real> sample[kSample];
    for (int64_t i = 0; i < kSample; ++i) sample[i] = keys[i * count / kSample];
    Ranked<Real> ranked;
    reload(sample, kSample, ranked);
    regions_ = Regions<Real>(ranked, rule_, wanted);
    return count_ = regions_.count();
  }

  // Each part's keys.
  std::vector<Keys<Real>> deal(const Key<Real>* keys, int64_t count) const {
    std::vector<Keys<Real>> parts(count_);
    for (Keys<Real>& part : parts) part.reserve(count / count_ * 5 / 4);
    Ranked<Real> chunk;
    int32_t numbers[kChunk + kLanes<Real>];
    for (int64_t first = 0; first < count; first += kChunk) {
      reload(keys + first, std::min(kChunk, count - first), chunk);
      number(chunk, numbers);
      for (int64_t i = 0; i < chunk.size; ++i) parts[numbers[i]].push_back(chunk.keys[i]);
    }
    return parts;
  }

  Verdicts<Real> judge(int64_t part, Keys<Real> keys) const {
    if (grouped_) return {survivors(keys), {}};
    const int64_t count = int64_t(keys.size());
    if (count == 0) return {};
    Ranked<Real> ranked;
    sort_keys(keys.data(), count, ranked.keys.reserve(count));
    reload(keys.data(), count, ranked);
    return settle(ranked, rule_, regions_.bounds(part));
  }

  Keys<Real> survivors(Keys<Real>& keys) const {
    const Ranked<Real> kept = suppress(keys.data(), keys.size(), rule_, grouped_, load_, runtime_);
    return {kept.keys.data(), kept.keys.data() + kept.size};
  }

 private:
  void reload(const Key<Real>* keys, int64_t count, Ranked<Real>& ranked) const {
    ranked.size = 0;
    ranked.reserve(count, rule_.geometry.frames, grouped_);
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
Ranked<Real> suppress_in_parts(Key<Real>* keys, int64_t count, const Suppression<Real>& rule,
                               bool grouped, Load<Real> load, int64_t threads, Runtime& runtime) {
  Parts<Real> parts(rule, grouped, load, runtime);
  // Under a cap, stopping early gains more.
  const bool pays = count >= (threads > 1 ? kManyShared : kManyAlone) && rule.max_output >= count &&
                    rule.iou_threshold < 1;
  const int64_t num_parts = pays ? parts.plan(keys, count, threads) : 1;
  if (num_parts == 1) return suppress(keys, count, rule, grouped, load, runtime);

  std::vector<std::vector<Keys<Real>>> dealt(threads);
  run_tasks(runtime, threads, threads, [&](int64_t thread) {
    const Range share = Range::share(count, thread, threads);
    dealt[thread] = parts.deal(keys + share.begin, share.size());
  });
  std::vector<Verdicts<Real>> verdicts(num_parts);
  run_tasks(runtime, threads, num_parts, [&](int64_t part) {
    Keys<Real> own;
    for (std::vector<Keys<Real>>& share : dealt) move_to_end(own, std::move(share[part]));
    verdicts[part] = parts.judge(part, std::move(own));
  });

  // `keys` has served, and takes those that stay.
  Key<Real>* end = keys;
  Keys<Real> in_doubt;
  for (Verdicts<Real>& own : verdicts) {
    end = std::copy(own.kept.begin(), own.kept.end(), end);
    move_to_end(in_doubt, std::move(own.in_doubt));
  }
  verdicts.clear();
  for (Key<Real> key : parts.survivors(in_doubt)) *end++ = key;
  Ranked<Real> kept;
  kept.size = end - keys;
  sort_keys(keys, kept.size, kept.keys.reserve(kept.size));
  std::copy(keys, end, kept.keys.data());
  return kept;
}

FA_INSTANTIATE(suppress_in_parts);

}  // namespace fastanchors::FA_ISA
