// The recurrences of CG and BiCGSTAB, each as one kernel that runs until it stops by itself.
#pragma once

#include "layout.h"
#include "xla/ffi/api/c_api.h"

namespace spgpu {

inline constexpr u32 kMostVectors = 6;       // that a method keeps
inline constexpr u32 kMostSums = 8;          // of real numbers, that it adds up at once
inline constexpr u32 kMostCrewBlocks = 256;  // on one system

// Vectors start on cache lines.
SPGPU_INLINE u64 vector_pitch(u64 rows) { return ceil_div(rows, kLanes) * kLanes; }

SPGPU_INLINE u64 most_crew_blocks(u64 rows) {
  return lesser<u64>(ceil_div(rows, 8), kMostCrewBlocks);
}

// Two rounds of each block's sums.
SPGPU_INLINE u64 crew_sums(u64 rows) { return 2 * kMostSums * most_crew_blocks(rows); }

// The elements that a system needs: its vectors, its sums, and what its product needs.
inline i64 recurrence_workspace(i64 rows, i64 product_rows) {
  return kMostVectors * vector_pitch(rows) + vector_pitch(crew_sums(rows) + product_rows);
}

XLA_FFI_Error* recurrence_target(XLA_FFI_CallFrame* frame);

}  // namespace spgpu
