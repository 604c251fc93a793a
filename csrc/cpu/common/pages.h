#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace fastanchors::FA_ISA {

// For memory that is about to be written in full. So large an allocation is fresh from the system,
// and a fault for every 4 KB of it takes longer than the writing. NumPy gives the same advice.
inline void prefer_huge_pages(void* data, int64_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < int64_t(2 * kHugePage)) return;
  const uintptr_t start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (start + kHugePage - 1) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(first), (start + bytes - first) & ~(kHugePage - 1),
          MADV_HUGEPAGE);
}

}  // namespace fastanchors::FA_ISA
