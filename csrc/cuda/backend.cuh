// The GPU's loops: kernel launches on XLA's stream. They neither allocate nor synchronise, so
// XLA may capture them in a CUDA graph.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "cuda/block_tuning.cuh"
#include "cuda/multiply_block.cuh"
#include "cuda/multiply_staged.cuh"
#include "cuda/multiply_vector.cuh"
#include "cuda/relayout.cuh"
#include "cuda/sample.cuh"
#include "cuda/tuning.cuh"
#include "xla/ffi/api/ffi.h"

namespace spgpu {

template <class Operation>
__global__ void visit_elements(i64 count, Operation operation) {
  const i64 threads = i64{gridDim.x} * blockDim.x;
  for (i64 index = i64{blockIdx.x} * blockDim.x + threadIdx.x; index < count; index += threads) {
    operation(blockIdx.y, index);
  }
}

class Cuda {
 public:
  using Context = cudaStream_t;

  static auto bind() { return xla::ffi::Ffi::Bind().Ctx<xla::ffi::PlatformStream<Context>>(); }
  static std::initializer_list<xla::ffi::Traits> traits() {
    static constexpr auto kTraits = {xla::ffi::Traits::kCmdBufferCompatible};
    return kTraits;
  }

  explicit Cuda(Context stream) : stream_(stream), tuning_(Device::current()) {}

  template <class Operation>
  void for_each_element(i64 members, i64 count, const Operation& operation) const {
    constexpr u32 kWarps = 16;  // blocks this short would else start more slowly than they end
    constexpr u64 kMostBlocks = 4096;
    const Grid grid{std::min(ceil_div(count, kWarps * kLanes), kMostBlocks), members, kWarps};
    launch(stream_, visit_elements<Operation>, grid, count, operation);
  }

  template <class View, class Operation>
  void for_each_slot(const View& view, i64 members, i64, const Operation& operation) const {
    const u32 shift = tuning_.team_shift(view, members, 1);
    launch(stream_, visit_slots<View, Operation>, grid_of_teams(view.hacks, shift, members), view,
           shift, operation);
  }

  template <class View, class T>
  void relayout(const View& view, i64 members, const Relayout<T>& operation) const {
    const u32 lines = Tuning::tile_lines<T>(view);
    const u32 shift = tuning_.relayout_team_shift(view, members, lines, operation.to_packed);
    const Grid grid{ceil_div(u64{view.hacks} << shift, kBlockWarps), members, kBlockWarps,
                    kBlockWarps * lines * kLanes * sizeof(T)};
    const auto kernel =
        operation.to_packed ? relayout_tiles<true, View, T> : relayout_tiles<false, View, T>;
    launch(stream_, kernel, grid, view, shift, lines, operation);
  }

  template <class View, class V, class X>
  void multiply(const View& view, i64 members, Product<V, X> product) const {
    if (view.columns == 0) product.x = product.output.out.template as<const X>();  // see DenseRows
    if (product.columns == 1) {
      multiply_by_vector(view, members, product);
    } else if constexpr (!std::is_same_v<V, One>) {
      const BlockTuning tuning(tuning_, view, members, product.columns, product.x,
                               product.output.out.template as<const X>());
      tuning.for_product([&]<class Load>(Load, Grouping grouping, const Grid& grid) {
        launch(stream_, multiply_block<Load, View, V, X>, grid, view, product, grouping);
      });
    }
    if constexpr (!std::is_same_v<View, Ell>) {
      Grid grid = grid_of_teams(view.split_rows * product.columns, 0, members);
      grid.starts_early = product.columns == 1;
      launch(stream_, add_pieces<View, V, X>, grid, view, product);
    }
  }

  template <class View, class V, class X>
  void sample(const View& view, i64 members, Sample<V, X> sample) const {
    if (view.columns == 0) sample.v = sample.u;  // see DenseRows
    if (sample.columns == 1) {
      const u32 shift = tuning_.team_shift(view, members, kBatchLines);
      return launch(stream_, sample_vectors<View, V, X>, grid_of_teams(view.hacks, shift, members),
                    view, shift, sample);
    }
    const BlockTuning tuning(tuning_, view, members, sample.columns, sample.u, sample.v);
    tuning.for_sample([&]<class Load>(Load, Grouping grouping, const Grid& grid) {
      launch(stream_, sample_blocks<Load, View, V, X>, grid, view, sample, grouping);
    });
  }

 private:
  static Grid grid_of_teams(u64 teams, u32 team_shift, i64 members, u32 least_warps = kBlockWarps) {
    const u32 block_warps = std::max(least_warps, 1u << team_shift);
    return {ceil_div(teams << team_shift, block_warps), members, block_warps};
  }

  template <class View, class V, class X>
  void multiply_by_vector(const View& view, i64 members, const Product<V, X>& product) const {
    if constexpr (kIsForwardHell<View, V>) {
      if (const u32 staged = tuning_.staged_columns<X>(view); staged && members == 1) {
        allow_all_shared_memory(multiply_staged_hacks<V, X>);
        const Grid grid{tuning_.multiprocessors(), 1, kStagedWarps<X>, staged * sizeof(X)};
        return launch(stream_, multiply_staged_hacks<V, X>, grid, view, product, staged);
      }
    }
    const Schedule schedule = tuning_.schedule(view, members, product);
    const u32 warps = tuning_.product_block_warps<V>(view);
    if (members == 1 && schedule.team_shift == 0 && is_shallow(view)) {
      const Grid grid = grid_of_teams(ceil_div(view.hacks, schedule.hacks_per_warp), 0, 1, warps);
      return launch(stream_, multiply_shallow_hacks<View, V, X>, grid, view, product, schedule);
    }
    Grid grid = grid_of_teams(view.hacks, schedule.team_shift, members, warps);
    if (schedule.team_shift > 0) grid.shared_bytes = grid.block_warps * kLanes * sizeof(SumOf<X>);
    launch(stream_, multiply_hacks<View, V, X>, grid, view, product, schedule);
  }

  cudaStream_t stream_;
  Tuning tuning_;
};

}  // namespace spgpu
