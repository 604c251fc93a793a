// The leaders sweep their vicinities in turn, and take as members the boxes that are still free.
#include "core/merge_boxes.h"

#include <utility>

#include "cpu/common/parallel.h"
#include "cpu/kernels.h"
#include "cpu/suppress/neighbors.h"

namespace fastanchors::FA_ISA {
namespace {

constexpr double kBoxNanoseconds = 50;

template <class Real>
void write_row(const MergeBoxesParams<Real>& params, int64_t image, int64_t place, int64_t leader,
               const uint32_t* members, int64_t size) {
  for (int64_t number = 0; number < MergedPart<Real>::count(params); ++number) {
    const MergedPart<Real> part(params, image, leader, number);
    Term total = part.start();
    for (int64_t i = 0; i < (part.needs_members() ? size : 0); ++i) {
      total = part.combine(total, part.term(members[i]));
    }
    part.write(place, total);
  }
}

template <class Real>
void merge_image(const MergeBoxesParams<Real>& params, int64_t image, Runtime& runtime) {
  const DenseImage<Real> input(params, image);
  int64_t* const leaders = params.out_leaders + image * params.count;
  std::fill_n(leaders, params.count, -1);
  int64_t count = 0;
  for (int64_t place = params.places; place-- > 0;) {
    const int64_t row = params.out_indices[image * params.places + place] =
        params.leader(image, place);
    if (row >= 0) leaders[row] = place;
    count += row >= 0;
  }
  params.out_counts[image] = count;

  const auto is_candidate = [&](int64_t row) { return input.scores[row] >= params.min_score; };
  const Scratch<uint32_t> rows(params.count);
  int64_t size = 0;
  for (int64_t row = 0; row < params.count; ++row) {
    rows[size] = uint32_t(row);
    size += (is_candidate(row) | (leaders[row] >= 0)) & input.is_finite(row);
  }
  std::unique_ptr<Neighbors<Real>> neighbors;
  if (size > 0) {
    neighbors = Neighbors<Real>::file(input, rows.data(), size, params.threshold, runtime);
  }

  // By place among the neighbours: 1 for as long as a box can become a member, and then 0.
  const Scratch<Real> storage(size + 1);
  Real* const open = storage.data();
  store(open + size, Vec<Real>{});
  for (int64_t at = 0; at < size; ++at) {
    const uint32_t row = neighbors->row_at(at);
    open[at] = params.voting ? is_candidate(row) : leaders[row] < 0;
  }

  uint32_t* const members = rows.data();
  for (int64_t place = 0; place < params.places; ++place) {
    const int64_t leader = params.leader(image, place);
    int64_t found = 0;
    if (leader >= 0 && input.is_finite(leader)) {
      const auto vectors = neighbors->near(uint32_t(leader));
      for (int64_t i = 0; i < vectors.size; ++i) {
        const uint32_t first = vectors.firsts[i];
        const Vec<Real> reached = vectors.overlaps[i] * load(open + first);
        for_each_bit(bits_above(reached, Vec<Real>{}),
                     [&](int lane) { members[found++] = first + lane; });
      }
      const int64_t near = std::exchange(found, 0);
      for (int64_t i = 0; i < near; ++i) {
        open[members[i]] = params.voting;
        const uint32_t row = members[found] = neighbors->row_at(members[i]);
        if (!params.voting || leaders[row] < 0) leaders[row] = place;
        found += row != leader;
      }
      if (is_candidate(leader) && (params.voting || leaders[leader] == place)) {
        members[found++] = uint32_t(leader);
      }
      if (params.has_sums()) std::sort(members, members + found);
    }
    write_row(params, image, place, leader, members, found);
  }
  if (neighbors) runtime.count("overlaps", neighbors->work * params.geometry.frames);
}

}  // namespace

template <class Real>
void merge_boxes(const MergeBoxesParams<Real>& params, Runtime& runtime) {
  const double work = kBoxNanoseconds * double(params.images) * double(params.count);
  run_tasks(runtime, threads_for(runtime, work), params.images,
            [&](int64_t image) { merge_image(params, image, runtime); });
}

FA_INSTANTIATE(merge_boxes);

}  // namespace fastanchors::FA_ISA
