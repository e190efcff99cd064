// Moves elements between CSR order, which runs along rows, and storage order, which runs across
// them. Each warp turns its batch of lines in shared memory, so both sides move whole sectors.
#pragma once

#include "cuda/lines.cuh"

namespace spgpu {

inline constexpr u32 kRelayoutWarps = 4;

template <class View, class T>
__global__ void __maxnreg__(sizeof(T) <= 4 ? 48 : 80)
    relayout_lines(View views, u32 team_shift, Relayout<T> relayout) {
  constexpr u32 kLanesAtOnce = kLanes / kBatchLines;
  constexpr u32 kPitch = kLanes + kLanesAtOnce;  // keeps a turned read off shared banks
  __shared__ u32 all_positions[kRelayoutWarps][kBatchLines * kPitch];
  __shared__ T all_elements[kRelayoutWarps][kBatchLines * kPitch];
  const u32 thread = threadIdx.x % kLanes;
  u32* positions = all_positions[threadIdx.x / kLanes];
  T* elements = all_elements[threadIdx.x / kLanes];
  // Where a thread works at step i: across a line, or along the lines of a few lanes.
  const auto across = [&](int i) { return i * kPitch + thread; };
  const auto along = [&](int i) { return thread % kBatchLines * kPitch + thread / kBatchLines + i * kLanesAtOnce; };

  for_each_batch(views, team_shift, [&]<int Count>(const Lane<View>& lane, u32 line, const u32 (&offsets)[Count]) {
    const auto in_storage = [&](auto* packed, int i) {
      const u32 first = lane.hack.slot(line, lane.lane), stride = lane.hack.slot_stride;
      if constexpr (View::kMapped) {
        return packed + lane.view.packed_slot(lane.hack, first + i * stride);
      } else {
        return opaque(packed + first) + u64(i) * stride;
      }
    };
    const T* in = relayout.in[blockIdx.y];
    T* out = relayout.out[blockIdx.y];
    T moved[kBatchLines];
    if (!relayout.to_packed) {
#pragma unroll
      for (int i = 0; i < Count; ++i) moved[i] = read_only(in_storage(in, i));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kBatchLines; ++i) {
      const u32 position = lane.position(line + i);
      positions[across(i)] = i < Count && offsets[i] < lane.limit && position < relayout.entries ? position : kNone;
      if (i < Count && !relayout.to_packed) elements[across(i)] = moved[i];
    }
    __syncwarp();
    if (!relayout.to_packed) {
#pragma unroll
      for (int i = 0; i < kBatchLines; ++i) {
        if (const u32 position = positions[along(i)]; position != kNone) out[position] = elements[along(i)];
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kBatchLines; ++i) {
      const u32 position = positions[along(i)];
      moved[i] = position != kNone ? read_only(in + position) : T{};
    }
#pragma unroll
    for (int i = 0; i < kBatchLines; ++i) elements[along(i)] = moved[i];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (!View::kMapped || positions[across(i)] != kNone) *in_storage(out, i) = elements[across(i)];
    }
  });
}

}  // namespace spgpu
