// The product with one vector on one CPU thread. It takes a few lanes at a time, so their sums stay
// in registers.
#pragma once

#include <algorithm>

#include "cpu/prefetch.h"
#include "operations.h"

namespace spgpu {

// One hack's operands.
template <class View, class V, class X>
struct HackProduct {
  using Sum = SumOf<X>;

  const View& view;
  const Hack& hack;
  const Product<V, X>& product;
  const V* values;
  const X* x;
  Lookahead<View, V> ahead;

  // One pass down the hack, which sums `Lanes` lanes from `first` on.
  template <int Lanes, class Offset, class BlockLane>
  SPGPU_INLINE void sum_lanes(const Offset* block, u32 first, BlockLane block_lane,
                              Sum* out) const {
    Sum sums[Lanes] = {};
    size_t lanes[Lanes];
    for (int i = 0; i < Lanes; ++i) lanes[i] = block_lane(first + size_t(i));
    const Offset* offsets = block;
    size_t slot = hack.slot(0, first);
    for (u32 line = 0; line < hack.depth; ++line) {
      ahead.template fetch<Lanes>(block, first, line);
#pragma GCC unroll 8
      for (int i = 0; i < Lanes; ++i) add_entry(offsets[lanes[i]], slot + i, sums[i]);
      offsets += hack.block_stride;
      slot += hack.slot_stride;
    }
    std::copy_n(sums, Lanes, out);
  }

  SPGPU_INLINE void add_entry(u32 offset, size_t slot, Sum& sum) const {
    if (offset < hack.limit) [[likely]] {
      const V value = read_only(values + (View::kMapped ? view.packed_slot(hack, slot) : slot));
      sum += product.factor(value) * convert<Sum>(x[offset]);
    } else if (View::is_stray(offset)) {
      sum = not_a_number<Sum>();
    }
  }
};

template <class View, class V, class X>
SPGPU_INLINE void multiply_hack(const View& view, u32 member, u32 h, const Product<V, X>& product) {
  constexpr int kLanesAtOnce = kIsComplex<X> ? 4 : 8;
  const Hack hack = view.hack(h);
  const V* values = product.values[member];
  const HackProduct<View, V, X> work{
      view, hack, product, values, product.x[member] + hack.base, {view, h, hack, values}};

  SumOf<X> sums[kLanes];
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
    for (u32 i = 0; i < lanes; ++i) sums[i] = sums[2 * i] + sums[2 * i + 1];
  }
  for (u32 seat = 0; seat < hack.seat(hack.lanes); ++seat) {
    product.deliver(view, member, h, view.row(h, seat), 0, sums[seat]);
  }
}

// It takes copies, which no store can alias. Inlined, it would spill its sums.
template <class View, class V, class X>
[[gnu::noinline]] void multiply_vector(const View view, u32 member, u32 begin, u32 end,
                                       Product<V, X> product) {
  product.columns = 1;
  for (u32 h = begin; h < end; ++h) multiply_hack(view, member, h, product);
}

}  // namespace spgpu
