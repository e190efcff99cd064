// The walk of the kernels that treat slots one by one: a thread for each lane of a hack.
#pragma once

#include "cuda/streaming.cuh"
#include "cuda/team.cuh"
#include "operations.h"

namespace spgpu {

template <class View, class Operation>
__global__ void __maxnreg__(64) visit_slots(View views, u32 team_shift, Operation operation) {
  const Teammate self(blockIdx.x, team_shift);
  if (self.team >= views.hacks) return;
  const View view = views.member(blockIdx.y);
  const Hack hack = view.hack(self.team);
  if (self.lane >= hack.lanes) return;
  Lane(view, self.team, hack, self.lane).walk(self.part, 1u << team_shift, [&](Slot slot) {
    operation(blockIdx.y, slot);
  });
}

// The next `Count` offsets of a lane, of which `left` exist. The others are kNone.
template <int Count, class Offset>
__device__ __forceinline__ void load_offsets(u32 (&offsets)[Count], const Offset* first, u32 stride,
                                             int left) {
  first = opaque(first);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    offsets[i] = i < left ? read_only(first + u64(i) * stride) : kNone;
  }
}

// A dense operand, as the offsets of one hack index it. Padding reads its first row, as a load that
// may be skipped costs more than one that is ignored. So it must have a row.
template <class X>
class DenseRows {
 public:
  DenseRows() = default;

  __device__ DenseRows(const X* data, u32 columns, const Hack& hack)
      : first_(opaque(
            reinterpret_cast<const char*>(data + u64{hack.limit ? hack.base : 0} * columns))),
        row_bytes_(columns * sizeof(X)),
        limit_(hack.limit) {}

  template <int Width>
  __device__ Pack<X, Width> load(u32 offset) const {
    const char* row = first_ + u64{offset < limit_ ? offset : 0} * row_bytes_;
    return read_only(reinterpret_cast<const Pack<X, Width>*>(row));
  }

 private:
  const char* first_;
  u32 row_bytes_, limit_;
};

// Lines whose loads a thread issues together.
inline constexpr int kBatchLines = 8;

// Calls `run` with `count` as a constant, or with `Most` for more.
template <int Least, int Most, class Run>
__device__ __forceinline__ void with_constant(int count, Run&& run) {
  constexpr int kMiddle = (Least + Most) / 2;
  if constexpr (Least == Most) {
    run(std::integral_constant<int, Least>());
  } else if (count <= kMiddle) {
    with_constant<Least, kMiddle>(count, run);
  } else {
    with_constant<kMiddle + 1, Most>(count, run);
  }
}

// Calls `visit(line, count)` with the batches that start every `step` lines in [first, end).
template <class Visit>
__device__ __forceinline__ void in_batches(u32 first, u32 end, u32 step, Visit&& visit) {
#pragma unroll 1
  for (u32 line = first; line < end; line += step) {
    with_constant<1, kBatchLines>(end - line, [&](auto count) { visit(line, count); });
  }
}

// The same, but `visit(line, offsets)` gets a lane's offsets.
template <class View, class Visit>
__device__ __forceinline__ void with_offsets_in_batches(const Lane<View>& lane, u32 first, u32 end,
                                                        u32 step, Visit&& visit) {
  const Hack& hack = lane.hack;
  hack.with_offsets([&](const auto* block) {
    block += hack.block_lane(lane.lane);
    in_batches(first, end, step, [&]<int Count>(u32 line, std::integral_constant<int, Count>) {
      u32 offsets[Count];
      load_offsets(offsets, block + line * hack.block_stride, hack.block_stride, Count);
      visit(line, offsets);
    });
  });
}

// Calls `visit(lane, part)` with this thread's lane and its warp's place in the hack's team. The
// whole warp makes the call: a thread without a lane repeats the work of the last one.
template <class View, class Visit>
__device__ __forceinline__ void with_own_lane(const View& views, u32 team_shift, Visit&& visit) {
  const Teammate self(blockIdx.x, team_shift);
  if (self.team >= views.hacks) return;
  const View view = views.member(blockIdx.y);
  const Hack hack = view.hack(self.team);
  visit(Lane(view, self.team, hack, lesser(self.lane, hack.lanes - 1)), self.part);
}

}  // namespace spgpu
