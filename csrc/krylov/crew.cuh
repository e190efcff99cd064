// The threads that work on one system: a single block, or a cooperative grid.
//
// A method is a series of passes, each of which ends in `wait` or `add_up`. A pass takes a `start`
// function, which loads what one element needs and returns the function that finishes it. So
// several elements' loads are under way together, although the vectors might alias.
#pragma once

#include "cuda/multiply_vector.cuh"
#include "krylov/arithmetic.cuh"
#include "krylov/totals.cuh"
#include "krylov/tuning.cuh"

namespace spgpu {

// The row walk's accesses, where x changes while the kernel runs.
struct Revisiting {
  template <bool, class T>
  __device__ static T load(const T* address) {
    return same_bits<T>(__ldcs(reinterpret_cast<const WordOf<T>*>(address)));
  }
  __device__ static void end_loads() { __syncwarp(); }
  template <class X>
  __device__ static auto gather_from(const X* whole, const Hack& hack) {
    return [x = opaque(whole + hack.base), limit = hack.limit](u32 offset) {
      return offset < limit ? x[offset] : X{};
    };
  }
};

template <class T>
__device__ T* in_shared_memory(u32 bytes) {
  extern __shared__ uint4 shared[];
  return reinterpret_cast<T*>(reinterpret_cast<char*>(shared) + bytes);
}

template <class V, class X>
class Crew {
 public:
  // `sums` and `product_space` are global memory.
  __device__ Crew(const Hell<false>& view, const V* values, CrewShape shape, X* sums,
                  X* product_space)
      : view_(view),
        values_(values),
        shape_(shape),
        totals_(reinterpret_cast<RealOf<X>*>(sums)),
        space_(product_space) {
    if (view.hacks) hold_hacks(Teammate(blockIdx.x, shape.team_shift).team);
  }

  __device__ static bool leads() { return blockIdx.x == 0 && threadIdx.x == 0; }
  __device__ static void wait() { wait_for_crew(); }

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
    const u32 shift = shape_.team_shift;
    const Teammate self(0, shift);
#pragma unroll 1
    for (u32 first = blockIdx.x * block_teams(), held = 0; first < view_.hacks;
         first += teams(), held = (held + 1) % kHeldHacks) {
      const bool idle = first + self.team >= view_.hacks;
      if (idle && shift == 0) break;
      const u32 h = lesser(first + self.team, view_.hacks - 1);
      if (held == 0 && view_.hacks > kHeldHacks * teams()) hold_hacks(h);
      Hack hack = held_hacks()[held];
      hack.lanes = hack.slot_stride = kLanes;  // which the compiler has forgotten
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

  template <class T, int Count>
  __device__ __forceinline__ void add_up(T (&terms)[Count]) {
    totals_.add_up(terms);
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

  __device__ u32 teams() const { return gridDim.x * block_teams(); }
  __device__ u32 block_teams() const { return blockDim.x / kLanes >> shape_.team_shift; }

  __device__ Hack* held_hacks() const {
    return in_shared_memory<Hack>(shape_.held_hacks) + threadIdx.x / kLanes * kHeldHacks;
  }

  // Decodes this warp's next hacks, one on each lane. For a small system, once is enough.
  __device__ __forceinline__ void hold_hacks(u32 first) const {
    const u32 lane = threadIdx.x % kLanes, h = lesser(first + lane * teams(), view_.hacks - 1);
    __syncwarp();
    if (lane < kHeldHacks) held_hacks()[lane] = view_.hack(h);
    __syncwarp();
  }

  const Hell<false>& view_;
  const V* values_;
  CrewShape shape_;
  Totals<RealOf<X>> totals_;
  X* space_;
};

}  // namespace spgpu
