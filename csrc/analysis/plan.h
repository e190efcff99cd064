// Decides which rows share a hack, from their lengths alone.
#pragma once

#include <vector>

#include "analysis/support.h"
#include "layout.h"

namespace spgpu {

struct Csr {
  u32 rows, columns;
  const u32* starts;
  const u32* indices;
  bool sorted = true;  // within each row

  u32 entries() const { return starts[rows]; }
  u32 length(u32 row) const { return starts[row + 1] - starts[row]; }

  u32 longest() const {
    u32 longest = 0;
    for (u32 row = 0; row < rows; ++row) longest = std::max(longest, length(row));
    return longest;
  }
};

struct PlannedHack {
  u32 first_line;
  u32 depth;
  u32 spread;
  u32 first_seat, seats;  // its rows, as a range of `Plan::order`
  u32 skipped;            // entries of a split row that earlier pieces hold
};

// Consecutive entries of one row.
struct Run {
  u32 row, start, length;
};

struct Plan {
  std::vector<PlannedHack> hacks;  // the pieces of split rows come first
  std::vector<u32> order;          // empty if the rows keep their own
  std::vector<u32> splits;         // the first piece of each split row
  u32 pieces = 0;
  u32 slots = 0;
  bool skips_rows = false;

  Run run(const Csr& csr, const PlannedHack& hack, u32 seat) const {
    if (seat >= hack.seats) return {kNone, 0, 0};
    const u32 row = order.empty() ? hack.first_seat + seat : order[hack.first_seat + seat];
    return {row, csr.starts[row] + hack.skipped,
            std::min(csr.length(row) - hack.skipped, hack.depth << hack.spread)};
  }
};

// Throws std::length_error if the slots would not fit the index width.
Plan plan_hacks(const Csr& csr);

}  // namespace spgpu
