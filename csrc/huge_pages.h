// Faulting in fresh memory by small pages takes longer than most of our passes over it.
#pragma once

#include <sys/mman.h>

#include "portability.h"

namespace spgpu {

inline constexpr u64 kHugePage = 2 << 20;

// Asks for huge pages where a range holds at least two.
inline void prefer_huge_pages(const void* begin, const void* end) {
  const u64 first = ceil_div(reinterpret_cast<u64>(begin), kHugePage);
  const u64 last = reinterpret_cast<u64>(end) / kHugePage;
  if (last > first + 1) {
    madvise(reinterpret_cast<void*>(first * kHugePage), (last - first) * kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace spgpu
