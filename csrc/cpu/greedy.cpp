// Each kept box sweeps the candidates near it, a vector at a time, and marks those that it
// suppresses. A suppressed box thus costs only its filing, and the sweeps take no branch on an IoU.
// A sweep also marks boxes whose turn has passed, the kept box itself included, which does no harm.
//
// Where a sweep must look. The IoU of two boxes is at most that of their extents along one axis. If
// that is above t, their centres are less than size * (1 - t) / (2 * t) apart, for either box's
// size. Boxes that overlap at all have centres less than their mean size apart. The second bound is
// the tighter at low thresholds, but needs the largest size, so candidates are then filed in layers
// by size. A mean IoU above t needs one frame above t, so a tube's window spans those of its
// frames.
#include "cpu/greedy.h"

#include "cpu/center_grid.h"
#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {
namespace {

// Up to so many candidates, sweeping them all is faster than filing them.
constexpr int64_t kFewCandidates = 160;
// Layers pay off below this threshold, and for tubes, from so many candidates.
constexpr double kLowThreshold = 0.2;
constexpr int64_t kLayeredCandidates = 4096;

template <class Real>
FA_INLINE Box<Real> box_at(const Real* values) {
  return {values[0], values[1], values[2], values[3]};
}

template <class V>
FA_INLINE V midpoint(V low, V high) {
  return ScalarOf<V>(0.5) * low + ScalarOf<V>(0.5) * high;
}

// Candidates in blocks of one vector, and which of them are suppressed.
template <class Real, bool Tubes>
class Field {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;

 public:
  Field(int64_t places, const Suppression<Real>& rule)
      : frames_(rule.frames),
        threshold_(rule.iou_threshold),
        plus_(rule.plus),
        size_(divide_up(places, lanes)),
        blocks_(size_ * frames()),
        gone_(size_) {
    std::fill_n(gone_.data(), size_, 0);
    std::fill_n(&blocks_[(size_ - 1) * frames()], frames(), Box<V>{});
  }

  FA_INLINE int frames() const { return Tubes ? frames_ : 1; }

  // Tubes are put in place whole. `seal` then turns each block into vectors.
  FA_INLINE void put(uint32_t place, const Real* tube) {
    for (int frame = 0; frame < frames(); ++frame) {
      Real* block = reinterpret_cast<Real*>(&blocks_[int64_t(place / lanes) * frames() + frame]);
      memcpy(block + 4 * (place % lanes), tube + 4 * frame, sizeof(Box<Real>));
    }
  }

  void seal() {
    for (Box<V>*block = blocks_.data(), *end = block + size_ * frames(); block < end; ++block) {
      *block = load_boxes<Real>([&](int i) { return reinterpret_cast<Real*>(block) + 4 * i; });
    }
  }

  FA_INLINE bool is_gone(uint32_t place) const { return gone_[place / lanes] >> place % lanes & 1; }

  // Calls runs(sweep), where sweep(begin, end) marks what `tube` suppresses among those places.
  template <class Runs>
  FA_INLINE void sweep(const Real* tube, Runs runs) {
    const Box<V> first = splat_box<V>(box_at(tube));
    const auto own = [&](int frame) {
      return frame ? splat_box<V>(box_at(tube + 4 * frame)) : first;
    };
    const Box<V>* const blocks = blocks_.data();
    uint16_t* const gone = gone_.data();
    const Real threshold = threshold_, plus = plus_;
    const int count = frames();
    runs([&](uint32_t begin, uint32_t end) {
      for (int64_t block = begin / lanes; block * lanes < end; ++block) {
        const auto other = [&](int frame) { return blocks[block * count + frame]; };
        gone[block] |= mask_bits(tube_iou<V>(count, own, other, plus) > threshold);
      }
    });
  }

 private:
  int frames_;
  Real threshold_, plus_;
  int64_t size_;
  Scratch<Box<V>> blocks_;
  Scratch<uint16_t> gone_;
};

// Candidates filed by the middle of their frames' centres.
template <class Real>
struct Layer {
  CenterGrid<Real> grid;
  Real size[2];   // the largest width and height
  Real drift[2];  // the farthest that a frame's centre lies from where its tube is filed

