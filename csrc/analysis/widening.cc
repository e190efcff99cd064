#include "analysis/widening.h"

#include <numeric>
#include <stdexcept>

namespace spgpu {

Sizes common_sizes(std::span<const Sizes> each) {
  Sizes most = each.front();
  // XLA's compiler crashes on some sharded arrays without elements, so there is always a line.
  most.entries = most.depth = most.index_units = 1;
  most.slots = most.packed_slots = kLanes;
  const auto grow = [&](i64 Sizes::* field, auto need) {
    for (const Sizes& s : each) most.*field = std::max<i64>(most.*field, need(s));
  };
  for (const auto field : {&Sizes::entries, &Sizes::slots, &Sizes::packed_slots, &Sizes::depth,
                           &Sizes::lists_rows, &Sizes::skips_rows, &Sizes::map_lines,
                           &Sizes::split_rows, &Sizes::index_units, &Sizes::listed_columns}) {
    grow(field, [&](const Sizes& s) { return s.*field; });
  }
  if (most.listed_columns) {
    grow(&Sizes::listed_columns, [](const Sizes& s) { return s.listed_columns ? 0 : s.columns; });
  }
  // Spare split rows need a spare piece to point to, and spare lines need hacks to hold them.
  grow(&Sizes::pieces, [&](const Sizes& s) { return s.pieces + (s.split_rows < most.split_rows); });
  grow(&Sizes::hacks, [&](const Sizes& s) {
    const u64 lines = (most.slots - s.slots) / kLanes;
    return s.hacks + most.pieces - s.pieces + ceil_div(lines, most.depth);
  });
  if (most.hacks > kMaxHacks) throw std::invalid_argument("the shards have too many rows");
  return most;
}

Array<u32> widen(const u32* words, const Sizes& from, const Sizes& to) {
  const Sections old(from), at(to);
  Array<u32> array(at.words);
  u32* out = array.data();
  std::fill_n(out, at.words, 0);
  const auto copy = [&](u64 Sections::* section, u64 count) {
    std::copy_n(words + old.*section, count, out + at.*section);
  };
  if (to.pieces) std::fill_n(out + at.splits, to.split_rows + 1, from.pieces);
  copy(&Sections::splits, from.split_rows);
  std::iota(out + at.columns, out + at.columns + to.listed_columns, 0);
  copy(&Sections::columns, from.listed_columns);
  copy(&Sections::map, from.map_lines * kLanes);
  copy(&Sections::blocks, from.index_units * kIndexUnit / 4);

  // The hacks are: its own pieces, spare pieces, its other hacks, and spare ones for the new lines.
  const Hell<false> view(from, words, 0);
  const u64 pieces = to.pieces, spare_pieces = pieces - view.pieces;
  const u64 own_end = view.hacks + spare_pieces;
  auto* headers = reinterpret_cast<HackHeader*>(out);
  for (u64 h = 0; h <= u64(to.hacks); ++h) {
    const bool is_spare = h >= own_end || (h >= view.pieces && h < pieces);
    // For a spare hack, the next of its own, or the header that ends them.
    const u32 own = h < view.pieces ? h : std::clamp(h, pieces, own_end) - spare_pieces;
    headers[h] = *view.header(own);
    if (is_spare) {
      const u64 line = headers[h].first_line + (h - lesser(h, own_end)) * to.depth;
      headers[h] = {.first_line = u32(lesser<u64>(line, to.slots / kLanes)),
                    .form = 0,
                    .base = u32(to.columns),  // so no offset is an entry
                    .leaders = 1};
    }
    if (h == u64(to.hacks)) break;
    for (u32 seat = 0; seat < kLanes; ++seat) {
      const u64 place = h * kLanes + seat;
      if (!is_spare) out[at.starts + place] = view.start(own, seat);
      if (to.lists_rows) out[at.rows + place] = is_spare ? kNone : view.row(own, seat);
    }
    if (to.has_map && !is_spare) {
      reinterpret_cast<MapHeader*>(out + at.map_headers)[h] =
          reinterpret_cast<const MapHeader*>(view.map_headers)[own];
    }
  }
  return array;
}

}  // namespace spgpu
