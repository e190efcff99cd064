#include "analysis/plan.h"

#include <numeric>
#include <span>
#include <stdexcept>

namespace spgpu {
namespace {

// Rows keep their order if no hack is deeper than this, and padding adds at most this share.
constexpr u32 kDeepestInOrder = 128;
constexpr double kHarmlessPadding = 0.06;

// Rows are sorted by length within the smallest of these windows that pads little: a wider one
// pads less, but scatters a hack's reads of x.
constexpr u32 kWindows[] = {256, 2048, 16384};
constexpr double kWorthWidening = 0.02;  // the padding that a wider window must save
constexpr u32 kStrip = 16384;            // rows that one thread plans at a time
constexpr u32 kSampledStrips = 4;

// The fixed cost of a hack, in lines.
constexpr double kHackCost = 3;

// Deep hacks cost less an entry, but there must be enough to fill a GPU, and none so deep that
// it ends long after the rest.
u32 depth_limit(const Csr& csr, bool splits_rows) {
  constexpr u32 kHacksWanted = 2048;
  return std::clamp<u32>(csr.entries() / kLanes / kHacksWanted, 16, splits_rows ? 32 : 64);
}

// Splitting a row costs a second launch, so rows up to this length stay whole.
constexpr u32 kLongestWholeRow = 2048;

// A pass of its own to clear the result pays only for many empty rows.
bool worth_skipping(u32 empty_rows, const Csr& csr) {
  return empty_rows > std::max({1024u, csr.rows / 16, std::min(csr.entries() / 16, 65536u)});
}

using Hacks = std::vector<PlannedHack>;

u64 count_lines(const Hacks& hacks) {
  return std::transform_reduce(hacks.begin(), hacks.end(), u64{0}, std::plus(),
                               [](const PlannedHack& hack) { return hack.depth; });
}

Hacks hacks_in_row_order(const Csr& csr) {
  Hacks hacks(ceil_div(csr.rows, kLanes));
  parallel_for(threads_for(csr.rows), hacks.size(), [&](size_t h) {
    const u32 first = h * kLanes, seats = std::min(kLanes, csr.rows - first);
    u32 depth = 0;
    for (u32 row = first; row < first + seats; ++row) depth = std::max(depth, csr.length(row));
    hacks[h] = {0, depth, 0, first, seats, 0};
  });
  return hacks;
}

// Longest first. Stable, so that neighbours with the same columns stay neighbours.
void sort_by_length(const Csr& csr, std::span<u32> rows) {
  const std::vector<u32> unsorted(rows.begin(), rows.end());
  u32 longest = 0;
  for (const u32 row : unsorted) longest = std::max(longest, csr.length(row));
  std::vector<u32> places(longest + 1);
  for (const u32 row : unsorted) ++places[longest - csr.length(row)];
  std::exclusive_scan(places.begin(), places.end(), places.begin(), 0u);
  for (const u32 row : unsorted) rows[places[longest - csr.length(row)]++] = row;
}

// The hack that takes the first of some sorted rows at the least cost an entry.
PlannedHack best_hack(const Csr& csr, std::span<const u32> rows, u32 deepest) {
  PlannedHack best{};
  double best_yield = -1;
  u32 seats = 0, entries = 0;
  for (u32 spread = kMaxSpread + 1; spread-- > 0;) {
    const u32 depth = ceil_div(csr.length(rows[0]), 1u << spread);
    if (depth > deepest && spread < kMaxSpread) break;
    while (seats < std::min<size_t>(kLanes >> spread, rows.size())) {
      entries += csr.length(rows[seats++]);
    }
    if (const double yield = entries / (depth + kHackCost); yield >= best_yield) {
      best = {0, depth, spread, 0, seats, 0};
      best_yield = yield;
    }
  }
  return best;
}

// Sorts one strip of rows in place and cuts it into hacks, whose seats count from `first_seat`.
Hacks plan_strip(const Csr& csr, std::span<u32> strip, u32 window, u32 deepest, u32 first_seat) {
  Hacks hacks;
  for (u32 seat = 0; seat < strip.size();) {
    const u32 end = std::min<size_t>(seat + window, strip.size());
    sort_by_length(csr, strip.subspan(seat, end - seat));
    for (; seat < end; seat += hacks.back().seats) {
      hacks.push_back(best_hack(csr, strip.subspan(seat, end - seat), deepest));
      hacks.back().first_seat = first_seat + seat;
    }
  }
  return hacks;
}

std::span<u32> strip_of(std::span<u32> rows, size_t strip) {
  return rows.subspan(strip * kStrip, std::min<size_t>(kStrip, rows.size() - strip * kStrip));
}

// The padding's share beside the entries, estimated on a few strips.
double padding_with(const Csr& csr, std::span<u32> rows, u32 window, u32 deepest) {
  const size_t strips = ceil_div(rows.size(), kStrip);
  const size_t samples = std::min<size_t>(strips, kSampledStrips);
  u64 lines = 0, entries = 0;
  for (size_t i = 0; i < samples; ++i) {
    const auto strip = strip_of(rows, (2 * i + 1) * strips / (2 * samples));
    std::vector<u32> copy(strip.begin(), strip.end());
    lines += count_lines(plan_strip(csr, copy, window, deepest, 0));
    for (const u32 row : strip) entries += csr.length(row);
  }
  return entries ? double(lines * kLanes) / entries - 1 : 0;
}

u32 choose_window(const Csr& csr, std::span<u32> rows, u32 deepest) {
  u32 chosen = kWindows[0];
  double padding = padding_with(csr, rows, chosen, deepest);
  for (const u32 window : std::span(kWindows).subspan(1)) {
    if (padding <= kWorthWidening) break;
    if (const double wider = padding_with(csr, rows, window, deepest);
        wider < padding - kWorthWidening) {
      chosen = window;
      padding = wider;
    }
  }
  return chosen;
}

void add_pieces(const Csr& csr, u32 row, u32 piece_length, Plan& plan) {
  plan.splits.push_back(plan.pieces);
  for (u32 skipped = 0; skipped < csr.length(row); skipped += piece_length, ++plan.pieces) {
    const u32 depth = ceil_div(std::min(piece_length, csr.length(row) - skipped), kLanes);
    plan.hacks.push_back({0, depth, kMaxSpread, u32(plan.order.size()), 1, skipped});
  }
  plan.order.push_back(row);
}

Plan plan_sorted(const Csr& csr, u32 longest, bool skips_rows) {
  Plan plan;
  plan.skips_rows = skips_rows;
  // Once the second launch is needed, it may as well even out every deep hack.
  const bool splits_rows = longest > kLongestWholeRow;
  const u32 deepest = depth_limit(csr, splits_rows);
  const u32 split_above = splits_rows ? deepest * kLanes : longest;
  for (u32 row = 0; row < csr.rows; ++row) {
    if (csr.length(row) > split_above) add_pieces(csr, row, split_above, plan);
  }
  const size_t first_whole = plan.order.size();
  plan.order.reserve(std::min(csr.rows, skips_rows ? csr.entries() : csr.rows));
  for (u32 row = 0; row < csr.rows; ++row) {
    const u32 length = csr.length(row);
    if (length <= split_above && (length || !skips_rows)) plan.order.push_back(row);
  }

  const auto whole = std::span(plan.order).subspan(first_whole);
  const u32 window = choose_window(csr, whole, deepest);
  std::vector<Hacks> strips(ceil_div(whole.size(), kStrip));
  parallel_for(threads_for(csr.entries()), strips.size(), [&](size_t i) {
    strips[i] = plan_strip(csr, strip_of(whole, i), window, deepest, first_whole + i * kStrip);
  });
  for (const Hacks& strip : strips) plan.hacks.insert(plan.hacks.end(), strip.begin(), strip.end());
  return plan;
}

Plan choose_plan(const Csr& csr) {
  const u32 longest = csr.longest();
  u32 empty_rows = 0;
  for (u32 row = 0; row < csr.rows; ++row) empty_rows += csr.length(row) == 0;
  const bool skips_rows = worth_skipping(empty_rows, csr);
  if (skips_rows || longest > kDeepestInOrder) return plan_sorted(csr, longest, skips_rows);

  Plan in_order;
  in_order.hacks = hacks_in_row_order(csr);
  const u64 lines = count_lines(in_order.hacks);
  if (lines * kLanes <= csr.entries() * (1 + kHarmlessPadding)) return in_order;
  // Sorting costs a line a hack, to list its rows.
  Plan sorted = plan_sorted(csr, longest, false);
  const u64 sorted_lines = count_lines(sorted.hacks) + sorted.hacks.size();
  return sorted_lines < lines ? std::move(sorted) : std::move(in_order);
}

}  // namespace

Plan plan_hacks(const Csr& csr) {
  Plan plan = choose_plan(csr);
  if (count_lines(plan.hacks) * kLanes > kMaxCount || plan.hacks.size() > kMaxHacks) {
    throw std::length_error(
        "source needs more than 2**31 - 1 slots with its padding; split it into blocks of rows");
  }
  for (PlannedHack& hack : plan.hacks) {
    hack.first_line = plan.slots / kLanes;
    plan.slots += hack.depth * kLanes;
  }
  return plan;
}

}  // namespace spgpu
