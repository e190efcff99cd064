// How warps share a hack, and how their sums are joined in a fixed order.
#pragma once

#include "layout.h"
#include "scalars.h"

namespace spgpu {

// A thread's place when 1 << team_shift neighbouring warps share each hack.
struct Teammate {
  u32 team, part, lane;

  __device__ Teammate(u32 block, u32 team_shift) {
    const u32 warp = block * (blockDim.x / kLanes) + threadIdx.x / kLanes;
    team = warp >> team_shift;
    part = warp & ((1u << team_shift) - 1);
    lane = threadIdx.x % kLanes;
  }
};

// Sums over each group of 1 << spread neighbouring lanes. Every lane of the warp must call it.
template <class Sum>
__device__ __forceinline__ Sum sum_lanes(Sum sum, u32 spread) {
  if constexpr (kIsComplex<Sum>) {
    return {sum_lanes(sum.real, spread), sum_lanes(sum.imag, spread)};
  } else {
#pragma unroll 1
    for (u32 step = 1; step < 1u << spread; step *= 2) sum += __shfl_xor_sync(~0u, sum, step);
    return sum;
  }
}

// Leaves the sum over a team with its first warp. Every thread of the block must call it, and the
// launch must give each `Tile` sums of shared memory.
template <int Tile, class Sum>
__device__ __forceinline__ void sum_team(Sum (&sums)[Tile], u32 part, u32 team_shift) {
  extern __shared__ uint4 shared[];
  Sum* own = reinterpret_cast<Sum*>(shared) + threadIdx.x;
  for (int c = 0; c < Tile; ++c) own[c * blockDim.x] = sums[c];
  __syncthreads();
  if (part != 0) return;
#pragma unroll 1
  for (u32 other = 1; other < 1u << team_shift; ++other) {
    for (int c = 0; c < Tile; ++c) sums[c] += own[c * blockDim.x + other * kLanes];
  }
}

}  // namespace spgpu
