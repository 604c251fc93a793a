// Ordering of distinct keys (core/key.h).
#pragma once

#include "core/key.h"

namespace fastanchors::FA_ISA {

// Sorts ascending. `spare` has room for as many keys.
template <class AnyKey>
void sort_keys(AnyKey* keys, int64_t count, AnyKey* spare);

// Moves the `k` smallest keys to the front, in no particular order.
template <class AnyKey>
void partition_best(AnyKey* keys, int64_t count, int64_t k);

}  // namespace fastanchors::FA_ISA
