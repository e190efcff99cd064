// The product on one CPU thread. It goes through a hack line by line, as memory holds it.
#pragma once

#include "operations.h"

namespace spgpu {

// Columns of a block that one pass over a hack serves.
inline constexpr int kCpuTile = 8;

// Multiplies one hack by `Tile` columns from `first_column` on.
template <int Tile, class View, class V, class X>
SPGPU_INLINE void multiply_tile(const View& view, i64 member, u32 h, const Hack& hack,
                                const Product<V, X>& product, i64 columns, i64 first_column) {
  using Sum = SumOf<X>;
  const V* values = product.values[member];
  const X* x = product.x[member] + hack.base * columns + first_column;

  Sum sums[kLanes][Tile] = {};
  const auto add_lines = [&](const auto* offsets, auto block_lane) {
    for (u32 line = 0; line < hack.depth; ++line, offsets += hack.block_stride) {
      const size_t first_slot = hack.slot(line, 0);
      for (size_t lane = 0; lane < hack.lanes; ++lane) {
        const u32 offset = offsets[block_lane(lane)];
        if (offset < hack.limit) [[likely]] {
          const Sum factor = product.factor(values[view.packed_slot(first_slot + lane)]);
          for (int c = 0; c < Tile; ++c) {
            sums[lane][c] += factor * convert<Sum>(x[offset * columns + c]);
          }
        } else if (View::is_stray(offset)) {
          for (Sum& sum : sums[lane]) sum = not_a_number<Sum>();
        }
      }
    }
  };
  hack.with_offsets([&](const auto* offsets) {
    if (hack.block_stride >= hack.lanes) return add_lines(offsets, [](size_t lane) { return lane; });
    u32 block_lanes[kLanes];
    for (u32 lane = 0; lane < kLanes; ++lane) block_lanes[lane] = hack.block_lane(lane);
    add_lines(offsets, [&](size_t lane) { return block_lanes[lane]; });
  });

  const u32 lanes_per_row = 1u << hack.spread;
  for (u32 lane = 0; lane < hack.lanes; lane += lanes_per_row) {
    const u32 row = view.row(h, hack.seat(lane));
    for (int c = 0; c < Tile; ++c) {
      Sum sum = sums[lane][c];
      for (u32 turn = 1; turn < lanes_per_row; ++turn) sum += sums[lane + turn][c];
      product.deliver(view, member, h, row, first_column + c, sum);
    }
  }
}

template <class View, class V, class X>
void multiply_hacks(const View view, i64 member, u32 begin, u32 end, const Product<V, X> product) {
  const i64 columns = product.columns;
  for (u32 h = begin; h < end; ++h) {
    const Hack hack = view.hack(h);
    if (columns == 1) {
      multiply_tile<1>(view, member, h, hack, product, 1, 0);
      continue;
    }
    i64 column = 0;
    for (; column + kCpuTile <= columns; column += kCpuTile) {
      multiply_tile<kCpuTile>(view, member, h, hack, product, columns, column);
    }
    for (; column < columns; ++column) {
      multiply_tile<1>(view, member, h, hack, product, columns, column);
    }
  }
}

}  // namespace spgpu
