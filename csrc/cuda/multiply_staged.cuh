// The product with one vector whose hot elements come first. Each multiprocessor runs one block,
// which holds them in shared memory: in L1, every cold element would displace a line of them.
#pragma once

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>

#include "cuda/multiply_vector.cuh"

namespace spgpu {

// As many as fit with the registers to issue a batch's loads together.
template <class X>
inline constexpr u32 kStagedWarps = sizeof(X) <= 4 ? 32 : 24;

template <class X>
struct Staged : Streaming<false, true> {
  const X* copy;
  u32 count;

  __device__ Staged(const X* copy, u32 count) : Streaming(false), copy(copy), count(count) {}

  __device__ auto gather_from(const X* x, const Hack& hack) const {
    const u32 skipped = lesser(hack.base, count);
    return [near = copy + skipped, nearby = lesser(count - skipped, hack.limit),
            far = Gather(x, hack)](u32 offset) {
      const X element = offset < nearby ? near[offset] : X{};
      return offset >= nearby && offset < far.limit ? far(offset) : element;
    };
  }
};

// The hacks are dealt round to the blocks, and a block's warps take the next as they come free.
template <class V, class X>
__global__ void __launch_bounds__(kStagedWarps<X>* kLanes, 1)
    multiply_staged_hacks(Hell<false> view, Product<V, X> product, u32 staged) {
  extern __shared__ uint4 shared[];
  __shared__ u32 next_turn;
  if (view.is_piece(0)) let_next_kernel_start();
  product.columns = 1;
  if (threadIdx.x == 0) next_turn = kStagedWarps<X>;
  const auto block = cooperative_groups::this_thread_block();
  X* copy = reinterpret_cast<X*>(shared);
  cooperative_groups::memcpy_async(block, copy, product.x[0], staged * sizeof(X));
  cooperative_groups::wait(block);

  const Teammate self(0, 0);
  const Staged<X> stream(copy, staged);
#pragma unroll 1
  for (u32 turn = self.team, h; (h = turn * gridDim.x + blockIdx.x) < view.hacks;) {
    if (self.lane == 0) turn = atomicAdd(&next_turn, 1);
    turn = __shfl_sync(~0u, turn, 0);
    multiply_lane<true>(view, product, 0, h, self, 0, stream, false);
  }
}

}  // namespace spgpu
