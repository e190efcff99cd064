// The GPU's loops: kernel launches on XLA's stream. They neither allocate nor synchronise, so
// XLA may capture them in a CUDA graph. Their shapes depend on sizes alone, never on timing.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "cuda/device.h"
#include "cuda/multiply.cuh"
#include "xla/ffi/api/ffi.h"

namespace spgpu {

template <class Operation>
__global__ void visit_elements(i64 count, Operation operation) {
  const i64 index = i64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count) operation(blockIdx.y, index);
}

template <class View, class Operation>
__global__ void __maxnreg__(64) visit_slots(View views, u32 team_shift, Operation operation) {
  const Teammate self(blockIdx.x, team_shift);
  if (self.team >= views.hacks) return;
  const View view = views.member(blockIdx.y);
  const Hack hack = view.hack(self.team);
  if (self.lane >= hack.lanes) return;
  walk_lane(view, self.team, hack, self.lane, self.part, 1u << team_shift,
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

  explicit Cuda(Context stream) : stream_(stream), device_(Device::current()) {}

  template <class Operation>
  void for_each_element(i64 members, i64 count, const Operation& operation) const {
    constexpr u32 kWarps = 16;  // blocks this short would else start more slowly than they end
    const Grid grid{ceil_div(count, kWarps * kLanes), members, kWarps};
    launch(stream_, visit_elements<Operation>, grid, count, operation);
  }

  template <class View, class Operation>
  void for_each_slot(const View& view, i64 members, i64, const Operation& operation) const {
    const u32 shift = team_shift(view, members, 1);
    launch(stream_, visit_slots<View, Operation>, grid_of_teams(view.hacks, shift, members), view,
           shift, operation);
  }

  template <class View, class V, class X>
  void multiply(const View& view, i64 members, const Product<V, X>& product) const {
    const bool shallow = view.slots <= u64{view.hacks} * kLanes * kShallowDepth &&
                         team_shift(view, 1, kLinesInFlight<1, X>) == 0;
    if (product.columns > 1) {
      multiply_tiled<kTile<X>>(view, members, product);
    } else if (members > 1 || !shallow) {
      multiply_tiled<1>(view, members, product);
    } else {
      // A second hack's header comes with the first's, which halves the waits for one.
      const bool pairs = !std::is_same_v<View, Ell> && view.hacks >= 4 * device_.resident_warps();
      const u32 hacks_per_warp = pairs ? 2 : 1;
      const Grid grid = grid_of_teams(ceil_div(view.hacks, hacks_per_warp), 0, 1);
      const Schedule schedule{0, hacks_per_warp, kept_share(view, 1, product)};
      launch(stream_, multiply_shallow_hacks<View, V, X>, grid, view, product, schedule);
    }
    if constexpr (!std::is_same_v<View, Ell>) {
      Grid grid = grid_of_teams(view.split_rows * product.columns, 0, members);
      grid.starts_early = true;
      launch(stream_, add_pieces<View, V, X>, grid, view, product);
    }
  }

 private:
  static constexpr u32 kBlockWarps = 4;
  static constexpr u32 kMostTeamShift = 5;  // a block holds 32 warps at most
  static constexpr u32 kShallowDepth = 10;  // on average

  static Grid grid_of_teams(u64 teams, u32 team_shift, i64 members) {
    const u32 block_warps = std::max(kBlockWarps, 1u << team_shift);
    return {ceil_div(teams << team_shift, block_warps), members, block_warps};
  }

  // 1 << this many warps share each hack: up to half of what the GPU holds, while each still gets
  // `lines` lines of the deepest hack.
  u32 team_shift(const PatternView& view, u64 copies, u64 lines) const {
    u32 shift = 0;
    while (shift < kMostTeamShift && (lines << shift) < view.depth &&
           (view.hacks * copies << (shift + 1)) <= device_.resident_warps() / 2) {
      ++shift;
    }
    return shift;
  }

  // Products come in long series, so the L2 that the vectors leave free holds part of the matrix
  // from one to the next. Less than half of L2 serves for this, as it keeps most data twice.
  template <class V, class X>
  u32 kept_share(const PatternView& view, i64 members, const Product<V, X>& product) const {
    if (product.columns > kTile<X>) return kNone;  // every tile reads it
    const double vectors = (double(view.rows) + view.columns) * product.columns * sizeof(X);
    const double room = 0.45 * device_.properties.l2CacheSize / members - 3 * vectors;
    const double matrix = double(view.slots) * sizeof(V) + view.index_bytes + 1;
    return std::clamp(room / matrix, 0.0, 1.0) * kNone;
  }

  template <int Tile, class View, class V, class X>
  void multiply_tiled(const View& view, i64 members, const Product<V, X>& product) const {
    const u64 tiles = ceil_div(product.columns, Tile);
    const u32 shift = team_shift(view, members * tiles, kLinesInFlight<Tile, X>);
    Grid grid = grid_of_teams(view.hacks, shift, members);
    grid.blocks *= tiles;
    if (shift > 0) grid.shared_bytes = grid.block_warps * kLanes * Tile * sizeof(SumOf<X>);
    const Schedule schedule{shift, 1, kept_share(view, members, product)};
    launch(stream_, multiply_hacks<Tile, View, V, X>, grid, view, product, schedule);
  }

  cudaStream_t stream_;
  const Device& device_;
};

}  // namespace spgpu
