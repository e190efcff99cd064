// Moves elements between CSR order, which runs along rows, and storage order, which runs across
// them. Each warp turns a tile of lines in shared memory, so both sides move long runs.
#pragma once

#include "cuda/lines.cuh"

namespace spgpu {

// Some lines of a hack in shared memory: 32 at most. The whole warp makes each call.
template <class T>
class Tile {
 public:
  __device__ Tile(T* cells, const Hack& hack, u32 lines)
      : cells_(cells), hack_(hack), run_(lines << hack.spread), inverse_(((1u << kShift) - 1) / run_ + 1) {}

  // Each line is rotated, which keeps a walk along a row off shared banks.
  __device__ T& at(u32 line, u32 lane) const {
    return cells_[line * kLanes + (lane + (line << hack_.spread)) % kLanes];
  }

  struct Place {
    T& cell;
    u32 position;  // kNone for padding
  };

  // This thread's place at a step of the walk in CSR order. Each thread gives its own lane's facts:
  // the position where its row enters the tile, and a bit for each line that holds an entry.
  __device__ Place along_rows(u32 step, u32 start, u32 stored) const {
    const u32 index = step * kLanes + threadIdx.x % kLanes;
    const u32 seat = index * inverse_ >> kShift, rank = index - seat * run_;
    const u32 line = rank >> hack_.spread, lane = (seat << hack_.spread) + hack_.turn(rank);
    const u32 position = __shfl_sync(~0u, start, lane) + rank;
    return {at(line, lane), __shfl_sync(~0u, stored, lane) >> line & 1 ? position : kNone};
  }

 private:
  static constexpr u32 kShift = 20;  // makes the division by `run_` exact up to 1,024

  T* cells_;
  const Hack& hack_;
  u32 run_, inverse_;
};

template <class View, class T>
__global__ void __maxnreg__(sizeof(T) <= 4 ? 56 : 96)
    relayout_tiles(View views, u32 team_shift, u32 tile_lines, Relayout<T> relayout) {
  extern __shared__ uint4 shared[];
  const u32 thread = threadIdx.x % kLanes;
  T* cells = reinterpret_cast<T*>(shared) + (threadIdx.x - thread) * tile_lines;
  const T* in = relayout.in[blockIdx.y];
  T* out = relayout.out[blockIdx.y];

  with_own_lane(views, team_shift, [&](const Lane<View>& lane, u32 part) {
    const Hack& hack = lane.hack;
    const auto in_storage = [&](auto* packed, u32 line, int i) {
      const u32 slot = hack.slot(line, lane.lane);
      if constexpr (View::kMapped) {
        return packed + lane.view.packed_slot(hack, slot + i * hack.slot_stride);
      } else {
        return opaque(packed + slot) + u64(i) * hack.slot_stride;
      }
    };
#pragma unroll 1
    for (u32 first = part * tile_lines; first < hack.depth; first += tile_lines << team_shift) {
      const u32 lines = lesser(tile_lines, hack.depth - first);
      const u32 start = lane.start + (first << hack.spread);
      const Tile tile(cells, hack, lines);
      u32 stored = 0;
      with_offsets_in_batches(lane, first, first + lines, kBatchLines, [&]<int Count>(u32 line, const u32 (&offsets)[Count]) {
        if (!relayout.to_packed) {
          T moved[Count];
          for (int i = 0; i < Count; ++i) moved[i] = read_only(in_storage(in, line, i));
          for (int i = 0; i < Count; ++i) tile.at(line - first + i, thread) = moved[i];
        }
        for (int i = 0; i < Count; ++i) stored |= u32{offsets[i] < lane.limit} << (line - first + i);
      });
      __syncwarp();

      if (relayout.to_packed) {
        in_batches(0, lines, kBatchLines, [&]<int Count>(u32 step, std::integral_constant<int, Count>) {
          T moved[Count];
          T* targets[Count];
          for (int i = 0; i < Count; ++i) {
            const auto [cell, position] = tile.along_rows(step + i, start, stored);
            moved[i] = position < relayout.entries ? read_only(in + position) : T{};
            targets[i] = &cell;
          }
          for (int i = 0; i < Count; ++i) *targets[i] = moved[i];
        });
        __syncwarp();
#pragma unroll 4
        for (u32 line = 0; line < lines; ++line) {
          if (!View::kMapped || stored >> line & 1) *in_storage(out, first + line, 0) = tile.at(line, thread);
        }
      } else {
#pragma unroll 4
        for (u32 step = 0; step < lines; ++step) {
          const auto [cell, position] = tile.along_rows(step, start, stored);
          if (position < relayout.entries) out[position] = cell;
        }
      }
      __syncwarp();
    }
  });
}

}  // namespace spgpu
