// Each kept box sweeps the candidates near it and marks those that it suppresses. A suppressed box
// thus costs only its filing, and the sweeps take no branch on an IoU. A sweep also marks boxes
// whose turn has passed, the kept box itself included, which does no harm.
#include "cpu/greedy.h"

#include "cpu/kernels.h"
#include "cpu/windows.h"

namespace fastanchors::FA_ISA {
namespace {

// Up to so many candidates, sweeping them all is faster than filing them.
constexpr int64_t kFewCandidates = 160;
// Layers pay off at low thresholds, and for tubes, from so many candidates.
constexpr int64_t kLayeredCandidates = 4096;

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
    layers.emplace_back().template build<Tubes>(members, rule.geometry.plus, 0, places);
    return layers;
  }
  std::vector<std::vector<uint32_t>> classes(128);
  for (int64_t i = 0; i < members.size; ++i) {
    classes[size_class(members[i], rule.geometry.frames, rule.geometry.plus)].push_back(
        uint32_t(i));
  }
  uint32_t first_place = 0;
  for (const std::vector<uint32_t>& own : classes) {
    const int64_t size = int64_t(own.size());
    if (size == 0) continue;
    Scratch<uint32_t> rows(size), own_places(size);
    for (int64_t i = 0; i < size; ++i) rows[i] = uint32_t(members.row(own[i]));
    layers.emplace_back().template build<Tubes>({members.table, rows.data(), size, members.width},
                                                rule.geometry.plus, first_place, own_places.data());
    for (int64_t i = 0; i < size; ++i) places[own[i]] = own_places[i];
    first_place += uint32_t(size);
  }
  return layers;
}

template <class Real, bool Tubes>
int64_t sweep_all(const Members<Real> members, const Suppression<Real>& rule, int64_t limit,
                  uint32_t* kept) {
  const auto place = [](int64_t i) { return uint32_t(i); };
  const Field<Real, Tubes> field(members, rule, place);
  const Marks<Real> gone(members.size);
  int64_t count = 0;
  for (int64_t i = 0; i < members.size && count < limit; ++i) {
    if (gone.has(place(i))) continue;
    field.sweep(members[i], gone,
                [&](auto sweep) FA_BODY { sweep(place(i + 1), place(members.size)); });
    kept[count++] = uint32_t(members.row(i));
  }
  return count;
}

template <class Real, bool Tubes>
int64_t sweep_nearby(const Members<Real> members, const Suppression<Real>& rule, int64_t limit,
                     uint32_t* kept) {
  const Scratch<uint32_t> places(members.size);
  const std::vector<Layer<Real>> layers = build_layers<Real, Tubes>(members, rule, places.data());
  const auto place = [of = places.data()](int64_t i) { return of[i]; };
  const Field<Real, Tubes> field(members, rule, place);
  const Marks<Real> gone(members.size);
  const Windows<Real> windows(rule);
  int64_t count = 0;
  gone.for_each_unmarked(members.size, place, [&](int64_t i) FA_BODY {
    const Real* tube = members[i];
    field.sweep(tube, gone, [&](auto sweep) FA_BODY {
      for (const Layer<Real>& layer : layers) {
        Box<Real> window;
        if (!windows.find(tube, field.frames(), layer.spread, window)) continue;
        layer.grid.for_each_run(window, sweep);
      }
    });
    kept[count++] = uint32_t(members.row(i));
    return count < limit;
  });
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
    return (rule.geometry.frames > 1 ? sweep_all<Real, true>
                                     : sweep_all<Real, false>)(members, rule, limit, kept);
  }
  return (rule.geometry.frames > 1 ? sweep_nearby<Real, true>
                                   : sweep_nearby<Real, false>)(members, rule, limit, kept);
}

FA_INSTANTIATE(greedy_nms);

}  // namespace fastanchors::FA_ISA
