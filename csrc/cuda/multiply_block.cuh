// The product with several columns on the GPU.
#pragma once

#include "cuda/groups.cuh"
#include "cuda/launch.cuh"

namespace spgpu {

// The columns are cut into tiles, one after the other, so that L2 has to hold x for one alone.
template <class Load, class View, class V, class X>
__global__ void __maxnreg__((kRegistersFor<Load, V, X>))
    multiply_block(View views, Product<V, X> product, Grouping grouping) {
  using Sum = SumOf<X>;
  constexpr int kWidth = Load::kWidth, kPacks = Load::kPacks, kLines = Load::kLines;
  const View view = views.member(blockIdx.y);
  const V* values = product.values[blockIdx.y];
  const u32 columns = product.columns, pack_stride = kWidth << grouping.group_shift;
  const u32 column = grouping.part() * kPacks * pack_stride + grouping.place_in_group() * kWidth;
  const auto has_pack = [&](int p) { return column + p * pack_stride < columns; };
  const auto* streamed = [&] {
    if constexpr (View::kMapped) {
      return view.map;
    } else {
      return values;
    }
  }();

  for_each_row(view, grouping, streamed, [&](const auto& share) {
    const Hack& hack = share.hack;
    DenseRows<X> x[kPacks];
    for (int p = 0; p < kPacks; ++p) {
      const u32 first = lesser(column + p * pack_stride, columns - kWidth);
      x[p] = DenseRows(product.x[blockIdx.y] + first, columns, hack);
    }
    Sum sums[kPacks][kWidth] = {};
    bool has_stray = false;
    share.template for_each_batch<kLines>(0, 1, [&](u32 slot, const u32* offsets, int left) {
      const auto* slots = opaque(streamed + slot);
      V factors[kLines];
      Pack<X, kWidth> packs[kLines][kPacks];
#pragma unroll
      for (int i = 0; i < kLines; ++i) {
        const auto word = i < left ? read_only(slots + u64(i) * hack.slot_stride)
                                   : std::remove_cvref_t<decltype(*slots)>{};
        if constexpr (View::kMapped) {
          factors[i] = read_only(values + view.follow_map(hack, word));
        } else {
          factors[i] = word;
        }
      }
#pragma unroll
      for (int i = 0; i < kLines; ++i) {
        for (int p = 0; p < kPacks; ++p) packs[i][p] = x[p].template load<kWidth>(offsets[i]);
      }
#pragma unroll
      for (int i = 0; i < kLines; ++i) {
        const bool stored = offsets[i] < hack.limit;
        has_stray |= !stored && View::is_stray(offsets[i]);
        for (int p = 0; p < kPacks; ++p) {
          for (int c = 0; c < kWidth; ++c) {
            const Sum sum =
                sums[p][c] + product.factor(factors[i]) * convert<Sum>(packs[i][p].elements[c]);
            sums[p][c] = stored ? sum : sums[p][c];
          }
        }
      }
    });

#pragma unroll 1
    for (u32 level = 0; level < share.share_shift; ++level) {
      for (auto& pack : sums) {
        for (Sum& sum : pack) sum += exchange(sum, grouping.group_size() << level);
      }
    }
    if (!share.is_first) return;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      for (Sum& sum : sums[p]) sum = has_stray ? not_a_number<Sum>() : sum;
      if (has_pack(p))
        product.deliver(view, blockIdx.y, share.h, share.row, column + p * pack_stride, sums[p]);
    }
  });
}

}  // namespace spgpu
