// Without a threshold, every score would be collected and counted just to find the k-th. A sample
// gives a bound that about two and a half times k keys meet, and then one quick scan is enough.
// About one guess in ten thousand is too tight, and the scan is repeated without it.
#pragma once

#include "cuda/reader.cuh"
#include "cuda/select/plan.cuh"

namespace fastanchors::cuda {

// One block guesses for one segment, which is one level's scores. It ends with a barrier.
template <class Real>
FA_DEVICE void guess_bound(const SelectPlan<Real>& plan, const CandidatesParams<Real>& params,
                           const AddressOrder* orders, int64_t segment, uint32_t limit) {
  const auto [image, level] = plan.lists.place_of(segment);
  const AddressOrder& order = orders[level];
  const Sample sample(order.items, plan.wanted(level, limit), plan.room(level, limit));
  Search<Real>& search = plan.searches[segment];
  if (sample.each == 0) {
    if (thread_id() == 0) search.fits = order.items <= plan.room(level, limit);
    return;
  }

  constexpr uint32_t kTeam = kPhasedThreads / Sample::kGroups;
  const uint32_t group = thread_id() / kTeam, member = thread_id() % kTeam;
  const MapView& view = params.levels[level].scores;
  Real best = -infinity<Real>();
  uint32_t best_item = Sample::item(group, order.items);
  with_reader<Real>(view, image * view.image_stride, [&](auto read) {
#pragma unroll 4
    for (uint32_t i = member; i < sample.each; i += kTeam) {
      const uint32_t item = Sample::item(i * Sample::kGroups + group, order.items);
      const Real value = read(order.offset(item));
      if (value > best) best = value, best_item = item;
    }
  });
  const uint32_t first_index = uint32_t(params.levels[level].shape.first) * params.scoring.classes;
  const auto better = [](Key<Real> a, Key<Real> b) { return lesser(a, b); };
  const Key<Real> key =
      across_lanes(make_key(best, first_index + order.index(best_item)), better, kTeam);

  Key<Real>* bests = phase_shared<Key<Real>[Sample::kGroups]>();
  if (member == 0) bests[group] = key;
  __syncthreads();
  uint32_t rank = 0;
#pragma unroll 8
  for (uint32_t i = member; i < Sample::kGroups; i += kTeam) {
    rank += bests[i] < key || (bests[i] == key && i < group);
  }
  rank = across_lanes(rank, [](uint32_t a, uint32_t b) { return a + b; }, kTeam);
  if (rank == sample.rank && member == 0) {
    search.range = plan.range_of(search);
    search.range.high = lesser(search.range.high, key);
    search.narrowed = search.fits = search.guessed = true;
  }
  __syncthreads();
}

// After the scan: whether the bound let too few keys through, or too many.
template <class Real>
FA_DEVICE bool guessed_wrong(const SelectPlan<Real>& plan, int64_t segment, uint32_t limit) {
  const int32_t level = plan.lists.place_of(segment).s;
  const uint32_t count = plan.tallies[segment].offered;
  return plan.searches[segment].guessed &
         (count < plan.wanted(level, limit) || count > plan.room(level, limit));
}

}  // namespace fastanchors::cuda
