// The shapes of the launches. They follow from sizes alone, never from timing, so results repeat.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <stdexcept>

#include "cuda/device.h"
#include "cuda/groups.cuh"
#include "cuda/multiply_vector.cuh"

namespace spgpu {

inline u32 knob(const char* name, u32 otherwise) {
  const char* text = std::getenv(name);
  return text && *text ? std::atoi(text) : otherwise;
}

inline constexpr size_t kPackBytes = 16;

inline bool is_shallow(const PatternView& view) {
  constexpr u32 kShallowDepth = 10;  // on average
  return view.slots <= u64{view.hacks} * kLanes * kShallowDepth;
}

struct BlockShape {
  Grouping grouping;
  u32 block_warps;
};

class Tuning {
 public:
  explicit Tuning(const Device& device) : device_(device) {}

  // 1 << this many warps share each hack: up to half of what the GPU holds, while each still gets
  // `lines` lines of the deepest hack.
  u32 team_shift(const PatternView& view, u64 copies, u64 lines) const {
    constexpr u32 kMostTeamShift = 5;  // a block holds 32 warps at most
    u32 shift = 0;
    while (shift < kMostTeamShift && (lines << shift) < view.depth &&
           (view.hacks * copies << (shift + 1)) <= device_.resident_warps() / 2) {
      ++shift;
    }
    return knob("K_TEAM", shift);
  }

  template <class V, class X, class View>
  Schedule schedule(const View& view, i64 members) const {
    // A second hack's header comes with the first's, which halves the waits for one.
    const bool pairs = !std::is_same_v<View, Ell> && view.hacks >= 4 * device_.resident_warps();
    return {team_shift(view, members, kLinesInFlight<X>), knob("K_HPW", pairs ? 2u : 1u), knob("K_AHEAD", 0),
            kept_share<V, X>(view, members)};
  }

  // Calls `run(Load, BlockShape)`. The columns are `tiled` among blocks, or else looped over.
  template <class X, bool Tuned, class Run>
  void with_block_shape(const PatternView& view, i64 members, i64 columns, bool aligned, bool tiled,
                        Run&& run) const {
    if (columns * sizeof(X) > kNone) throw std::invalid_argument("the block has too many columns");
    constexpr int kWidth = kPackBytes / sizeof(X);
    const auto shaped = [&]<class Load>(Load load) {
      const u64 packs = ceil_div(columns, Load::kWidth * Load::kPacks);
      const u32 widest = Load::kWidth * sizeof(X) == kPackBytes ? 8 : 32;
      u32 group_shift = std::countr_zero(std::bit_ceil(std::min<u64>(packs, widest)));
      group_shift = knob("K_G", group_shift);
      const u32 team = std::min(group_shift, knob("K_W", group_shift));
      const u32 block_warps = std::max(knob("K_B", 8), 1u << team);
      run(load, BlockShape{{group_shift, team, knob("K_F", 5), u32(ceil_div(view.hacks, block_warps >> team)),
                           tiled ? u32(ceil_div(packs, 1u << group_shift)) : knob("K_P", 1)}, block_warps});
    };
    if constexpr (Tuned) {
      switch (knob("K_V", 0)) {
        case 1: return shaped(Load<4,1,4,56>());
        case 2: return shaped(Load<4,1,8,80>());
        case 3: return shaped(Load<4,2,4,80>());
        case 4: return shaped(Load<4,2,2,64>());
        case 5: return shaped(Load<4,2,4,64>());
        case 6: return shaped(Load<1,4,4,72>());
        case 7: return shaped(Load<1,1,8,56>());
        case 8: return shaped(Load<1,2,8,72>());
        case 9: return shaped(Load<4,1,4,64>());
        case 10: return shaped(Load<2,1,8,56>());
        case 11: return shaped(Load<1,2,4,56>());
        case 12: return shaped(Load<4,1,2,40>());
        case 13: return shaped(Load<1,1,4,40>());
        case 14: return shaped(Load<4,1,4,48>());
        case 16: return shaped(Load<4,4,2,80>());
        case 17: return shaped(Load<4,4,1,64>());
        case 18: return shaped(Load<4,2,2,48>());
        case 19: return shaped(Load<4,2,1,40>());
        case 20: return shaped(Load<1,4,2,48>());
        case 15: return shaped(Load<1,4,4,64>());
      }
    }
    if (aligned && columns % kWidth == 0) {
      if (columns <= 8 * kWidth) return shaped(Load<kWidth, 1, 4>());
      return shaped(Load<kWidth, 2, 4, 80>());
    }
    if constexpr (kWidth > 1) shaped(Load<1, sizeof(X) == 8 ? 2 : 4, 4>());
  }

 private:
  // Products come in long series, so the L2 that the vectors leave free holds part of the matrix
  // from one to the next. Less than half of L2 serves for this, as it keeps most data twice.
  template <class V, class X, class View>
  u32 kept_share(const View& view, i64 members) const {
    const double l2 = device_.properties.l2CacheSize;
    if constexpr (View::kMapped) {
      // Hacks share a short map, which must outlast the values that they gather.
      if (view.map_lines * kLanes <= view.slots / 4 && knob("K_KEEP", 1)) return kNone;
    }
    const double vectors = (double(view.rows) + view.columns) * sizeof(X);
    const double room = 0.45 * l2 / members - 3 * vectors;
    const double matrix = double(view.slots) * sizeof(V) + view.index_bytes + 1;
    return std::clamp(room / matrix, 0.0, 1.0) * kNone;
  }

  const Device& device_;
};

}  // namespace spgpu
