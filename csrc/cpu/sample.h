// The sampled product on one CPU thread.
#pragma once

#include "cpu/lanes.h"
#include "operations.h"

namespace spgpu {

// Keeps separate sums for neighbouring columns, so that the compiler may vectorise.
template <class X>
SPGPU_INLINE SumOf<X> dot(const X* left, const X* right, i64 columns) {
  using Sum = SumOf<X>;
  constexpr int kWidth = 32 / sizeof(Sum);
  Sum total{};
  i64 column = 0;
  if (columns >= kWidth) {
    Sum sums[kWidth] = {};
    for (; column + kWidth <= columns; column += kWidth) {
      for (int c = 0; c < kWidth; ++c) {
        sums[c] += convert<Sum>(left[column + c]) * convert<Sum>(right[column + c]);
      }
    }
    for (int half = kWidth / 2; half > 0; half /= 2) {
      for (int c = 0; c < half; ++c) sums[c] += sums[half + c];
    }
    total = sums[0];
  }
  for (; column < columns; ++column)
    total += convert<Sum>(left[column]) * convert<Sum>(right[column]);
  return total;
}

template <class View, class V, class X>
SPGPU_INLINE void sample_hack(const View& view, u32 member, u32 h, const Sample<V, X>& sample,
                              i64 columns) {
  const Hack hack = view.hack(h);
  const X* v = sample.v[member] + hack.base * columns;
  const X* lefts[kLanes];
  const Lanes lanes(view, h, hack);
  for (u32 lane = 0; lane < hack.lanes; ++lane) {
    lefts[lane] = sample.u[member] + lesser(lanes.rows[lane], view.rows) * columns;
  }
  hack.with_offsets([&](const auto* offsets) __attribute__((always_inline)) {
    for (u32 line = 0; line < hack.depth; ++line, offsets += hack.block_stride) {
      V* out = sample.out[member] + hack.slot(line, 0);
      for (u32 lane = 0; lane < hack.lanes; ++lane) {
        const u32 offset = offsets[lanes.in_block[lane]];
        out[lane] =
            convert<V>(offset < lanes.limits[lane] ? dot(lefts[lane], v + offset * columns, columns)
                                                   : sample.without_entry(View::is_stray(offset)));
      }
    }
  });
}

// It takes copies, which no store can alias.
template <class View, class V, class X>
[[gnu::noinline]] void sample_hacks(const View view, u32 member, u32 begin, u32 end,
                                    const Sample<V, X> sample) {
  for (u32 h = begin; h < end; ++h) {
    if (sample.columns == 1) {
      sample_hack(view, member, h, sample, 1);
    } else {
      sample_hack(view, member, h, sample, sample.columns);
    }
  }
}

}  // namespace spgpu
