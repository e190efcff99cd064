#include "analysis/hot_columns.h"

#include <array>
#include <bit>
#include <functional>
#include <numeric>

namespace spgpu {
namespace {

// The cache that this plans for: 128 KB of float32.
constexpr u32 kLineColumns = 32;
constexpr u32 kCacheLines = 1024;
constexpr u32 kCacheColumns = kLineColumns * kCacheLines;

// What one more launch costs, in reads of x that miss the cache.
constexpr u64 kLaunchCost = 500'000;

// How many entries the fullest cache lines of x serve in the columns' own order.
u64 entries_cached(const Csr& by_columns) {
  std::vector<u32> lines(ceil_div(by_columns.rows, kLineColumns));
  for (u32 line = 0; line < lines.size(); ++line) {
    const u32 end = std::min((line + 1) * kLineColumns, by_columns.rows);
    lines[line] = by_columns.starts[end] - by_columns.starts[line * kLineColumns];
  }
  std::nth_element(lines.begin(), lines.begin() + kCacheLines, lines.end(), std::greater());
  return std::reduce(lines.begin(), lines.begin() + kCacheLines, u64{0});
}

// Sorts by powers of two only: neighbours mostly stay neighbours, which makes the copy cheaper.
std::vector<u32> fullest_first(const Csr& by_columns) {
  std::array<std::vector<u32>, 32> classes;
  for (u32 column = 0; column < by_columns.rows; ++column) {
    const u32 entries = by_columns.length(column);
    if (entries) classes[std::countl_zero(entries)].push_back(column);
  }
  std::vector<u32> columns;
  for (const auto& members : classes) columns.insert(columns.end(), members.begin(), members.end());
  return columns;
}

}  // namespace

std::optional<Renumbering> renumber_hot_columns(const Csr& csr, const Csr& by_columns) {
  const u64 least_gain = std::max<u64>(csr.entries() / 4, kLaunchCost);
  if (csr.columns <= kCacheColumns || csr.entries() <= least_gain) return {};
  if (u64{by_columns.longest()} * kCacheColumns <= least_gain) return {};

  std::vector<u32> columns = fullest_first(by_columns);
  u64 cached = 0;
  for (u32 i = 0; i < std::min<size_t>(kCacheColumns, columns.size()); ++i) {
    cached += by_columns.length(columns[i]);
  }
  if (cached <= entries_cached(by_columns) + least_gain + columns.size()) return {};

  Array<u32> places(csr.columns), indices(csr.entries());
  for (u32 place = 0; place < columns.size(); ++place) places[columns[place]] = place;
  parallel_for(threads_for(csr.entries()), csr.entries(),
               [&](size_t i) { indices[i] = places[csr.indices[i]]; });
  return Renumbering{std::move(columns), std::move(indices)};
}

}  // namespace spgpu
