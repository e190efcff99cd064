// The shape of a recurrence's launch. Like the others, it follows from sizes alone.
#pragma once

#include <algorithm>

#include "cuda/multiply_vector.cuh"
#include "krylov/recurrence.h"

namespace spgpu {

// The most warps that leave each thread of a multiprocessor the registers that it needs.
template <class X>
inline constexpr u32 kCrewWarps = kIsComplex<X>    ? 16
                                  : sizeof(X) == 8 ? 24
                                                   : 32;

// Each warp keeps this many decoded hacks in shared memory.
inline constexpr u32 kHeldHacks = 8;

struct CrewShape {
  u32 team_shift;
  // Where these start in shared memory, after the teams' sums. Vectors may have kNone.
  u32 held_hacks, vectors;
};

struct CrewLaunch {
  Grid grid;  // a cooperative one takes the members in turn
  CrewShape shape;
};

// A system keeps `vectors` vectors, and a block may have `shared_room` bytes.
template <class X>
CrewLaunch shape_crew(const PatternView& view, u64 members, u32 vectors, u64 shared_room) {
  constexpr u32 kLeastWarps = 8, kMostTeamShift = 3;
  constexpr u64 kSlotsPerBarriers = 20'000;  // that one block does while a grid only waits
  constexpr u64 kSlotsPerRow = 4;            // that the passes over the vectors are worth

  const u64 multiprocessors = Device::current().properties.multiProcessorCount;
  const bool block_each = view.slots + kSlotsPerRow * view.rows <= kSlotsPerBarriers * members;
  const u64 most_blocks = block_each ? 1 : lesser(multiprocessors, most_crew_blocks(view.rows));
  const u64 vector_bytes = vectors * vector_pitch(view.rows) * sizeof(X);

  // Small blocks spend less on their sums, if there are enough of them to fill a multiprocessor.
  const u64 neighbours = lesser(members / multiprocessors, shared_room / vector_bytes);
  const u64 most_warps = kCrewWarps<X> / std::clamp<u64>(neighbours, 1, kCrewWarps<X>);
  u32 shift = 0;
  while (shift < kMostTeamShift && (kLinesInFlight<X> << shift) < view.depth &&
         u64{view.hacks} << (shift + 1) <= most_blocks * most_warps) {
    ++shift;
  }
  const u64 warps = std::max(u64{view.hacks} << shift, ceil_div(view.rows, kLanes));
  const u32 block_warps =
      ceil_div(lesser(ceil_div(warps, most_blocks), most_warps), kLeastWarps) * kLeastWarps;

  const u32 held_at = shift ? block_warps * kLanes * sizeof(X) : 0;
  const u32 vectors_at = held_at + block_warps * kHeldHacks * sizeof(Hack);
  const bool in_shared = block_each && vectors_at + vector_bytes <= shared_room;
  return {{.blocks = lesser(ceil_div(warps, block_warps), most_blocks),
           .members = i64(block_each ? members : 1),
           .block_warps = block_warps,
           .shared_bytes = vectors_at + (in_shared ? vector_bytes : 0),
           .cooperative = !block_each},
          {shift, held_at, in_shared ? vectors_at : kNone}};
}

}  // namespace spgpu
