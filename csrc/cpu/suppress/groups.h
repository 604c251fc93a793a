#pragma once

#include <vector>

#include "core/lanes.h"

namespace fastanchors::FA_ISA {

// Its high bits depend on all of a group's id.
FA_INLINE uint64_t hash_id(int64_t id) { return uint64_t(id ^ id >> 32) * 0x9e3779b97f4a7c15u; }

// Lists the rows of each group, in order, and returns where each group's list ends.
std::vector<uint32_t> list_by_group(const int64_t* ids, int64_t count, uint32_t* rows);

}  // namespace fastanchors::FA_ISA
