// The scan for heads that are read an anchor at a time: under a softmax, a best class or a factor,
// or with gaps in memory. A team of lanes shares the anchor's row of classes, and each lane has
// many loads in flight.
#pragma once

#include "cuda/select/scan_values.cuh"

namespace fastanchors::cuda {

// A run of the softmax's sum, or as many as fit in registers.
template <class Real>
constexpr int kRowLoads = sizeof(Real) == 4 ? kSumRun : 4;

// One lane's part in a row.
template <class Real>
struct TeamRow {
  const MapView& view;
  int64_t origin;
  uint32_t columns, team, member;
  bool live;  // false once the row can give no candidate

  FA_DEVICE Real value(uint32_t column) const {
    return view.real<Real>(origin + column * view.channel_stride);
  }

  // Columns `first`, `first + step` and so on. Those that do not exist are NaN, as is `skipped`.
  FA_DEVICE void read(uint32_t first, uint32_t step, Real (&values)[kRowLoads<Real>],
                      int32_t skipped = -1) const {
    // `step` is a power of two.
    const int shift = __popc(step - 1);
    const uint32_t count = live && first < columns ? (columns - first + step - 1) >> shift : 0;
    uint32_t present = (1u << lesser(count, kRowLoads<Real>)) - 1;
    const uint32_t distance = skipped - first;
    if (distance < kRowLoads<Real> * step && (distance & (step - 1)) == 0)
      present &= ~(1u << (distance >> shift));
    with_dtype<Real>(view.dtype, [&](auto stored, DType dtype) {
      using Stored = decltype(stored);
      const Stored* row = view.as<Stored>();
      const int64_t stride = step * view.channel_stride;
      int64_t at = origin + first * view.channel_stride;
      Stored loaded[kRowLoads<Real>];
      const Stored missing = sizeof(Stored) == 2 ? Stored(0x7fff) : Stored(Real(NAN));
#pragma unroll
      for (uint32_t i = 0; i < kRowLoads<Real>; ++i, at += stride) {
        loaded[i] = present & 1u << i ? __ldg(row + at) : missing;
      }
#pragma unroll
      for (uint32_t i = 0; i < kRowLoads<Real>; ++i)
        values[i] = Buffer{loaded, dtype}.real<Real>(i);
    });
  }

  // -inf if there is none. NaN is passed over.
  FA_DEVICE Real largest_foreground(int32_t background) const {
    Real largest = -infinity<Real>();
    for (uint32_t first = 0; first < columns; first += kRowLoads<Real> * team) {
      Real values[kRowLoads<Real>];
      read(first + member, team, values, background);
#pragma unroll
      for (uint32_t i = 0; i < kRowLoads<Real>; ++i) largest = std::fmax(values[i], largest);
    }
    return lane_max(largest, team);
  }

  FA_DEVICE BestClass<Real> best_class(int32_t background) const {
    BestClass<Real> best;
    for (uint32_t first = 0; first < columns; first += kRowLoads<Real> * team) {
      Real values[kRowLoads<Real>];
      read(first + member, team, values, background);
#pragma unroll
      for (uint32_t i = 0; i < kRowLoads<Real>; ++i) best.add(first + member + i * team, values[i]);
    }
    const auto merge = [](const BestClass<Real>& a, const BestClass<Real>& b) {
      BestClass<Real> lower = a.label < b.label ? a : b, higher = a.label < b.label ? b : a;
      lower.add(int32_t(higher.label), higher.value);
      return lower;
    };
    return across_lanes(best, merge, team);
  }