  template <bool Tubes>
  void build(const Members<Real>& members, Real plus, uint32_t first_place, uint32_t* places) {
    using V = Vec<Real>;
    Scratch<Real> x(members.size), y(members.size);
    V width{}, height{}, x_drift{}, y_drift{};
    for_each_vector<Real>(members.size, [&](int64_t first, auto lane) {
      Box<V> centers{};
      for (int frame = 0; frame < (Tubes ? members.width / 4 : 1); ++frame) {
        const Box<V> box = load_boxes<Real>([&](int i) { return members[lane(i)] + 4 * frame; });
        width = max_of(width, side(box.x1, box.x2, plus));
        height = max_of(height, side(box.y1, box.y2, plus));
        const V cx = midpoint(box.x1, box.x2), cy = midpoint(box.y1, box.y2);
        centers = frame == 0 ? Box<V>{cx, cy, cx, cy}
                             : Box<V>{min_of(centers.x1, cx), min_of(centers.y1, cy),
                                      max_of(centers.x2, cx), max_of(centers.y2, cy)};
      }
      store(&x[first], Tubes ? midpoint(centers.x1, centers.x2) : centers.x1);
      store(&y[first], Tubes ? midpoint(centers.y1, centers.y2) : centers.y1);
      if (Tubes) {
        x_drift = max_of(x_drift, midpoint(-centers.x1, centers.x2));
        y_drift = max_of(y_drift, midpoint(-centers.y1, centers.y2));
      }
    });
    size[0] = greatest(width);
    size[1] = greatest(height);
    drift[0] = greatest(x_drift);
    drift[1] = greatest(y_drift);
    grid.build(x.data(), y.data(), members.size, first_place, places);
  }
};

// Where the candidates that a kept tube can suppress are filed. Every bound is widened by far more
// than the rounding of an IoU or a centre.
template <class Real>
class Windows {
 public:
  explicit Windows(const Suppression<Real>& rule) : plus_(rule.plus) {
    const Real threshold = rule.iou_threshold * (Real(1 - 1e-4) - Real(2e-7) * Real(rule.frames));
    const bool usable = threshold > Real(1e-3);
    reach_ = usable ? (1 - threshold) / (2 * threshold) : 0;
    // The IoU of a smaller box can be far off, as its shared area may be denormal.
    least_area_ = usable ? Real(1e-30) : infinity<Real>();
  }

  // False if the tube overlaps nothing.
  FA_INLINE bool find(const Real* tube, int frames, const Layer<Real>& layer,
                      Box<Real>& window) const {
    Real low[2] = {infinity<Real>(), infinity<Real>()}, high[2] = {-low[0], -low[0]};
    for (const Real* box = tube; box < tube + 4 * frames; box += 4) {
      const Real sizes[2] = {side(box[0], box[2], plus_), side(box[1], box[3], plus_)};
      const Real own_area = sizes[0] * sizes[1];
      if (!(sizes[0] > 0 && own_area > 0 && own_area < infinity<Real>())) continue;
      for (int axis = 0; axis < 2; ++axis) {
        const Real center = midpoint(box[axis], box[axis + 2]);
        const Real size = sizes[axis] + Real(1e-3) * plus_;
        Real reach = midpoint(size, layer.size[axis]);
        if (own_area > least_area_) reach = min_of(reach, size * reach_);
        reach = (reach + layer.drift[axis]) * Real(1 + 1e-5) +
                (std::abs(center) * Real(1e-6) + Real(1e-36));
        low[axis] = min_of(low[axis], center - reach);
        high[axis] = max_of(high[axis], center + reach);
      }
    }
    window = {low[0], low[1], high[0], high[1]};
    return low[0] <= high[0];
  }

