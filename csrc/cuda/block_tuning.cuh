// The shapes of the launches for dense blocks. Like the others, they follow from sizes alone.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "cuda/groups.cuh"
#include "cuda/tuning.cuh"

namespace spgpu {

// Each method calls `run(Load, Grouping, Grid)`.
template <class View, class X>
class BlockTuning {
 public:
  // The kernel reads or writes `first` and `second` in packs.
  BlockTuning(const Tuning& tuning, const View& view, i64 members, i64 columns,
              Batched<const X> first, Batched<const X> second)
      : view_(view),
        members_(members),
        columns_(columns),
        resident_warps_(tuning.resident_warps()),
        seats_shift_(
            std::lround(std::log2(std::clamp(view.rows / std::max(view.hacks, 1u), 1u, kLanes)))) {
    if (columns * sizeof(X) > kNone) throw std::invalid_argument("the block has too many columns");
    while (width_ > 1 && (columns % width_ || !first.is_aligned_to(width_ * sizeof(X)) ||
                          !second.is_aligned_to(width_ * sizeof(X)))) {
      width_ /= 2;
    }
  }

  template <class Run>
  void for_product(Run&& run) const {
    if (width_ < kWidest) return with_narrow_packs<8>([&](auto load) { shape_product(load, run); });
    if (columns_ <= kFewPacks * kWidest) return shape_product(Load<kWidest, 1, 8, 64>(), run);
    shape_product(Load<kWidest, 2, 4, 80>(), run);
  }

  template <class Run>
  void for_sample(Run&& run) const {
    if (width_ < kWidest || columns_ == kWidest) {
      return with_narrow_packs<4>([&](auto load) { shape_sample(load, run); });
    }
    // Rows of v that come from memory, not from a cache, are best read whole.
    if constexpr (!std::is_same_v<View, Ell>) {
      if (columns_ == 2 * kWidest && is_scattered(view_)) {
        return shape_sample(Load<kWidest, 1, 4, 56>(), run);
      }
    }
    if (columns_ > kManyPacks * kWidest && (is_scattered(view_) || is_shallow(view_))) {
      return shape_sample(Load<kWidest, 4, 2, 80>(), run, true);
    }
    shape_sample(Load<kWidest, 2, 4, 80>(), run);
  }

 private:
  static constexpr int kWidest = 16 / sizeof(X);
  static constexpr int kFewPacks = 4, kManyPacks = 8;  // in a dense row
  static constexpr u32 kSmallGroupShift = 3, kLargeGroupShift = 4;
  static constexpr u32 kCacheLineBytes = 128, kLongRowLines = 40;
  // Warps with more batches of loads than this end unevenly, unless they come in several waves.
  static constexpr u32 kLongWarpSteps = 16, kWavesOfLongWarps = 5;

  template <int Lines, class Run>
  void with_narrow_packs(Run&& run) const {
    if constexpr (kWidest > 2) {
      if (width_ >= kWidest / 2) return run(Load<kWidest / 2, 1, Lines, 64>());
    }
    if constexpr (kWidest > 1) run(Load<1, std::min(kWidest, 4), 4, 72>());
  }

  template <class Load, class Run>
  void shape_product(Load load, Run& run) const {
    const u64 threads = ceil_div(columns_, Load::kColumns);
    // L2 holds more rows of a narrow tile, which helps scattered columns unless it straddles
    // lines.
    const bool narrow = is_scattered(view_) && columns_ * sizeof(X) % kCacheLineBytes == 0;
    const u32 most = Load::kPacks == 1 ? kMaxSpread : narrow ? kSmallGroupShift : kLargeGroupShift;
    u32 group_shift = std::min(shift_to_cover(threads), most);
    const auto tiles = [&] { return ceil_div(threads, 1u << group_shift); };
    // Four passes over short rows, or two over long ones, pay for a warp's start.
    int wanted = int(group_shift) - 2;
    if (mean_depth(view_) > kLongRowLines && seats_shift_ == kMaxSpread)
      wanted = std::max(wanted + 1, 1);
    const u32 team_shift = team_shift_near(wanted, group_shift, tiles(), seats_shift_);
    // With few long rows, narrower tiles make more warps.
    while (group_shift > seats_shift_ && 8 * warps(team_shift, tiles()) < resident_warps_) {
      --group_shift;
    }
    finish(load, group_shift, team_shift, tiles(), run);
  }

  template <class Load, class Run>
  void shape_sample(Load load, Run& run, bool whole_rows = false) const {
    // A larger group spends more on adding up its threads' sums.
    const u64 threads = ceil_div(columns_, Load::kColumns);
    const u32 covering = shift_to_cover(threads);
    const u32 group_shift = whole_rows ? std::min(covering, kLargeGroupShift)
                                       : std::min(covering - (covering > 2), kSmallGroupShift);
    const u32 groups_shift = kMaxSpread - group_shift;
    const int wanted = int(group_shift) - (covering <= kLargeGroupShift);
    const u32 team_shift =
        team_shift_near(wanted, group_shift, 1, seats_shift_ - lesser(seats_shift_, groups_shift));
    // Lines are independent, so warps that are too few or too long may divide them.
    const double batches = mean_depth(view_) / Load::kLines;
    const double steps = batches * std::max<u64>(threads >> team_shift, 1);
    u32 parts = 1;
    const auto waves = [&] { return steps > kLongWarpSteps * parts ? kWavesOfLongWarps : 1; };
    while (2 * parts <= batches && 2 * warps(team_shift, parts) < resident_warps_ * waves()) {
      parts *= 2;
    }
    finish(load, group_shift, team_shift, parts, run);
  }

  // More than `wanted` where the hacks are too few to fill the GPU.
  u32 team_shift_near(int wanted, u32 group_shift, u64 parts, u32 most) const {
    most = lesser(most, group_shift);
    if constexpr (!std::is_same_v<View, Ell>) {
      if (view_.pieces) wanted = 0;  // each has one row
    }
    u32 shift = std::clamp<int>(wanted, 0, most);
    while (shift < most && 4 * warps(shift, parts) < resident_warps_) ++shift;
    return shift;
  }

  template <class Load, class Run>
  void finish(Load load, u32 group_shift, u32 team_shift, u64 parts, Run& run) const {
    // Warps share nothing but the caches, so a team may span blocks.
    const u32 block_warps = std::clamp(1u << team_shift, kBlockWarps, 2 * kBlockWarps);
    const u64 blocks = ceil_div(u64{view_.hacks} << team_shift, block_warps);
    run(load, Grouping{group_shift, team_shift, u32(blocks), u32(parts), !is_scattered(view_)},
        Grid{blocks * parts, members_, block_warps});
  }

  u64 warps(u32 team_shift, u64 parts) const {
    return (view_.hacks * parts * members_) << team_shift;
  }
  static u32 shift_to_cover(u64 count) { return std::bit_width(count - 1); }

  const View& view_;
  i64 members_, columns_;
  u64 resident_warps_;
  u32 seats_shift_;      // a hack has about 1 << this many rows
  int width_ = kWidest;  // the widest pack that every row's alignment allows
};

}  // namespace spgpu
