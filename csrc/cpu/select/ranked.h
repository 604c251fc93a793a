#pragma once

#include "core/key.h"
#include "cpu/common/scratch.h"

namespace fastanchors::FA_ISA {

// Candidates with their boxes, best first.
template <class Real>
struct Ranked {
  int64_t size = 0;
  Scratch<Key<Real>> keys;
  Scratch<Real> boxes;      // [candidate, frame, 4]
  Scratch<int64_t> groups;  // only when there are groups

  // Makes room for `more` candidates after those that it holds.
  void reserve(int64_t more, int frames, bool grouped) {
    keys.reserve(size + more, size);
    boxes.reserve((size + more) * 4 * frames, size * 4 * frames);
    if (grouped) groups.reserve(size + more, size);
  }
};

}  // namespace fastanchors::FA_ISA
