// The candidates stage and greedy NMS in one phased kernel, for `detections` and NMS alike. They
// are fused so that the candidates' rounds stop when the cap is full.
//
// An op describes its boxes with a source (see suppress/greedy.cuh), whose functions here get the
// candidates' parameters first, and its outputs with a writer:
//
//   write(row, key, frames)   pad(row)   count(image, count)
#pragma once

#include "cuda/select/candidates.cuh"
#include "cuda/suppress/greedy.cuh"

namespace fastanchors::cuda {

// Any other geometry's source has an AllBetter, for NMS that is not greedy.
template <class Real, class Geometry>
constexpr bool kIsPlain = std::is_same_v<Geometry, Upright<Real>>;

template <class Real, class Source>
struct BoundSource {
  const Source& source;
  const CandidatesParams<Real>& params;

  FA_DEVICE bool frame(int64_t image, Key<Real> key, int frame, Box<Real>& box) const {
    return source.frame(params, image, key, frame, box);
  }

  FA_DEVICE int64_t group(int64_t image, Key<Real> key) const {
    return source.group(params, image, key);
  }
};

// Fills the outputs, `places` to an image. Without `progress`, nothing was kept.
template <class Real, class Geometry, class Writer>
FA_DEVICE void write_results(const SuppressPlan<Real, Geometry>& plan, const Writer& writer,
                             int64_t places) {
  const auto count_of = [&](int64_t image) {
    return plan.progress == nullptr ? 0 : plan.progress[image].kept;
  };
  for_each_item(plan.images * places, [&](int64_t row) {
    const int64_t image = quotient(row, places), place = row - image * places,
                  at = image * plan.cap + place;
    if (place < count_of(image)) {
      writer.write(row, plan.kept_keys[at], plan.kept.row(at));
    } else {
      writer.pad(row);
    }
  });
  for_each_item(plan.images, [&](int64_t image) { writer.count(image, count_of(image)); });
}

template <class Real, class Geometry, class Writer>
__global__ void __launch_bounds__(kPhasedThreads, 1)
    write_kernel(const __grid_constant__ SuppressPlan<Real, Geometry> plan,
                 const __grid_constant__ Writer writer, int64_t places) {
  write_results(plan, writer, places);
}

// `places` is 0 if the host has yet to learn it.
template <class Real, class Geometry, class Source, class Writer>
__global__ void __launch_bounds__(kPhasedThreads, 1)
    engine_kernel(const __grid_constant__ CandidatesPlan<Real> candidates,
                  const __grid_constant__ SuppressPlan<Real, Geometry> suppress,
                  const __grid_constant__ Source source, const __grid_constant__ Writer writer,
                  int64_t places, uint32_t* votes) {
  Phases phases(votes);
  const CandidatesParams<Real>& params = copy_to_shared(candidates.params);
  const BoundSource<Real, Source> bound{source, params};
  for_each_round<Source::kOneClass>(
      candidates, params, phases,
      [&](const Selected<Real>& selected, bool first, uint32_t full_round) FA_LAMBDA {
        const auto count_of = [&](int64_t image) { return selected.count(image); };
        if constexpr (!kIsPlain<Real, Geometry>) {
          source.all_better.mark(phases, bound, selected.keys, count_of);
        }
        return GreedyNms(suppress, bound, selected.keys, count_of).run(phases, first, full_round);
      },
      [&](int64_t image) { return suppress.progress[image].kept < suppress.cap; },
      [&](int64_t image, Key<Real> key) {
        return suppress.group_sizes == nullptr ||
               !suppress.group_is_full(image, bound.group(image, key));
      });
  if (places > 0) write_results(suppress, writer, places);
}

// How a source's boxes are kept apart.
struct Groups {
  bool several;
  int64_t numbers;  // if a group can fill: they are numbered below this
  int64_t in_use;   // and at most so many have candidates
};

// `make_writer(places)` allocates the outputs.
template <class Real, class Geometry, class Source, class MakeWriter>
void run_engine(CandidatesParams<Real> params, Source source, const Geometry& geometry,
                const Groups& groups, const Suppression<Real>& suppression, bool fixed_shape,
                MakeWriter make_writer, Runtime& runtime) {
  using Writer = decltype(make_writer(0));
  if (params.images == 0) {
    make_writer(fixed_shape ? suppression.max_output : 0);
    return;
  }
  const Launcher launcher(runtime);
  if (!fixed_shape) launcher.require_no_capture();

  const int64_t group_cap = std::min(suppression.max_per_group, kMaxCandidates);
  const int64_t cap = std::min({suppression.max_output, group_cap * groups.in_use, kMaxCandidates});
  CandidatesPlan<Real> candidates{};
  const bool all_better = !suppression.greedy && suppression.iou_threshold < 1;
  candidates.make(params, all_better ? kOneRound : 8 * cap);
  SuppressPlan<Real, Geometry> suppress{params.images,
                                        geometry,
                                        {geometry, suppression.iou_threshold},
                                        suppression.greedy ? suppression.iou_threshold : 1,
                                        uint32_t(std::min<int64_t>(cap, candidates.total)),
                                        uint32_t(group_cap),
                                        groups.numbers,
                                        0,
                                        0};

  int64_t places = fixed_shape ? suppression.max_output : 0;
  if (suppress.cap > 0) {
    Workspace workspace;
    uint32_t* votes = nullptr;
    workspace.reserve_zeroed(votes, Phases::kVoteWords);
    candidates.reserve(workspace, params);
    suppress.reserve(workspace, candidates.capacity(), groups.several);
    if constexpr (!kIsPlain<Real, Geometry>) {
      if (all_better) {
        source.all_better.reserve(workspace, params.images, candidates.capacity(),
                                  params.num_anchors * params.scoring.classes, groups.several);
      }
    }
    workspace.commit(launcher, runtime);
    const int64_t blocks = std::max({candidates.select.useful_blocks(),
                                     params.images * ceil_div(candidates.capacity(), 16),
                                     params.images * places / kPhasedThreads});
    launcher.launch_phased(engine_kernel<Real, Geometry, Source, Writer>, blocks, candidates,
                           suppress, source, fixed_shape ? make_writer(places) : Writer{}, places,
                           votes);
    if (fixed_shape) return;
    for (const Progress& progress : launcher.read_back(suppress.progress, params.images)) {
      places = std::max<int64_t>(places, progress.kept);
    }
  }
  const Writer writer = make_writer(places);
  const int64_t rows = params.images * std::max<int64_t>(places, 1);
  launcher.launch(write_kernel<Real, Geometry, Writer>, ceil_div(rows, kPhasedThreads),
                  kPhasedThreads, suppress, writer, places);
}

}  // namespace fastanchors::cuda
