// The sampled product on the GPU.
#pragma once

#include "cuda/groups.cuh"
#include "cuda/lines.cuh"

namespace spgpu {

template <class View, class V, class X>
__global__ void __maxnreg__(sizeof(X) <= 4   ? 40
                            : sizeof(X) == 8 ? 48
                                             : 64)
    sample_vectors(View views, u32 team_shift, Sample<V, X> sample) {
  using Sum = SumOf<X>;
  with_own_lane(views, team_shift, [&](const Lane<View>& lane, u32 part) {
    const Hack& hack = lane.hack;
    const X u = read_only(sample.u[blockIdx.y] + lesser(lane.row, views.rows - 1));
    const DenseRows v(sample.v[blockIdx.y], 1, hack);
    const auto sample_lines = [&]<int Count>(u32 line, const u32(&offsets)[Count]) {
      X gathered[Count];
#pragma unroll
      for (int i = 0; i < Count; ++i) gathered[i] = v.template load<1>(offsets[i]).elements[0];
      V* out = opaque(sample.out[blockIdx.y] + hack.slot(line, lane.lane));
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const Sum sum = offsets[i] < lane.limit ? convert<Sum>(u) * convert<Sum>(gathered[i])
                                                : sample.without_entry(View::is_stray(offsets[i]));
        write_only(out + u64(i) * hack.slot_stride, convert<V>(sum));
      }
    };
    with_offsets_in_batches(lane, part * kBatchLines, hack.depth, kBatchLines << team_shift,
                            sample_lines);
  });
}

// Adds up each of a group's `Count` sums, and calls `store(index, total)` for each on one of its
// threads. While there are several, a thread hands half of them over in place of sharing all.
template <int Count, class Sum, class Store>
__device__ __forceinline__ void sum_group(const Sum (&sums)[Count], u32 group_size, Store&& store,
                                          u32 distance = 1, u32 first = 0) {
  if constexpr (Count == 1) {
    Sum sum = sums[0];
#pragma unroll 1
    for (u32 further = distance; further < group_size; further *= 2) sum += exchange(sum, further);
    if ((threadIdx.x & (group_size - 1)) < distance) store(first, sum);
  } else if (distance == group_size) {
    for (int i = 0; i < Count; ++i) store(first + i, sums[i]);
  } else {
    constexpr int kHalf = Count / 2;
    Sum kept[kHalf];
    for (int i = 0; i < kHalf; ++i) kept[i] = sum_one_of(sums[i], sums[kHalf + i], distance);
    sum_group(kept, group_size, store, 2 * distance, first + bool(threadIdx.x & distance) * kHalf);
  }
}

// A hack's batches of lines are dealt round to `grouping.parts` blocks.
template <class Load, class View, class V, class X>
__global__ void __maxnreg__((kRegistersFor<Load, V, X>))
    sample_blocks(View views, Sample<V, X> sample, Grouping grouping) {
  using Sum = SumOf<X>;
  constexpr int kWidth = Load::kWidth, kPacks = Load::kPacks, kLines = Load::kLines;
  const View view = views.member(blockIdx.y);
  const u32 columns = sample.columns, pack_stride = kWidth << grouping.group_shift;
  V* out = sample.out[blockIdx.y];

  for_each_row(view, grouping, static_cast<V*>(nullptr), [&](const auto& share) {
    const Hack& hack = share.hack;
    const u32 limit = share.row < view.rows ? hack.limit : 0;
    const X* u = opaque(sample.u[blockIdx.y] + u64{lesser(share.row, view.rows - 1)} * columns);
    const auto sample_lines = [&](u32 slot, const u32* offsets, int left) {
      Sum sums[kLines] = {};
#pragma unroll 1
      for (u32 column = grouping.place_in_group() * kWidth; column < columns;
           column += kPacks * pack_stride) {
        Pack<X, kWidth> own[kPacks], others[kPacks][kLines];
        DenseRows<X> v[kPacks];
#pragma unroll
        for (int p = 0; p < kPacks; ++p) {
          const u32 first = lesser(column + p * pack_stride, columns - kWidth);
          v[p] = DenseRows(sample.v[blockIdx.y] + first, columns, hack);
          own[p] = read_only(reinterpret_cast<const Pack<X, kWidth>*>(u + first));
        }
        // A row's packs go together, while L1 still has its sectors.
#pragma unroll
        for (int i = 0; i < kLines; ++i) {
          for (int p = 0; p < kPacks; ++p) others[p][i] = v[p].template load<kWidth>(offsets[i]);
        }
#pragma unroll
        for (int p = 0; p < kPacks; ++p) {
          for (int i = 0; i < kLines; ++i) {
            Sum sum = sums[i];
            for (int c = 0; c < kWidth; ++c) {
              sum += convert<Sum>(own[p].elements[c]) * convert<Sum>(others[p][i].elements[c]);
            }
            sums[i] = p == 0 || column + p * pack_stride < columns ? sum : sums[i];
          }
        }
      }
#pragma unroll
      for (int i = 0; i < kLines; ++i) {
        if (offsets[i] >= limit) sums[i] = sample.without_entry(View::is_stray(offsets[i]));
      }
      sum_group(sums, grouping.group_size(), [&](int i, Sum sum) {
        if (i < left) out[slot + i * hack.slot_stride] = convert<V>(sum);
      });
    };
    share.template for_each_batch<kLines>(grouping.part(), grouping.parts, sample_lines);
  });
}

}  // namespace spgpu
