#include "analysis/fingerprint.h"

namespace spgpu {
namespace {

// Enough rows to outweigh adding their sums to the shared totals.
constexpr u32 kRowsPerTask = 128;

// SplitMix64's output function. The offset keeps entry (0, 0) from mixing to zero.
u64 mix(u32 row, u32 column) {
  u64 bits = (u64{row} << 32 | column) + 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace

// Sums do not depend on the order of their terms, so one walk by rows serves the transpose too.
Fingerprint take_fingerprint(const Csr& csr) {
  std::atomic<u64> forward = 0, transposed = 0, diagonal = 0;
  parallel_for(threads_for(csr.entries()), ceil_div(csr.rows, kRowsPerTask), [&](size_t task) {
    const u32 first = task * kRowsPerTask, end = std::min(first + kRowsPerTask, csr.rows);
    u64 own_forward = 0, own_transposed = 0, own_diagonal = 0;
    for (u32 row = first; row < end; ++row) {
      for (u32 entry = csr.starts[row]; entry < csr.starts[row + 1]; ++entry) {
        const u32 column = csr.indices[entry];
        own_forward += mix(row, column);
        own_transposed += mix(column, row);
        own_diagonal += row == column;
      }
    }
    forward += own_forward, transposed += own_transposed, diagonal += own_diagonal;
  });
  return {forward, transposed, diagonal == std::min(csr.rows, csr.columns)};
}

}  // namespace spgpu
