#include "analysis/analysis.h"

#include <cstring>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/hot_columns.h"
#include "scalars.h"

namespace spgpu {
namespace {

// Moves one element an entry from CSR order to the plan's slots, with zeros in the padding.
template <class T>
void fill_slots(const Csr& csr, const Plan& plan, const void* elements, T* slots) {
  parallel_for(threads_for(plan.slots), plan.hacks.size(), [&](size_t h) {
    const PlannedHack& hack = plan.hacks[h];
    T* lines = slots + hack.first_line * kLanes;
    std::fill_n(lines, hack.depth * kLanes, T{});
    for (u32 seat = 0; seat < hack.seats; ++seat) {
      const Run run = plan.run(csr, hack, seat);
      const char* first = static_cast<const char*>(elements) + run.start * sizeof(T);
      deal(lines + (seat << hack.spread), kLanes, hack.spread, run.length, [&](u32 rank) {
        T element;  // NumPy aligns less than T may ask for
        std::memcpy(&element, first + rank * sizeof(T), sizeof(T));
        return element;
      });
    }
  });
}

// `map` is null for the forward direction.
Pattern write_pattern(const Csr& csr, const std::optional<Renumbering>& renumbering,
                      const Plan& plan, u32 packed_slots, const Blocks<MapHeader>* map,
                      u32* scratch) {
  const auto blocks =
      encode_columns(renumbering ? renumbering->applied_to(csr) : csr, plan, scratch);
  Sizes sizes{};
  sizes.is_hell = sizes.has_starts = true;
  sizes.rows = csr.rows;
  sizes.columns = csr.columns;
  sizes.entries = csr.entries();
  sizes.slots = plan.slots;
  sizes.packed_slots = packed_slots;
  sizes.hacks = plan.hacks.size();
  for (const PlannedHack& hack : plan.hacks) sizes.depth = std::max<i64>(sizes.depth, hack.depth);
  sizes.lists_rows = !plan.order.empty();
  sizes.skips_rows = plan.skips_rows;
  sizes.has_map = sizes.follows_map = map != nullptr;
  sizes.map_lines = map ? map->units : 0;
  sizes.pieces = plan.pieces;
  sizes.split_rows = plan.splits.size();
  sizes.index_units = blocks.units;
  sizes.listed_columns = renumbering ? renumbering->columns.size() : 0;

  const Sections at(sizes);
  Array<u32> array(at.words);
  u32* words = array.data();
  char* first_block = reinterpret_cast<char*>(words + at.blocks);
  std::fill(words, words + at.starts, 0);
  std::memcpy(words, blocks.headers.data(), blocks.headers.size() * sizeof(HackHeader));
  std::fill(words + at.splits, words + at.map, plan.pieces);
  std::copy(plan.splits.begin(), plan.splits.end(), words + at.splits);
  if (map) std::ranges::copy(map->headers, reinterpret_cast<MapHeader*>(words + at.map_headers));
  if (renumbering) std::ranges::copy(renumbering->columns, words + at.columns);
  std::fill(words + at.blocks + u64{blocks.units} * kIndexUnit / 4, words + at.words, 0);

  parallel_for(threads_for(plan.slots), plan.hacks.size(), [&](size_t h) {
    for (u32 seat = 0; seat < kLanes; ++seat) {
      const Run run = plan.run(csr, plan.hacks[h], seat);
      words[at.starts + h * kLanes + seat] = run.start;
      if (sizes.lists_rows) words[at.rows + h * kLanes + seat] = run.row;
    }
    std::ranges::copy(blocks.distinct[h],
                      first_block + u64{blocks.headers[h].block()} * kIndexUnit);
    if (map) {
      u32* lines = words + at.map + map->headers[h].first_line * kLanes;
      std::ranges::copy(map->distinct[h], reinterpret_cast<char*>(lines));
    }
  });
  return {sizes, std::move(array)};
}

// The transposed matrix in CSR form. Its values are the slots of the forward direction.
struct Transposed {
  Array<u32> starts, indices;
  Array<u32> slots;  // with room for the usual padding, so that it can serve as scratch later
};

Transposed transpose(const Csr& csr, const Plan& plan) {
  // Where each row starts and how it is spread. The pieces of a split row continue one another.
  struct Seat {
    u32 first_slot, spread;
  };
  Array<Seat> seats(csr.rows);
  parallel_for(threads_for(plan.slots), plan.hacks.size(), [&](size_t h) {
    const PlannedHack& hack = plan.hacks[h];
    if (hack.skipped) return;
    for (u32 seat = 0; seat < hack.seats; ++seat) {
      seats[plan.run(csr, hack, seat).row] = {hack.first_line * kLanes + (seat << hack.spread),
                                              hack.spread};
    }
  });

  // A counting sort, with a band of rows and a count of each column for each thread.
  const size_t entries = csr.entries(), columns = csr.columns;
  const size_t bands = std::min(threads_for(entries), 1 + entries / (columns + 1));
  const auto first_row = [&](size_t band) -> u32 {
    return std::lower_bound(csr.starts, csr.starts + csr.rows, entries * band / bands) - csr.starts;
  };
  Array<u32> places(bands * columns);
  parallel_for(bands, bands, [&](size_t band) {
    u32* counts = places.data() + band * columns;
    std::fill_n(counts, columns, 0);
    const u32 end = csr.starts[first_row(band + 1)];
    for (u32 i = csr.starts[first_row(band)]; i < end; ++i) ++counts[csr.indices[i]];
  });

  Transposed out{Array<u32>(columns + 1), Array<u32>(entries), Array<u32>(entries + entries / 8)};
  u32 total = 0;
  for (size_t column = 0; column < columns; ++column) {
    out.starts[column] = total;
    for (size_t band = 0; band < bands; ++band) {
      total += std::exchange(places[band * columns + column], total);
    }
  }
  out.starts[columns] = total;

  parallel_for(bands, bands, [&](size_t band) {
    u32* next = places.data() + band * columns;
    for (u32 row = first_row(band), end = first_row(band + 1); row < end; ++row) {
      const u32 length = csr.length(row);
      if (length == 0) continue;
      const u32* row_columns = csr.indices + csr.starts[row];
      const Seat seat = seats[row];
      for (u32 rank = 0; rank < length; ++rank) {
        const u32 place = next[row_columns[rank]]++;
        out.indices[place] = row;
        out.slots[place] = seat.first_slot + place_of_rank(rank, seat.spread, kLanes);
      }
    }
  });
  return out;
}

void write_patterns(const Csr& csr, const Plan& plan, Analysis& analysis) {
  Transposed flipped = transpose(csr, plan);
  const Csr flipped_csr{csr.columns, csr.rows, flipped.starts.data(), flipped.indices.data()};
  const Plan flipped_plan = plan_hacks(flipped_csr);
  const Array<u32> scratch(std::max(plan.slots, flipped_plan.slots));
  analysis.forward = write_pattern(csr, renumber_hot_columns(csr, flipped_csr), plan, plan.slots,
                                   nullptr, scratch.data());
  const auto map = encode_map(flipped_csr, flipped_plan, flipped.slots.data(), scratch.data());
  // The map now holds the scratch, and the slots that it was made from become the next one.
  if (flipped.slots.size() < flipped_plan.slots) flipped.slots = Array<u32>(flipped_plan.slots);
  analysis.transposed = write_pattern(flipped_csr, renumber_hot_columns(flipped_csr, csr),
                                      flipped_plan, plan.slots, &map, flipped.slots.data());
}

}  // namespace

Analysis analyse(const Csr& csr, const void* values, size_t width) {
  const Plan plan = plan_hacks(csr);
  Analysis analysis;
  write_patterns(csr, plan, analysis);
  analysis.packed = Array<char>(plan.slots * width);  // only now, in the memory that those freed
  with_width(width, [&]<class T>(T) {
    fill_slots(csr, plan, values, reinterpret_cast<T*>(analysis.packed.data()));
  });
  return analysis;
}

Pattern analyse_rows(const Csr& csr) {
  const Plan plan = plan_hacks(csr);
  return write_pattern(csr, {}, plan, plan.slots, nullptr, Array<u32>(plan.slots).data());
}

}  // namespace spgpu
