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

  __device__ bool leads_row(const Hack& hack) const { return part == 0 && hack.turn(lane) == 0; }
};

// The sum of the lane whose number differs by the bit `distance`. The whole warp must call it.
template <class Sum>
__device__ __forceinline__ Sum exchange(Sum sum, u32 distance) {
  if constexpr (kIsComplex<Sum>) {
    return {exchange(sum.real, distance), exchange(sum.imag, distance)};
  } else {
    return __shfl_xor_sync(~0u, sum, distance);
  }
}

// Two lanes that differ by the bit `distance` swap one of two sums each. The lower ends with the
// total of `low`, and the upper with that of `high`.
template <class Sum>
__device__ __forceinline__ Sum sum_one_of(Sum low, Sum high, u32 distance) {
  const bool upper = threadIdx.x & distance;
  return (upper ? high : low) + exchange(upper ? low : high, distance);
}

// Sums over each run of 1 << spread neighbouring lanes. The whole warp must call it.
template <class Sum>
__device__ __forceinline__ Sum sum_lanes(Sum sum, u32 spread) {
#pragma unroll 1
  for (u32 distance = 1; distance < 1u << spread; distance *= 2) sum += exchange(sum, distance);
  return sum;
}

// Gives a team's first warp the sum over the team. Every thread of the block must call it, and the
// launch must give each a sum's worth of shared memory.
template <class Sum>
__device__ __forceinline__ Sum sum_team(Sum sum, u32 part, u32 team_shift) {
  extern __shared__ uint4 shared[];
  Sum* own = reinterpret_cast<Sum*>(shared) + threadIdx.x;
  *own = sum;
  __syncthreads();
  if (part != 0) return sum;
#pragma unroll 1
  for (u32 other = 1; other < 1u << team_shift; ++other) sum += own[other * kLanes];
  return sum;
}

}  // namespace spgpu
