// The GPU's loops: kernel launches on XLA's stream. They neither allocate nor synchronise, so
// XLA may capture them in a CUDA graph.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "cuda/multiply.cuh"
#include "xla/ffi/api/ffi.h"

namespace spgpu {

template <class Operation>
__global__ void __launch_bounds__(kBlockThreads) visit_elements(i64 count, Operation operation) {
  const i64 index = i64{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (index < count) operation(blockIdx.y, index);
}

template <class View, class Operation>
__global__ void __launch_bounds__(kBlockThreads)
    visit_slots(View views, u32 team_shift, Operation operation) {
  const Teammate self(blockIdx.x, team_shift);
  if (self.hack >= views.hacks) return;
  const View view = views.member(blockIdx.y);
  const Hack hack = view.hack(self.hack);
  if (self.lane >= hack.lanes) return;
  walk_lane(view, self.hack, hack, self.lane, self.part, 1u << team_shift,
            [&](Slot slot) { operation(blockIdx.y, slot); });
}

class Cuda {
 public:
  using Context = cudaStream_t;

  static auto bind() { return xla::ffi::Ffi::Bind().Ctx<xla::ffi::PlatformStream<Context>>(); }
  static std::initializer_list<xla::ffi::Traits> traits() {
    static constexpr auto kTraits = {xla::ffi::Traits::kCmdBufferCompatible};
    return kTraits;
  }

  explicit Cuda(Context stream) : stream_(stream) {
    int device, multiprocessors, threads;
    check(cudaGetDevice(&device));
    check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
    check(cudaDeviceGetAttribute(&threads, cudaDevAttrMaxThreadsPerMultiProcessor, device));
    resident_warps_ = multiprocessors * threads / kLanes;
  }

  template <class Operation>
  void for_each_element(i64 members, i64 count, const Operation& operation) const {
    launch(visit_elements<Operation>, ceil_div(count, kBlockThreads), members, count, operation);
  }

  template <class View, class Operation>
  void for_each_slot(const View& view, i64 members, i64, const Operation& operation) const {
    const u32 shift = team_shift(view, members, 1);
    launch(visit_slots<View, Operation>, blocks_for(view, shift), members, view, shift, operation);
  }

  template <class View, class V, class X>
  void multiply(const View& view, i64 members, const Product<V, X>& product) const {
    if (product.columns == 1) {
      multiply_tiled<1>(view, members, product);
    } else {
      multiply_tiled<kTile<X>>(view, members, product);
    }
    if constexpr (!std::is_same_v<View, Ell>) {
      const u64 blocks = ceil_div(view.split_rows * product.columns, kBlockWarps);
      launch(add_pieces<View, V, X>, blocks, members, view, product);
    }
  }

 private:
  static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // so that the next call does not inherit it
    throw std::runtime_error(std::string(cudaGetErrorName(status)) + ": " +
                             cudaGetErrorString(status));
  }

  // 1 << this many warps share each hack: as many as it takes to fill the GPU, while each still
  // gets `lines` lines of the deepest.
  u32 team_shift(const PatternView& view, u64 copies, u32 lines) const {
    u32 shift = 0;
    while ((2u << shift) <= kBlockWarps && (lines << shift) < view.depth &&
           (view.hacks * copies << (shift + 1)) <= resident_warps_) {
      ++shift;
    }
    return shift;
  }

  static u64 blocks_for(const PatternView& view, u32 team_shift) {
    return ceil_div(u64{view.hacks} << team_shift, kBlockWarps);
  }

  template <int Tile, class View, class V, class X>
  void multiply_tiled(const View& view, i64 members, const Product<V, X>& product) const {
    const u64 tiles = ceil_div(product.columns, Tile);
    const u32 shift = team_shift(view, members * tiles, kLinesInFlight<Tile, X>);
    launch(multiply_hacks<Tile, View, V, X>, blocks_for(view, shift) * tiles, members, view, shift,
           product);
  }

  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), u64 blocks, i64 members,
              std::type_identity_t<Parameters>... arguments) const {
    if (blocks == 0) return;
    if (blocks > kMaxCount) throw std::invalid_argument("the operands are too large for one grid");
    void* pointers[] = {&arguments...};
    check(cudaLaunchKernel(kernel, dim3(blocks, members), kBlockThreads, pointers, 0, stream_));
  }

  cudaStream_t stream_;
  u64 resident_warps_;
};

}  // namespace spgpu
