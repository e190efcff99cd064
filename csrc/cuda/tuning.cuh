// The shapes of the launches with a thread for each lane. They follow from sizes, never from
// timing, so results repeat.
#pragma once

#include <algorithm>
#include <functional>

#include "cuda/device.h"
#include "cuda/multiply_vector.cuh"

namespace spgpu {

// Small blocks free their multiprocessor's room soon after their last warp ends.
inline constexpr u32 kBlockWarps = 4;
inline constexpr u32 kMostBlockWarps = 32;

inline double mean_depth(const PatternView& view) {
  return double(view.slots) / kLanes / std::max(view.hacks, 1u);
}

inline bool is_shallow(const PatternView& view) { return mean_depth(view) <= 10; }

// Most hacks have offsets of 32 bits, and share them with no other.
inline bool is_scattered(const PatternView& view) {
  return view.index_bytes >= 3 * u64{view.slots};
}

class Tuning {
 public:
  explicit Tuning(const Device& device) : device_(device) {}

  u64 resident_warps() const { return device_.resident_warps(); }

  // 1 << this many warps share each hack: up to half of what the GPU holds, while each still gets
  // `lines` lines of the deepest hack.
  u32 team_shift(const PatternView& view, u64 copies, u64 lines) const {
    u32 shift = 0;
    while ((1u << shift) < kMostBlockWarps && (lines << shift) < view.depth &&
           (view.hacks * copies << (shift + 1)) <= resident_warps() / 2) {
      ++shift;
    }
    return shift;
  }

  template <class V, class X, class View>
  Schedule schedule(const View& view, i64 members, const Product<V, X>& product) const {
    // A second hack's header comes with the first's, which halves the waits for one.
    const bool pairs = !std::is_same_v<View, Ell> && view.hacks >= 4 * resident_warps() &&
                       !shares_sectors<V>(view);
    // The last warps of deep hacks would keep an emptying GPU waiting.
    const bool halves = mean_depth(view) >= 40 && view.hacks >= resident_warps() &&
                        !is_scattered(view) && !shares_sectors<V>(view);
    return {std::max<u32>(team_shift(view, members, kLinesInFlight<X>), halves), pairs ? 2u : 1u,
            kept_share<V, X>(view, members), runs_backwards(view, product)};
  }

  u32 multiprocessors() const { return device_.properties.multiProcessorCount; }

  // How many elements of x each multiprocessor should hold in shared memory, if any.
  template <class X>
  u32 staged_columns(const Hell<false>& view) const {
    constexpr u64 kLeftToL1 = 37 << 10;  // where the loads under way arrive
    const u64 bytes = device_.properties.sharedMemPerBlockOptin - kLeftToL1;
    const bool repays_copies = view.slots >= multiprocessors() * bytes / 4;
    return view.hot_first && repays_copies ? std::min<u64>(view.reach, bytes / sizeof(X)) : 0;
  }

  template <class V, class View>
  u32 product_block_warps(const View& view) const {
    return shares_sectors<V>(view) ? kMostBlockWarps : kBlockWarps;
  }

  u32 relayout_team_shift(const PatternView& view, i64 members, u32 lines, bool to_packed) const {
    // A row that is written in two tiles at once leaves fewer half-written sectors in L2.
    const bool in_pairs = !to_packed && mean_depth(view) > lines;
    return std::max<u32>(team_shift(view, members, lines), in_pairs);
  }

  // Shared memory holds this many lines for each warp: 128 bytes of every row.
  template <class T>
  static u32 tile_lines(const PatternView& view) {
    return std::clamp<u32>(view.depth, 1, std::min<u32>(128 / sizeof(T), 32));
  }

 private:
  // A series of products hands two vectors back and forth. If they take turns in direction, each
  // starts on the end of x that the last one left in L2. No sum depends on the direction.
  template <class View, class V, class X>
  static bool runs_backwards(const View& view, const Product<V, X>& product) {
    // The pieces of split rows are the deepest hacks, and must start first.
    if constexpr (kIsForwardHell<View, V>) {
      return !view.pieces && std::less<const X*>()(product.x.data, product.output.out.data);
    }
    return false;
  }

  // An irregular map, or an irregular list of terms, makes neighbouring hacks gather from the same
  // sectors. They find them in L1 if they run at once, in one block.
  template <class V, class View>
  bool shares_sectors(const View& view) const {
    if (view.hacks < resident_warps() / 4) return false;
    if constexpr (View::kMapped) return 2 * u64{view.map_lines} > view.lines && !is_shallow(view);
    return std::is_same_v<V, One> && view.index_bytes > view.slots;
  }

  // Products come in long series, so the L2 that the vectors leave free holds part of the matrix
  // from one to the next. About half of L2 serves for this, as it keeps most data twice.
  template <class V, class X, class View>
  u32 kept_share(const View& view, i64 members) const {
    if constexpr (View::kMapped) {
      // Hacks share a short map, which must outlast the values that they gather.
      if (view.map_lines <= view.lines / 4) return kNone;
    }
    const double l2 = device_.properties.l2CacheSize;
    const double vectors = (double(view.rows) + view.columns) * sizeof(X);
    const double room = 0.55 * l2 / members - 4 * vectors;
    const double matrix = double(view.slots) * sizeof(V) + view.index_bytes + 1;
    return std::clamp(room / matrix, 0.0, 1.0) * kNone;
  }

  const Device& device_;
};

}  // namespace spgpu
