// The candidates stage: a selection's sorted keys, and the boxes that they stand for.
//
// Top-k within levels or classes is selected at once. The best of a whole image are selected in
// rounds, each after the last key of the one before, so that a caller who needs only a prefix never
// pays for the rest in time or memory.
#pragma once

#include "cuda/select/select.cuh"

namespace fastanchors::cuda {

// For a caller who needs all candidates at once.
constexpr int64_t kOneRound = -1;

template <class Real>
struct CandidatesPlan {
  const CandidatesParams<Real>* params;  // on the device
  SelectPlan<Real> select;
  uint32_t total;        // the most that an image has in all rounds
  uint32_t first_round;  // the most that it has in the first
  bool exact_top_k;      // whether passing over a key would let a later one into the top k

  // The most that an image has in a round.
  FA_INLINE int64_t capacity() const { return select.selected.image_size(); }

  // `likely` is how many of an image's best the caller expects to need, kNoLimit or kOneRound.
  void make(const CandidatesParams<Real>& given, int64_t likely) {
    const Census<Real> census{given};
    const int64_t all = census.size(Scope::Image, 0);
    Scope scope = census.segments(given.top_k_per) > 1 ? given.top_k_per : Scope::Image;
    const auto k_of = [&](int32_t s) { return std::min(given.top_k, census.size(scope, s)); };
    total = first_round = uint32_t(census.total(scope, k_of));
    exact_top_k = false;
    for (int32_t s = 0; s < (scope == Scope::Level ? given.num_levels : 1); ++s) {
      exact_top_k |= given.top_k < census.size(scope, s);
    }
    if (total == 0) return;
    if (exact_top_k && scope != Scope::Image) return select.make(given, scope, k_of, true);
    if (likely == kOneRound) {
      return select.make(given, Scope::Image, [&](int32_t) { return int64_t(total); }, true);
    }

    // Every round reads all the scores, so their number is bounded.
    first_round = uint32_t(std::min<int64_t>(std::clamp(likely, kLeastRound, kMostRound), total));
    const int64_t later = std::max({int64_t(first_round), kLaterRound, all / kMostRounds});
    if (likely >= kMostRound) first_round = uint32_t(std::min<int64_t>(later, total));
    const auto round_size = [&](int32_t) { return std::min<int64_t>(later, total); };
    select.make(given, Scope::Image, round_size, true, first_round);
  }

  // `given` must last until the workspace is committed.
  void reserve(Workspace& workspace, CandidatesParams<Real>& given) {
    workspace.upload(given.grid.cells);
    workspace.upload(given.image_sizes.table);
    workspace.upload(given.scoring.allowed);
    workspace.upload(params, given);
    select.reserve(workspace);
  }

 private:
  static constexpr int64_t kLeastRound = 2048, kLaterRound = 1 << 15, kMostRound = 1 << 20;
  static constexpr int64_t kMostRounds = 64;
};

// Hands each round's keys to `consume(selected, first, full_round)`, which tells whether an image
// that had `full_round` keys needs more; `needs_more(image)` then tells which may. Keys that are
// not `useful(image, key)` may be left out of later rounds.
template <bool OneClass, class Real, class Consume, class NeedsMore, class Useful>
FA_DEVICE void for_each_round(const CandidatesPlan<Real>& plan,
                              const CandidatesParams<Real>& params, Phases& phases, Consume consume,
                              NeedsMore needs_more, Useful useful) {
  const Selection<Real, OneClass> selection(plan.select, params);
  uint32_t taken = 0, size = plan.first_round;
  for (;;) {
    const auto wanted = [&](int64_t image, Key<Real> key) {
      return taken == 0 || plan.exact_top_k || useful(image, key);
    };
    const Selected<Real> selected = selection.run(phases, size, wanted, taken == 0);
    if (!consume(selected, taken == 0, size) || (taken += size) == plan.total) return;
    selection.resume(phases, selected, [&](int64_t image) {
      return selected.count(image) == size && needs_more(image);
    });
    size = uint32_t(lesser<int64_t>(plan.total - taken, plan.capacity()));
  }
}

// Decodes one frame of a candidate and applies the box rules. False if they drop it.
template <class Real>
FA_DEVICE bool decode_frame(const CandidatesParams<Real>& params, int64_t image, Key<Real> key,
                            int frame, Box<Real>& box) {
  const Candidate candidate = locate(params, key_index(key));
  const MapView& deltas = params.levels[candidate.level].deltas;
  const int64_t first = delta_offset(params, image, candidate, frame);
  const ImageSize<Real> size = params.image_sizes.template of<Real>(image);
  box = decode_box<Real>(
      params.coding,
      [&](int channel) { return deltas.real<Real>(first + channel * deltas.channel_stride); },
      [&](int column) { return anchor_value(params, image, candidate, frame, column); });
  return params.rules.apply(box, size);
}

}  // namespace fastanchors::cuda
