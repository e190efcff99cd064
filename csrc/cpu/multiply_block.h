// The product with several columns on one CPU thread: a row at a time, with the sums for a tile of
// columns in registers.
#pragma once

#include "cpu/prefetch.h"
#include "operations.h"

namespace spgpu {

// Multiplies one row by the columns from `column` on: in tiles of `Tile`, then in narrower ones.
template <int Tile, class Offset, class View, class V, class X>
SPGPU_INLINE void multiply_row(const View& view, u32 member, u32 h, const Hack& hack, u32 seat,
                               const Offset* block, const Lookahead<View, V>& ahead,
                               const Product<V, X>& product, i64 column) {
  using Sum = SumOf<X>;
  const i64 columns = product.columns;
  const V* values = product.values[member];
  for (; column + Tile <= columns; column += Tile) {
    const X* x = product.x[member] + hack.base * columns + column;
    Sum sums[Tile] = {};
    bool has_stray = false;
    for (u32 lane = seat << hack.spread; lane < (seat + 1) << hack.spread; ++lane) {
      const Offset* offsets = block + hack.block_lane(lane);
      for (u32 line = 0; line < hack.depth; ++line, offsets += hack.block_stride) {
        ahead.template fetch<1>(block, lane, line);
        if (*offsets >= hack.limit) [[unlikely]] {
          has_stray |= View::is_stray(*offsets);
          continue;
        }
        const Sum factor = product.factor(values[view.packed_slot(hack, hack.slot(line, lane))]);
        const X* row = x + *offsets * columns;
#pragma omp simd
        for (int c = 0; c < Tile; ++c) sums[c] += factor * convert<Sum>(row[c]);
      }
    }
    if (has_stray) std::fill_n(sums, Tile, not_a_number<Sum>());
    product.deliver(view, member, h, view.row(h, seat), column, sums);
  }
  if constexpr (Tile > 1) {
    if (column < columns)
      multiply_row<Tile / 2>(view, member, h, hack, seat, block, ahead, product, column);
  }
}

// It takes copies, which no store can alias.
template <class View, class V, class X>
[[gnu::noinline]] void multiply_block(const View view, u32 member, u32 begin, u32 end,
                                      const Product<V, X> product) {
  constexpr int kWidestTile = 256 / sizeof(SumOf<X>);  // half of AVX's registers
  for (u32 h = begin; h < end; ++h) {
    const Hack hack = view.hack(h);
    const Lookahead ahead(view, h, hack, product.values[member]);
    hack.with_offsets([&](const auto* block) __attribute__((always_inline)) {
      for (u32 seat = 0; seat < hack.seat(hack.lanes); ++seat) {
        multiply_row<kWidestTile>(view, member, h, hack, seat, block, ahead, product, 0);
      }
    });
  }
}

}  // namespace spgpu
