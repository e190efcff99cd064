// What the CPU's line-by-line walks work out once for each lane of a hack.
#pragma once

#include "layout.h"

namespace spgpu {

struct Lanes {
  u32 rows[kLanes];  // kNone in an empty seat
  u32 limits[kLanes], in_block[kLanes];

  template <class View>
  SPGPU_INLINE Lanes(const View& view, u32 h, const Hack& hack) {
    for (u32 lane = 0; lane < hack.lanes; ++lane) {
      const Lane own(view, h, hack, lane);
      rows[lane] = own.row_or_none(), limits[lane] = own.limit;
      in_block[lane] = hack.block_lane(lane);
    }
  }
};

}  // namespace spgpu
