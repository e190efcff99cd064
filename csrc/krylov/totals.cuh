// Sums over all the threads of a system, in a fixed order. Each is also a barrier.
#pragma once

#include <cooperative_groups.h>

#include <cuda/std/bit>

#include "cuda/team.cuh"
#include "krylov/recurrence.h"

namespace spgpu {

__device__ inline void wait_for_crew() {
  if (gridDim.x == 1) return __syncthreads();
  cooperative_groups::this_grid().sync();
}

// Several sums travel side by side: thread t works on sum number t % Width.
template <class Real>
class Totals {
 public:
  // `block_sums` is global memory.
  __device__ explicit Totals(Real* block_sums) : block_sums_(block_sums) {}

  // Replaces each thread's terms with the same sums.
  template <class T, int Count>
  __device__ __forceinline__ void add_up(T (&terms)[Count]) {
    constexpr int kReals = Count * (sizeof(T) / sizeof(Real));
    constexpr int kWidth = ::cuda::std::bit_ceil(u32{kReals});
    static_assert(kWidth <= kMostSums);
    Real reals[kWidth] = {};
    memcpy(reals, terms, sizeof terms);
    Real sum = deal(reals);
    sum = gridDim.x > 1 ? over_grid<kWidth>(sum) : over_block<kWidth>(sum);
    for (int i = 0; i < kReals; ++i) reals[i] = kWidth == 1 ? sum : __shfl_sync(~0u, sum, i);
    memcpy(terms, reals, sizeof terms);
  }

 private:
  // At each step, two threads swap halves of their terms, until each is left with one.
  template <int Width>
  __device__ __forceinline__ static Real deal(Real (&terms)[Width]) {
#pragma unroll
    for (int half = Width / 2; half > 0; half /= 2) {
#pragma unroll
      for (int i = 0; i < half; ++i) terms[i] = sum_one_of(terms[i], terms[i + half], half);
    }
    return terms[0];
  }

  template <int Width>
  __device__ __forceinline__ static Real over_warp(Real sum) {
#pragma unroll
    for (u32 distance = Width; distance < kLanes; distance *= 2) sum += exchange(sum, distance);
    return sum;
  }

  // Every warp gets the result, or with `first_only` the first.
  template <int Width>
  __device__ __forceinline__ Real over_block(Real sum, bool first_only = false) {
    __shared__ Real warp_sums[2][Width * kLanes];
    Real* cells = warp_sums[block_round_ = !block_round_];
    const u32 lane = threadIdx.x % kLanes;
    sum = over_warp<Width>(sum);
    if (lane < Width) cells[threadIdx.x / kLanes * Width + lane] = sum;
    __syncthreads();
    if (first_only && threadIdx.x >= kLanes) return sum;
    sum = 0;
#pragma unroll
    for (u32 i = 0; i < Width * kLanes; i += kLanes) {
      if (i + lane < blockDim.x / kLanes * Width) sum += cells[i + lane];
    }
    return over_warp<Width>(sum);
  }

  template <int Width>
  __device__ __forceinline__ Real over_grid(Real sum) {
    Real* cells = block_sums_ + (grid_round_ = !grid_round_) * kMostSums * gridDim.x;
    sum = over_block<Width>(sum, true);
    if (threadIdx.x < Width) cells[blockIdx.x * Width + threadIdx.x] = sum;
    wait_for_crew();
    sum = 0;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < gridDim.x * Width; i += blockDim.x) sum += cells[i];
    return over_block<Width>(sum);
  }

  Real* block_sums_;
  // Rounds take turns with two sets of cells, as some threads may still be reading the last.
  bool block_round_ = false, grid_round_ = false;
};

}  // namespace spgpu
