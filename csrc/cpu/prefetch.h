// The CPU walks down a hack several times, a few lanes at a time, and its hardware does not follow.
#pragma once

#include <algorithm>

#include "layout.h"

namespace spgpu {

// Between them, a hack's passes prefetch a stretch as long as the hack, a little past it, in order.
template <class View, class V>
class Lookahead {
 public:
  SPGPU_INLINE Lookahead(const View& view, u32 h, const Hack& hack, const V* values)
      : hack_(hack), values_(values) {
    if constexpr (View::kMapped) {
      // The transposed direction gathers its values, by the map of a later hack.
      const Hack later = view.hack(
          lesser<size_t>(h + 1 + kSlotsAhead / kLanes / (hack.depth + 1), view.hacks - 1));
      map_ = view.map + later.first_slot;
      later_depth_ = later.depth;
      values_ += later.map_base;
    } else {
      values_ += hack.first_slot;
    }
  }

  // For each line of the pass over `Lanes` lanes from `first` on.
  template <int Lanes, class Offset>
  SPGPU_INLINE void fetch(const Offset* block, u32 first, size_t line) const {
    const size_t depth = hack_.depth;
    const size_t ahead =
        kSlotsAhead + (std::is_same_v<View, Ell> ? first + line * hack_.slot_stride
                                                 : depth * (kLanes + first) + line * Lanes);
    __builtin_prefetch(block + ahead);
    if constexpr (View::kMapped) {
      __builtin_prefetch(map_ + ahead);
      if (line >= later_depth_) return;
      const u32* words = map_ + later_depth_ * first + line * Lanes;
      for (int i = 0; i < Lanes; ++i) __builtin_prefetch(values_ + words[i]);
    } else {
      __builtin_prefetch(values_ + ahead);
    }
  }

 private:
  static constexpr size_t kSlotsAhead = 256;

  const Hack& hack_;
  const V* values_;
  const u32* map_ = nullptr;
  size_t later_depth_ = 0;
};

}  // namespace spgpu
