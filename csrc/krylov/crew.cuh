// The threads that work on one system: a single block, or a cooperative grid.
//
// A method is a series of passes, each of which ends in `wait` or `add_up`. A pass takes a `start`
// function, which loads what one element needs and returns the function that finishes it. So
// several elements' loads are under way together, although the vectors might alias.
#pragma once

#include <cooperative_groups.h>

#include "cuda/multiply_vector.cuh"
#include "krylov/recurrence.h"

namespace spgpu {

// The row walk's accesses, where x changes while the kernel runs.
struct Revisiting {
  template <bool, class T>
  __device__ static T load(const T* address) {
    return same_bits<T>(__ldcs(reinterpret_cast<const WordOf<T>*>(address)));
  }
  // In so long a kernel, the compiler would save registers by waiting for each load in turn.
  __device__ static void end_loads() { __syncwarp(); }
  template <class T>
  __device__ static T gather(const T* address) {
    return *address;
  }
};

template <class V, class X>
class Crew {
 public:
  // `sums` and `product_space` are global memory.
  __device__ Crew(const Hell<false>& view, const V* values, u32 team_shift, X* sums,
                  X* product_space)
      : view_(view), values_(values), team_shift_(team_shift), sums_(sums), space_(product_space) {}

  __device__ static bool leads() { return blockIdx.x == 0 && threadIdx.x == 0; }

  __device__ static void wait() {
    if (gridDim.x == 1) return __syncthreads();
    cooperative_groups::this_grid().sync();
  }

  // A pass over the rows. One that runs backwards starts with what the last one left in L2.
  template <bool Backwards = false, class Start>
  __device__ __forceinline__ void for_each(Start&& start) const {
    const u32 threads = gridDim.x * blockDim.x, last = vector_pitch(view_.rows) - kLanes;
    const auto row = [&](u32 i) { return Backwards ? last - i + 2 * (i % kLanes) : i; };
    u32 i = blockIdx.x * blockDim.x + threadIdx.x;
    // Only the last warp's rows may not all exist.
    if constexpr (Backwards) {
      if (i < kLanes) {
        if (row(i) < view_.rows) start(row(i))();
        i += threads;
      }
    }
    const u32 end = Backwards ? last + kLanes : view_.rows;
#pragma unroll 1
    for (; i + threads < end; i += 2 * threads) {
      const auto first = start(row(i));
      const auto second = start(row(i + threads));
      first(), second();
    }
    if (i < end) start(row(i))();
  }

  // A pass whose finishing functions each get their row of A x. It leaves out the empty rows that
  // belong to no hack, which is harmless wherever the system has a solution.
  template <class Start>
  __device__ __forceinline__ void multiply(const X* x, Start&& start) const {
    X* partials = space_;
    if (view_.lists_columns) {
      for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < view_.reach;
           i += gridDim.x * blockDim.x) {
        space_[i] = x[view_.column(i)];
      }
      wait();
      x = space_, partials += view_.reach;
    }
    const Product<V, X> product{{values_}, {x}, {}, {partials}, 1, false};
    const u32 shift = team_shift_, block_teams = blockDim.x / kLanes >> shift;
    const Teammate self(0, shift);
#pragma unroll 1
    for (u32 first = blockIdx.x * block_teams; first < view_.hacks;
         first += gridDim.x * block_teams) {
      const bool idle = first + self.team >= view_.hacks;
      if (idle && shift == 0) break;
      const u32 h = lesser(first + self.team, view_.hacks - 1);
      const u32 next = h + gridDim.x * block_teams;
      if (next < view_.hacks && self.lane == 0) prefetch(view_.header(next));
      const Hack hack = view_.hack(h);
      const u32 row = view_.row(h, hack.seat(self.lane));
      const auto finish = start(lesser(row, view_.rows - 1));
      const X sum = sum_row<false>(view_, hack, product, 0, self, shift, Revisiting(), idle);
      if (shift > 0) __syncthreads();  // the teams' shared memory is free again
      if (idle || !self.leads_row(hack)) continue;
      if (view_.is_piece(h)) {
        partials[h] = sum;
      } else if (row < view_.rows) {
        finish(sum);
      }
    }
    if (view_.pieces) finish_split_rows(product, start);
  }

  // Gives every thread the same sums over all threads, added in a fixed order.
  template <class T, int Count>
  __device__ __forceinline__ void add_up(T (&sums)[Count]) {
    static_assert(Count <= kMostSums && sizeof(T) <= sizeof(X));
    const u32 lane = threadIdx.x % kLanes, warp = threadIdx.x / kLanes;
    // Some threads may still be reading the last round's sums.
    round_ = !round_;
    const auto of_warp = [&](int i, u32 w) -> T& { return as<T>(warp_sums(round_, i)[w]); };
    const auto of_block = [&](int i, u32 block) -> T& {
      return as<T>(sums_[(round_ * kMostSums + i) * gridDim.x + block]);
    };

    add_lanes(sums);
    for (int i = 0; i < Count && lane == 0; ++i) of_warp(i, warp) = sums[i];
    __syncthreads();
    if (gridDim.x == 1 || warp == 0) {
      for (int i = 0; i < Count; ++i) sums[i] = lane < blockDim.x / kLanes ? of_warp(i, lane) : T{};
      add_lanes(sums);
    }
    if (gridDim.x == 1) return;

    for (int i = 0; i < Count && threadIdx.x == 0; ++i) of_block(i, blockIdx.x) = sums[i];
    wait();
    if (warp < Count) {
      T total[1] = {};
#pragma unroll
      for (u32 block = lane; block < kMostCrewBlocks + lane; block += kLanes) {
        if (block < gridDim.x) total[0] += of_block(warp, block);
      }
      add_lanes(total);
      if (lane == 0) of_warp(warp, 0) = total[0];
    }
    __syncthreads();
    for (int i = 0; i < Count; ++i) sums[i] = of_warp(i, 0);
  }

 private:
  template <class Start>
  __device__ __forceinline__ void finish_split_rows(const Product<V, X>& product,
                                                    Start&& start) const {
    wait();
    const Teammate self(blockIdx.x, 0);
#pragma unroll 1
    for (u32 i = self.team; i < view_.split_rows; i += gridDim.x * blockDim.x / kLanes) {
      const SplitRow split = view_.split_row(i);
      const X sum = sum_lanes(product.sum_pieces(split, 0, 0, self.lane, kLanes), kMaxSpread);
      if (self.lane == 0 && split.row < view_.rows) start(split.row)(sum);
    }
  }

  template <class T, int Count>
  __device__ __forceinline__ static void add_lanes(T (&sums)[Count]) {
#pragma unroll
    for (u32 distance = 1; distance < kLanes; distance *= 2) {
      for (T& sum : sums) sum += exchange(sum, distance);
    }
  }

  __device__ static X* warp_sums(bool round, int i) {
    __shared__ X cells[2][kMostSums][kLanes];
    return cells[round][i];
  }

  template <class T>
  __device__ static T& as(X& cell) {
    return reinterpret_cast<T&>(cell);
  }

  const Hell<false>& view_;
  const V* values_;
  u32 team_shift_;
  X *sums_, *space_;
  bool round_ = false;
};

}  // namespace spgpu
