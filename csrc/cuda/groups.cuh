// The walk of the kernels for dense blocks. A group of neighbouring threads works on one entry at
// a time, and reads a stretch of that entry's dense row in one access.
#pragma once

#include "cuda/lines.cuh"

namespace spgpu {

// What one thread loads together: `Packs` packs of `Width` columns, for each of `Lines` lines.
// `Registers` suffice for that in float32.
template <int Width, int Packs, int Lines, int Registers>
struct Load {
  static constexpr int kWidth = Width, kPacks = Packs, kLines = Lines, kRegisters = Registers;
  static constexpr int kColumns = Width * Packs;
};

// A cap keeps more warps in flight. Other types need more room.
template <class Load, class V, class X>
inline constexpr int kRegistersFor = Load::kRegisters + (kIsComplex<X>                      ? 32
                                                         : sizeof(V) != 4 || sizeof(X) != 4 ? 16
                                                                                            : 0);

// The choices that a launch makes at run time.
struct Grouping {
  u32 group_shift;  // a group has 1 << this many threads
  u32 team_shift;   // and 1 << this many warps share the rows of a hack
  u32 blocks;       // cover the hacks once
  u32 parts;        // of the work on each hack, which follow each other in the grid
  bool prefetches;  // the slots, unless x needs all of L2

  __device__ u32 part() const { return parts > 1 ? blockIdx.x / blocks : 0; }
  __device__ u32 group_size() const { return 1u << group_shift; }
  __device__ u32 place_in_group() const { return threadIdx.x & (group_size() - 1); }
};

// A group's share of one row. The row's lanes are dealt round to 1 << share_shift groups, all in
// one warp.
template <class Offset>
struct RowShare {
  const Hack& hack;
  const Offset* block;  // at the group's first lane
  u32 h, row, lane;
  u32 share_shift;
  bool is_first;  // of the row's groups

  // Calls `visit(slot, offsets, left)` with each batch of lines of each of the group's lanes, in
  // step with the rest of the warp. `left` lines exist from `slot` on. The batches are dealt round
  // to `parts` callers.
  template <int Lines, class Visit>
  __device__ __forceinline__ void for_each_batch(u32 part, u32 parts, Visit&& visit) const {
#pragma unroll 1
    for (u32 line = part * Lines, turn = 0; line < hack.depth;) {
      const int left = lane < hack.lanes ? hack.depth - line : 0;
      u32 offsets[Lines];
      load_offsets(offsets, block + (line * hack.block_stride + turn), hack.block_stride, left);
      visit(hack.slot(line, lane + turn), offsets, left);
      turn = hack.turn(turn + (1u << share_shift));
      if (turn == 0) line += parts * Lines;
    }
  }
};

// Calls `visit` with this group's share of each row that its warp has. The whole warp makes each
// call. `streamed`, if not null, is an array of slots that the walk will read.
template <class View, class T, class Visit>
__device__ __forceinline__ void for_each_row(const View& view, Grouping grouping, const T* streamed,
                                             Visit&& visit) {
  const Teammate self(blockIdx.x - grouping.part() * grouping.blocks, grouping.team_shift);
  if (self.team >= view.hacks) return;
  const Hack hack = view.hack(self.team);
  if (streamed && grouping.prefetches && self.part == 0) {
    // The walk alone would wait for memory every few steps.
#pragma unroll 1
    for (u32 line = self.lane; line < hack.depth; line += kLanes)
      prefetch(streamed + hack.slot(line, 0));
  }

  // Groups share a row only as far as the team has more of them than the hack has rows.
  const u32 group = self.lane >> grouping.group_shift,
            groups_shift = kMaxSpread - grouping.group_shift;
  const u32 seats_shift = kMaxSpread - hack.spread,
            team_groups_shift = groups_shift + grouping.team_shift;
  const u32 share_shift =
      lesser(team_groups_shift - lesser(team_groups_shift, seats_shift), groups_shift);
  const u32 turn = group & ((1u << share_shift) - 1);
  const u32 seats_at_once = 1u << (groups_shift - share_shift);
  hack.with_offsets([&]<class Offset>(const Offset* block) {
#pragma unroll 1
    for (u32 seat = self.part * seats_at_once + (group >> share_shift); seat < 1u << seats_shift;
         seat += seats_at_once << grouping.team_shift) {
      const u32 lane = (seat << hack.spread) + turn;
      visit(RowShare<Offset>{hack, opaque(block + hack.block_lane(lane)), self.team,
                             view.row(self.team, seat), lane, share_shift, turn == 0});
    }
  });
}

}  // namespace spgpu
