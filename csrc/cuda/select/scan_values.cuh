// The scan for heads whose values rank as they are. It compares 16 bytes a load with a floor, and
// looks closer only at what reaches it.
#pragma once

#include "cuda/select/plan.cuh"

namespace fastanchors::cuda {

// Calls `body` with the dtype as a constant, so that no branch stands between its loads.
template <class Real, class Body>
FA_DEVICE void with_dtype(DType dtype, Body body) {
  if (dtype == DType::Float16) {
    body(uint16_t(), DType::Float16);
  } else if (dtype == DType::BFloat16) {
    body(uint16_t(), DType::BFloat16);
  } else if (sizeof(Real) == 4 || dtype == DType::Float32) {
    body(float(), DType::Float32);
  } else {
    body(double(), DType::Float64);
  }
}

// Units `begin` to `end` of one level of one image, by the whole block.
template <class Real, class Collector>
FA_DEVICE void scan_values(const SelectPlan<Real>& plan, const CandidatesParams<Real>& params,
                           int64_t image, int level, const AddressOrder& order, uint32_t begin,
                           uint32_t end, Collector& collector) {
  constexpr uint32_t kLoads = 8, kBitsPerLoad = 8;
  const Scoring<Real>& scoring = params.scoring;
  const MapView& view = params.levels[level].scores;
  const uint32_t first_index = uint32_t(params.levels[level].shape.first) * scoring.classes;
  const Real floor = max_of(collector.least_value(), plan.floor);
  const bool filters = scoring.filtered || scoring.background >= 0;

  // Loads are aligned, so the image's first value has `lead` others before it in its own.
  const uint32_t each = values_per_lane(order, view.dtype), bytes = sizeof(uint4) / each;
  const int64_t origin = image * view.image_stride;
  const uintptr_t address = reinterpret_cast<uintptr_t>(view.data) + origin * bytes;
  const uint32_t lead = order.dense ? address % sizeof(uint4) * each / sizeof(uint4) : 0;
  const uint4* quads = reinterpret_cast<const uint4*>(address - lead * bytes);
  const uint32_t first_whole = lead > 0, ends_at = ceil_div(lead + order.items, each);
  const uint32_t end_quad = lesser(end * kWarp, ends_at);
  const uint32_t end_whole = order.dense ? lesser(end_quad, (lead + order.items) / each) : 0;

  for (uint32_t unit = begin + warp_id(); unit < end; unit += kLoads * kPhasedWarps) {
    const uint32_t first_quad = unit * kWarp + lane_id();
    uint4 loaded[kLoads];
#pragma unroll
    for (uint32_t i = 0; i < kLoads; ++i) {
      const uint32_t quad = first_quad + i * kPhasedThreads;
      loaded[i] = quad >= first_whole && quad < end_whole ? __ldg(quads + quad) : uint4{};
    }
    uint64_t hits = 0;
    with_dtype<Real>(view.dtype, [&](auto stored, DType dtype) {
      struct Values {
        decltype(stored) of[sizeof(uint4) / sizeof(stored)];
      };
#pragma unroll
      for (uint32_t i = 0; i < kLoads; ++i) {
        const Values values = bit_cast<Values>(loaded[i]);
        uint32_t bits = 0;
#pragma unroll
        for (uint32_t j = 0; j < sizeof(uint4) / sizeof(stored); ++j) {
          if (Buffer{values.of, dtype}.real<Real>(j) >= floor) bits |= 1u << j;
        }
        // What could not be loaded whole gets the closer look.
        const uint32_t quad = first_quad + i * kPhasedThreads;
        if (quad < first_whole || quad >= end_whole) bits = quad < end_quad ? (1u << each) - 1 : 0;
        hits |= uint64_t(bits) << i * kBitsPerLoad;
      }
    });

    for (; any_lane(hits != 0); hits &= hits - 1) {
      const uint32_t bit = __ffsll(hits) - 1;
      const uint32_t quad = first_quad + bit / kBitsPerLoad * kPhasedThreads;
      const uint32_t item = quad * each + bit % kBitsPerLoad - lead;
      bool exists = hits != 0 && item < order.items;
      Key<Real> key = 0;
      if (exists) {
        const Real value = view.real<Real>(origin + order.offset(item));
        const uint32_t index = first_index + order.index(item);
        key = make_key(value, index);
        exists = value >= floor &&
                 (value > plan.certain || scoring.score_of_rank(value) >= scoring.min_score) &&
                 (!filters || scoring.allows(index % scoring.classes));
      }
      collector.offer(exists, key);
    }
  }
}

}  // namespace fastanchors::cuda
