// The first stage of detection, for one image: select_candidates gives keys, and a Decoder gives
// their boxes. An ending sorts and decodes as many of them as it needs.
#pragma once

#include <vector>

#include "core/candidates.h"
#include "core/runtime.h"
#include "cpu/select/ranked.h"
#include "cpu/select/selection.h"

namespace fastanchors::FA_ISA {

// How many groups a scope has: 1, or as many as there are levels or classes.
template <class Real>
int64_t num_groups(const CandidatesParams<Real>& params, Scope scope) {
  if (scope == Scope::Image) return 1;
  return scope == Scope::Level ? params.num_levels : params.scoring.classes;
}

// The best `k(group)` candidates of each group of `scope`, in no order. The scores are scanned on
// up to `threads` threads.
template <class Real>
std::vector<Selection<Real>> select_candidates(const CandidatesParams<Real>& params, int64_t image,
                                               Scope scope, FunctionRef<int64_t(int64_t)> k,
                                               int64_t threads, Runtime& runtime);

template <class Real>
class Decoder {
 public:
  // Unless `groups` is Scope::Image, each candidate's group is noted too.
  Decoder(const CandidatesParams<Real>& params, int64_t image, Scope groups)
      : params_(params),
        image_(image),
        size_(params.image_sizes.template of<Real>(image)),
        groups_(groups) {}

  // Appends those of `count` candidates whose boxes pass the box rules. `ranked` has room for all.
  void decode(const Key<Real>* keys, int64_t count, Ranked<Real>& ranked);

 private:
  // So many candidates' inputs are fetched at once, to overlap their cache misses.
  static constexpr int64_t kChunk = 64;

  void decode_chunk(const Key<Real>* keys, int64_t count, Ranked<Real>& ranked);

  const CandidatesParams<Real>& params_;
  const int64_t image_;
  const ImageSize<Real> size_;
  const Scope groups_;
  Scratch<Real> spare_;
};

}  // namespace fastanchors::FA_ISA
