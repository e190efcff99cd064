// The product on the GPU: a thread for each lane of a hack.
#pragma once

#include "operations.h"

namespace spgpu {

inline constexpr u32 kBlockWarps = 8;
inline constexpr u32 kBlockThreads = kBlockWarps * kLanes;

// Columns of a block that one thread serves: one 32-byte memory sector.
template <class X>
inline constexpr int kTile = 32 / sizeof(SumOf<X>);

// Lines whose loads a thread issues before it uses the first.
template <int Tile, class X>
inline constexpr u32 kLinesInFlight = Tile > 1 ? 2 : sizeof(X) > 8 ? 4 : 8;

// A thread's place when 1 << team_shift neighbouring warps share each hack.
struct Teammate {
  u32 hack, part, lane;

  __device__ Teammate(u32 block, u32 team_shift) {
    const u32 warp = threadIdx.x / kLanes;
    hack = block * (kBlockWarps >> team_shift) + (warp >> team_shift);
    part = warp & ((1u << team_shift) - 1);
    lane = threadIdx.x % kLanes;
  }
};

// Sums over each group of 1 << spread neighbouring lanes, in a fixed order.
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

// Leaves the sum over a team's warps with its first. Every thread of the block must call it.
template <int Tile, class Sum>
__device__ __forceinline__ void sum_team(Sum (&sums)[Tile], u32 part, u32 team_shift) {
  __shared__ Sum shared[Tile][kBlockThreads];
  for (int c = 0; c < Tile; ++c) shared[c][threadIdx.x] = sums[c];
  __syncthreads();
  if (part != 0) return;
#pragma unroll 1
  for (u32 other = 1; other < 1u << team_shift; ++other) {
    for (int c = 0; c < Tile; ++c) sums[c] += shared[c][threadIdx.x + other * kLanes];
  }
}

template <int Tile, class View, class V, class X>
__global__ void __launch_bounds__(kBlockThreads)
    multiply_hacks(View views, u32 team_shift, Product<V, X> product) {
  using Sum = SumOf<X>;
  constexpr u32 kLines = kLinesInFlight<Tile, X>;
  if constexpr (Tile == 1) product.columns = 1;
  const i64 columns = product.columns;
  const u32 tiles = ceil_div(columns, Tile);
  const i64 first_column = i64{blockIdx.x % tiles} * Tile;
  const int width = lesser<i64>(Tile, columns - first_column);

  const i64 member = blockIdx.y;
  const View view = views.member(member);
  const Teammate self(blockIdx.x / tiles, team_shift);
  const u32 h = lesser(self.hack, view.hacks - 1);
  const Hack hack = view.hack(h);
  const u32 row = view.row(h, hack.seat(self.lane));
  const bool idle = self.hack >= view.hacks || self.lane >= hack.lanes;
  const u32 depth = idle ? 0 : hack.depth;

  Sum sums[Tile] = {};
  const V* values = product.values[member];
  const X* x = product.x[member] + hack.base * columns + first_column;
  hack.with_offsets([&](const auto* block) {
    block += hack.block_lane(self.lane);
    for (u32 first = self.part * kLines; first < depth; first += kLines << team_shift) {
      u32 offsets[kLines];
      V factors[kLines];
      X gathered[kLines][Tile];
#pragma unroll
      for (u32 i = 0; i < kLines; ++i) {
        const u32 line = first + i;
        offsets[i] = line < depth ? __ldg(block + line * hack.block_stride) : kNone;
        factors[i] = line < depth ? values[view.packed_slot(hack.slot(line, self.lane))] : V{};
      }
#pragma unroll
      for (u32 i = 0; i < kLines; ++i) {
        for (int c = 0; c < Tile; ++c) {
          gathered[i][c] = offsets[i] < hack.limit && c < width ? x[offsets[i] * columns + c] : X{};
        }
      }
#pragma unroll
      for (u32 i = 0; i < kLines; ++i) {
        const Sum absent = View::is_stray(offsets[i]) ? not_a_number<Sum>() : Sum{};
        const Sum factor = offsets[i] < hack.limit ? product.factor(factors[i]) : absent;
        for (int c = 0; c < Tile; ++c) sums[c] += factor * convert<Sum>(gathered[i][c]);
      }
    }
  });

  if (team_shift > 0) sum_team(sums, self.part, team_shift);
  for (int c = 0; c < Tile; ++c) sums[c] = sum_lanes(sums[c], hack.spread);
  if (idle || self.part != 0 || hack.turn(self.lane) != 0) return;
  for (int c = 0; c < Tile; ++c) {
    if (c < width) product.deliver(view, member, h, row, first_column + c, sums[c]);
  }
}

// A warp for each column of each split row.
template <class View, class V, class X>
__global__ void __launch_bounds__(kBlockThreads) add_pieces(View views, Product<V, X> product) {
  const i64 index = i64{blockIdx.x} * kBlockWarps + threadIdx.x / kLanes;
  const u32 lane = threadIdx.x % kLanes;
  if (index >= views.split_rows * product.columns) return;
  const View view = views.member(blockIdx.y);
  const i64 row = index / product.columns, column = index % product.columns;
  const auto part = product.sum_pieces(view, blockIdx.y, row, column, lane, kLanes);
  const auto sum = sum_lanes(part, kMaxSpread);
  if (lane == 0) product.deliver_split_row(view, blockIdx.y, row, column, sum);
}

}  // namespace spgpu
