// The row or the column of each slot, on one CPU thread. It writes whole lines, in order.
#pragma once

#include <algorithm>

#include "cpu/lanes.h"
#include "operations.h"

namespace spgpu {

// It takes a copy, which no store can alias.
template <class View>
[[gnu::noinline]] void locate_hacks(const View view, u32 begin, u32 end, i64 axis, u32* out) {
  for (u32 h = begin; h < end; ++h) {
    const Hack hack = view.hack(h);
    const Lanes lanes(view, h, hack);
    hack.with_offsets([&](const auto* offsets) {
      for (u32 line = 0; line < hack.depth; ++line, offsets += hack.block_stride) {
        u32* slots = out + hack.slot(line, 0);
        const auto write_columns = [&](auto block_lane) {
          for (size_t lane = 0; lane < hack.lanes; ++lane) {
            slots[lane] = column_of(view, hack, offsets[block_lane(lane)], lanes.limits[lane]);
          }
        };
        if (axis == 0) {
          std::copy_n(lanes.rows, hack.lanes, slots);
        } else if (hack.block_stride >= hack.lanes) {
          write_columns([](size_t lane) { return lane; });
        } else {
          write_columns([&](size_t lane) { return lanes.in_block[lane]; });
        }
      }
    });
  }
}

}  // namespace spgpu
