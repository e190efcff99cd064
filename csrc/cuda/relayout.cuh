// Moves elements between CSR order, which runs along rows, and storage order, which runs across
// them. Each warp turns a tile of lines in shared memory, so both sides move long runs.
#pragma once

#include "cuda/lines.cuh"

namespace spgpu {

// Where up to 32 lines of a hack lie in shared memory. The whole warp makes each call.
class Tile {
 public:
  __device__ Tile(const Hack& hack, u32 lines)
      : hack_(hack), run_(lines << hack.spread), inverse_(((1u << kShift) - 1) / run_ + 1) {}

  // Each line is rotated, which keeps a walk along a row off shared banks.
  __device__ u32 cell(u32 line, u32 lane) const {
    return line * kLanes + (lane + (line << hack_.spread)) % kLanes;
  }

  struct Place {
    u32 cell;
    u32 position;  // kNone for padding
  };

  // This thread's place at a step of the walk in CSR order. Each thread gives its own lane's facts:
  // the position where its row enters the tile, and a bit for each line that holds an entry.
  __device__ Place along_rows(u32 step, u32 start, u32 stored) const {
    const u32 index = step * kLanes + threadIdx.x % kLanes;
    const u32 seat = index * inverse_ >> kShift, rank = index - seat * run_;
    const u32 line = rank >> hack_.spread, lane = (seat << hack_.spread) + hack_.turn(rank);
    const u32 position = __shfl_sync(~0u, start, lane) + rank;
    return {cell(line, lane), __shfl_sync(~0u, stored, lane) >> line & 1 ? position : kNone};
  }

 private:
  static constexpr u32 kShift = 20;  // makes the division by `run_` exact up to 1,024

  const Hack& hack_;
  u32 run_, inverse_;
};

template <bool ToPacked, class View, class T>
__global__ void __maxnreg__(sizeof(T) <= 4 ? 48 : 80)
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
      const Tile tile(hack, lines);
      u32 stored = 0;
      const auto read_lines = [&]<int Count>(u32 line, const u32(&offsets)[Count]) {
        const u32 at = line - first;
        if constexpr (!ToPacked) {
          T moved[Count];
          for (int i = 0; i < Count; ++i) moved[i] = read_only(in_storage(in, line, i));
          for (int i = 0; i < Count; ++i) cells[tile.cell(at + i, thread)] = moved[i];
        }
        for (int i = 0; i < Count; ++i) stored |= u32{offsets[i] < lane.limit} << (at + i);
      };
      with_offsets_in_batches(lane, first, first + lines, kBatchLines, read_lines);
      __syncwarp();

      if constexpr (ToPacked) {
        const auto read_rows = [&]<int Count>(u32 step, std::integral_constant<int, Count>) {
          T moved[Count];
          u32 targets[Count];
          for (int i = 0; i < Count; ++i) {
            const auto [cell, position] = tile.along_rows(step + i, start, stored);
            moved[i] = position < relayout.entries ? read_only(in + position) : T{};
            targets[i] = cell;
          }
          for (int i = 0; i < Count; ++i) cells[targets[i]] = moved[i];
        };
        in_batches(0, lines, kBatchLines, read_rows);
        __syncwarp();
#pragma unroll 4
        for (u32 line = 0; line < lines; ++line) {
          if (View::kMapped && !(stored >> line & 1)) continue;
          *in_storage(out, first + line, 0) = cells[tile.cell(line, thread)];
        }
      } else {
#pragma unroll 4
        for (u32 step = 0; step < lines; ++step) {
          const auto [cell, position] = tile.along_rows(step, start, stored);
          if (position < relayout.entries) out[position] = cells[cell];
        }
      }
      __syncwarp();
    }
  });
}

}  // namespace spgpu
