// The product on one CPU thread. It takes a few lanes at a time, so their sums stay in registers.
#pragma once

#include <algorithm>

#include "operations.h"

namespace spgpu {

// Columns of a block that one pass over a hack serves.
inline constexpr int kCpuTile = 8;

// How far past a hack its passes prefetch. The hardware does not follow them.
inline constexpr size_t kSlotsAhead = 256;

// One hack's operands, for `Tile` columns of x.
template <int Tile, class View, class V, class X>
struct HackProduct {
  using Sum = SumOf<X>;

  const View& view;
  const Hack& hack;
  const Product<V, X>& product;
  const V* values;
  const X* x;
  i64 columns;

  // One pass down the hack, which sums `Lanes` lanes from `first` on.
  template <int Lanes, class Offset, class BlockLane>
  SPGPU_INLINE void sum_lanes(const Offset* block, u32 first, BlockLane block_lane,
                              Sum (*out)[Tile]) const {
    Sum sums[Lanes][Tile] = {};
    size_t lanes[Lanes];
    for (int i = 0; i < Lanes; ++i) lanes[i] = block_lane(first + size_t(i));
    const Offset* offsets = block;
    size_t slot = hack.slot(0, first);
    // Between them, the passes cover a stretch as long as the hack, in order.
    constexpr bool kStrided = std::is_same_v<View, Ell>;
    size_t ahead = kSlotsAhead + (kStrided ? first : size_t{hack.depth} * (kLanes + first));
    for (u32 line = 0; line < hack.depth; ++line) {
      prefetch<Lanes>(block, ahead);
#pragma GCC unroll 8
      for (int i = 0; i < Lanes; ++i) add_entry(offsets[lanes[i]], slot + i, sums[i]);
      offsets += hack.block_stride;
      slot += hack.slot_stride;
      ahead += kStrided ? hack.slot_stride : Lanes;
    }
    for (int i = 0; i < Lanes; ++i) std::copy_n(sums[i], Tile, out[i]);
  }

  template <int Lanes, class Offset>
  SPGPU_INLINE void prefetch(const Offset* block, size_t ahead) const {
    __builtin_prefetch(block + ahead);
    if constexpr (View::kMapped) {
      const size_t slot = std::min<size_t>(hack.first_slot + ahead, view.map_lines * kLanes - Lanes);
      __builtin_prefetch(view.map + slot + kSlotsAhead);
      for (int i = 0; i < Lanes; ++i) __builtin_prefetch(values + hack.map_base + view.map[slot + i]);
    } else {
      __builtin_prefetch(values + hack.first_slot + ahead);
    }
  }

  SPGPU_INLINE void add_entry(u32 offset, size_t slot, Sum (&sums)[Tile]) const {
    if (offset < hack.limit) [[likely]] {
      const auto factor = product.factor(read_only(values + (View::kMapped ? view.packed_slot(hack, slot) : slot)));
      for (int c = 0; c < Tile; ++c) sums[c] += factor * convert<Sum>(x[offset * columns + c]);
    } else if (View::is_stray(offset)) {
      std::fill_n(sums, Tile, not_a_number<Sum>());
    }
  }
};

// Multiplies one hack by `Tile` columns from `first_column` on.
template <int Tile, class View, class V, class X>
SPGPU_INLINE void multiply_tile(const View& view, u32 member, u32 h, const Hack& hack,
                                const Product<V, X>& product, i64 first_column) {
  using Sum = SumOf<X>;
  const i64 columns = product.columns;
  constexpr int kLanesAtOnce = Tile > 1 ? 1 : kIsComplex<X> ? 4 : 8;
  const X* x = product.x[member] + hack.base * columns + first_column;
  const HackProduct<Tile, View, V, X> work{view, hack, product, product.values[member], x, columns};

  Sum sums[kLanes][Tile];
  hack.with_offsets([&](const auto* block) __attribute__((always_inline)) {
    const auto own = [](size_t lane) { return lane; };
    const auto shared = [&](u32 lane) { return hack.block_lane(lane); };
    u32 lane = 0;
    for (; lane + kLanesAtOnce <= hack.lanes; lane += kLanesAtOnce) {
      if (hack.block_stride >= hack.lanes) {
        work.template sum_lanes<kLanesAtOnce>(block, lane, own, sums + lane);
      } else {
        work.template sum_lanes<kLanesAtOnce>(block, lane, shared, sums + lane);
      }
    }
    for (; lane < hack.lanes; ++lane) work.template sum_lanes<1>(block, lane, own, sums + lane);
  });

  // Leaves each row's sum in the place of its seat.
  for (u32 lanes = kLanes / 2; lanes >= kLanes >> hack.spread; lanes /= 2) {
    for (u32 i = 0; i < lanes; ++i) {
      for (int c = 0; c < Tile; ++c) sums[i][c] = sums[2 * i][c] + sums[2 * i + 1][c];
    }
  }
  for (u32 seat = 0; seat < hack.seat(hack.lanes); ++seat) {
    const u32 row = view.row(h, seat);
    for (int c = 0; c < Tile; ++c) {
      product.deliver(view, member, h, row, first_column + c, sums[seat][c]);
    }
  }
}

// These two take copies, which no store can alias. Inlined, they would spill their sums.

template <class View, class V, class X>
[[gnu::noinline]] void multiply_vector(const View view, u32 member, u32 begin, u32 end,
                                       Product<V, X> product) {
  product.columns = 1;
  for (u32 h = begin; h < end; ++h) multiply_tile<1>(view, member, h, view.hack(h), product, 0);
}

template <class View, class V, class X>
[[gnu::noinline]] void multiply_block(const View view, u32 member, u32 begin, u32 end,
                                      const Product<V, X> product) {
  for (u32 h = begin; h < end; ++h) {
    const Hack hack = view.hack(h);
    i64 column = 0;
    for (; column + kCpuTile <= product.columns; column += kCpuTile) {
      multiply_tile<kCpuTile>(view, member, h, hack, product, column);
    }
    for (; column < product.columns; ++column)
      multiply_tile<1>(view, member, h, hack, product, column);
  }
}

}  // namespace spgpu