  // In the order of `ordered_sum`: each lane sums one run.
  FA_DEVICE Real sum_of_weights(const Softmax<Real>& distribution) const {
    Real total = 0;
    for (uint32_t first = 0; first < columns; first += kSumRun * team) {
      const uint32_t own = first + member * kSumRun;
      Real run = 0;
      if constexpr (sizeof(Real) == 4) {
        Real values[kSumRun];
        read(own, 1, values);
#pragma unroll
        for (uint32_t i = 0; i < kSumRun; ++i) {
          const Real weight = distribution.weight(values[i]);
          run = run + (own + i < columns ? weight : Real(0));
        }
      } else {
        // Sixteen of these at once would not fit in registers.
#pragma unroll 1
        for (uint32_t i = own; live && i < lesser(own + kSumRun, columns); ++i) {
          run = run + distribution.weight(value(i));
        }
      }
      const uint32_t runs = lesser(ceil_div(columns - first, kSumRun), team);
#pragma unroll 4
      for (uint32_t i = 0; i < runs; ++i) total = total + from_lane(run, lane_id() - member + i);
    }
    return total;
  }
};

// Units `begin` to `end` of one level of one image, by the whole block.
template <class Real, class Collector>
FA_DEVICE void scan_anchors(const SelectPlan<Real>& plan, const CandidatesParams<Real>& params,
                            int64_t image, int level_number, const AddressOrder& order,
                            uint32_t begin, uint32_t end, Collector& collector) {
  const Scoring<Real>& scoring = params.scoring;
  const HeadLevel& level = params.levels[level_number];
  const ScanPlan& scan = plan.scan;
  const bool softmax = scoring.activation == Activation::Softmax, only_best = scoring.best_class;
  const uint32_t team = 1u << scan.team_bits, member = lane_id() & (team - 1);
  const Real floor =
      ranks_by_head(scoring) ? max_of(collector.least_value(), plan.floor) : plan.floor;

  for (uint32_t unit = begin + warp_id(); unit < end; unit += kPhasedWarps) {
    const uint32_t item = unit * (kWarp >> scan.team_bits) + (lane_id() >> scan.team_bits);
    const uint32_t own = lesser(item, order.items - 1);
    const uint32_t anchor = uint32_t(level.shape.first) + order.index(own);
    TeamRow<Real> row{level.scores,
                      image * level.scores.image_stride + order.offset(own),
                      uint32_t(scan.columns),
                      team,
                      member,
                      item == own};
    Real factor = 1;
    if (scoring.factor_mode != FactorMode::None) {
      const int64_t at = level.factors.offset(image, level.shape.site(anchor));
      factor = scoring.activate_factor(level.factors.real<Real>(at));
      row.live &= scoring.admits(factor);
      if (!any_lane(row.live)) continue;
    }

    Softmax<Real> distribution{0, 1};
    if (softmax || only_best) {
      const bool has_background = softmax && row.live && scoring.background >= 0;
      const Real background = has_background ? row.value(scoring.background) : Real(NAN);
      const Real largest = row.largest_foreground(scoring.background);
      if (softmax) distribution.peak = max_of(background, largest);
      row.live &= largest - distribution.peak >= floor;
      if (!any_lane(row.live)) continue;
    }
    const BestClass<Real> best = only_best ? row.best_class(scoring.background) : BestClass<Real>();
    if (softmax) distribution.sum = row.sum_of_weights(distribution);

    for (uint32_t first = 0; first < (only_best ? 1 : row.columns);
         first += kRowLoads<Real> * team) {
      uint32_t hits = row.live && member == 0;
      if (scan.listed) {
        hits = row.live ? (1u << kRowLoads<Real>)-1 : 0;
      } else if (!only_best) {
        Real values[kRowLoads<Real>];
        row.read(first + member, team, values);
        hits = 0;
#pragma unroll
        for (uint32_t i = 0; i < kRowLoads<Real>; ++i) {
          if (values[i] - distribution.peak >= floor) hits |= 1u << i;
        }
      }
      while (any_lane(hits != 0)) {
        uint32_t label = hits == 0 ? row.columns : first + member + pop_bit(hits) * team;
        bool exists = label < row.columns;
        if (!exists) hits = 0;
        Key<Real> key = 0;
        if (exists) {
          if (only_best) label = uint32_t(best.label);
          if (scan.listed) label = uint32_t(scoring.allowed.data[label]);
          Real rank = only_best ? best.value : row.value(label);
          if (ranks_by_head(scoring)) {
            exists = rank >= floor &&
                     (rank > plan.certain || scoring.score_of_rank(rank) >= scoring.min_score);
          } else {
            if (softmax) rank = distribution.probability(rank);
            if (scoring.activation == Activation::Sigmoid) rank = sigmoid(rank);
            rank = scoring.combine(rank, factor);
            exists = rank >= scoring.min_score;
          }
          exists = exists && scoring.allows(label);
          key = make_key(rank, anchor * scoring.classes + label);
        }
        collector.offer(exists, key);
      }
    }
  }
}

}  // namespace fastanchors::cuda