 private:
  Real plus_, reach_, least_area_;
};

// Tubes whose spans are within a factor of 4 of each other share a class.
template <class Real>
int size_class(const Real* tube, int frames, Real plus) {
  Box<Real> hull = box_at(tube);
  for (const Real* box = tube + 4; box < tube + 4 * frames; box += 4) {
    hull = {min_of(hull.x1, box[0]), min_of(hull.y1, box[1]), max_of(hull.x2, box[2]),
            max_of(hull.y2, box[3])};
  }
  const Real span = max_of(side(hull.x1, hull.x2, plus), side(hull.y1, hull.y2, plus));
  return bit_cast<uint32_t>(float(max_of(span, Real(0)))) >> 24;
}

template <class Real, bool Tubes>
std::vector<Layer<Real>> build_layers(const Members<Real>& members, const Suppression<Real>& rule,
                                      uint32_t* places) {
  std::vector<Layer<Real>> layers;
  if (members.size < kLayeredCandidates || (!Tubes && rule.iou_threshold >= kLowThreshold)) {
    layers.emplace_back().template build<Tubes>(members, rule.plus, 0, places);
    return layers;
  }
  std::vector<std::vector<uint32_t>> classes(128);
  for (int64_t i = 0; i < members.size; ++i) {
    classes[size_class(members[i], rule.frames, rule.plus)].push_back(uint32_t(i));
  }
  uint32_t first_place = 0;
  for (const std::vector<uint32_t>& own : classes) {
    const int64_t size = int64_t(own.size());
    if (size == 0) continue;
    Scratch<uint32_t> rows(size), own_places(size);
    for (int64_t i = 0; i < size; ++i) rows[i] = uint32_t(members.row(own[i]));
    layers.emplace_back().template build<Tubes>({members.table, rows.data(), size, members.width},
                                                rule.plus, first_place, own_places.data());
    for (int64_t i = 0; i < size; ++i) places[own[i]] = own_places[i];
    first_place += uint32_t(size);
  }
  return layers;
}

template <class Real, bool Tubes>
FA_FLATTEN int64_t sweep_all(const Members<Real> members, const Suppression<Real>& rule,
                             int64_t limit, uint32_t* kept) {
  const uint32_t size = uint32_t(members.size);
  Field<Real, Tubes> field(size, rule);
  for (uint32_t i = 0; i < size; ++i) field.put(i, members[i]);
  field.seal();
  int64_t count = 0;
  for (uint32_t i = 0; i < size && count < limit; ++i) {
    if (field.is_gone(i)) continue;
    field.sweep(members[i], [&](auto sweep) { sweep(i + 1, size); });
    kept[count++] = uint32_t(members.row(i));
  }
  return count;
}

template <class Real, bool Tubes>
int64_t sweep_nearby(const Members<Real> members, const Suppression<Real>& rule, int64_t limit,
                     uint32_t* kept) {
  Scratch<uint32_t> places(members.size);
  const std::vector<Layer<Real>> layers = build_layers<Real, Tubes>(members, rule, places.data());
  Field<Real, Tubes> field(members.size, rule);
  for (int64_t i = 0; i < members.size; ++i) field.put(places[i], members[i]);
  field.seal();

  const Windows<Real> windows(rule);
  int64_t count = 0;
  for (int64_t i = 0; i < members.size && count < limit; ++i) {
    if (field.is_gone(places[i])) continue;
    const Real* tube = members[i];
    field.sweep(tube, [&](auto sweep) {
      for (const Layer<Real>& layer : layers) {
        Box<Real> window;
        if (windows.find(tube, field.frames(), layer, window))
          layer.grid.for_each_run(window, sweep);
      }
    });
    kept[count++] = uint32_t(members.row(i));
  }
  return count;
}

}  // namespace

template <class Real>
int64_t greedy_nms(const Members<Real>& members, const Suppression<Real>& rule, int64_t limit,
                   uint32_t* kept) {
  if (members.size <= 1 || limit <= 1 || rule.iou_threshold >= 1) {
    const int64_t count = std::min(members.size, limit);
    for (int64_t i = 0; i < count; ++i) kept[i] = uint32_t(members.row(i));
    return count;
  }
  if (members.size <= kFewCandidates) {
    return (rule.frames > 1 ? sweep_all<Real, true> : sweep_all<Real, false>)(members, rule, limit,
                                                                              kept);
  }
  return (rule.frames > 1 ? sweep_nearby<Real, true> : sweep_nearby<Real, false>)(members, rule,
                                                                                  limit, kept);
}

FA_INSTANTIATE(greedy_nms);

}  // namespace fastanchors::FA_ISA
