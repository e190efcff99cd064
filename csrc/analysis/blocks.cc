#include "analysis/blocks.h"

#include <cstring>
#include <functional>
#include <unordered_map>

namespace spgpu {
namespace {

struct HashedBlock {
  std::string_view bytes;
  size_t hash;

  bool operator==(const HashedBlock& other) const { return bytes == other.bytes; }
  struct Hash {
    size_t operator()(const HashedBlock& block) const noexcept { return block.hash; }
  };
};

bool same_columns(const Csr& csr, Run a, Run b) {
  if (a.length != b.length) return false;
  const u32 *left = csr.indices + a.start, *right = csr.indices + b.start;
  return a.length == 0 || (left[0] == right[0] && std::equal(left, left + a.length, right));
}

// Fills in all of the header but its block, and writes the offsets to `out`.
std::string_view encode_hack(const Csr& csr, const Plan& plan, const PlannedHack& hack,
                             HackHeader& header, void* out) {
  Run leaders[kLanes];
  u32 count = 0, lowest = kNone, highest = 0;
  header = {hack.first_line, 0, 0, 0};
  for (u32 seat = 0; seat < kLanes >> hack.spread; ++seat) {
    const Run run = plan.run(csr, hack, seat);
    if (count > 0 && same_columns(csr, leaders[count - 1], run)) continue;
    leaders[count++] = run;
    header.leaders |= 1u << seat;
    if (run.length == 0) continue;
    lowest = std::min(lowest, csr.sorted ? csr.indices[run.start] : 0);
    highest =
        std::max(highest, csr.sorted ? csr.indices[run.start + run.length - 1] : csr.columns - 1);
  }
  const u32 base = header.base = std::min(lowest, highest);
  const bool wide = highest - base >= kNarrowPadding;
  header.form = HackHeader::form_of(0, hack.spread, wide);

  const u32 stride = count << hack.spread;
  const size_t bytes = ceil_div(hack.depth * stride << (1 + wide), kIndexUnit) * kIndexUnit;
  std::memset(out, 0xff, bytes);
  const auto write = [&](auto* offsets) {
    for (u32 i = 0; i < count; ++i) {
      const u32* columns = csr.indices + leaders[i].start;
      deal(offsets + (i << hack.spread), stride, hack.spread, leaders[i].length,
           [&](u32 rank) { return columns[rank] - base; });
    }
  };
  wide ? write(static_cast<u32*>(out)) : write(static_cast<u16*>(out));
  return {static_cast<const char*>(out), bytes};
}

// Fills in the header's base, and writes the lines to `out`. Padding points at the base.
std::string_view encode_hack_map(const Csr& csr, const Plan& plan, const PlannedHack& hack,
                                 const u32* slots, MapHeader& header, u32* out) {
  Run runs[kLanes];
  u32 base = kNone;
  for (u32 seat = 0; seat < hack.seats; ++seat) {
    const Run run = runs[seat] = plan.run(csr, hack, seat);
    for (u32 rank = 0; rank < run.length; ++rank) base = std::min(base, slots[run.start + rank]);
  }
  header.base = base;
  std::fill_n(out, hack.depth * kLanes, 0);
  for (u32 seat = 0; seat < hack.seats; ++seat) {
    deal(out + (seat << hack.spread), kLanes, hack.spread, runs[seat].length,
         [&](u32 rank) { return slots[runs[seat].start + rank] - base; });
  }
  return {reinterpret_cast<const char*>(out), hack.depth * kLanes * sizeof(u32)};
}

// `encode` makes a hack's block. `place` is then told where that block, or its equal, starts.
template <class Header, class Encode, class Place>
Blocks<Header> share_blocks(const Plan& plan, u32* scratch, size_t unit_bytes, Encode&& encode,
                            Place&& place) {
  const size_t hacks = plan.hacks.size();
  Blocks<Header> blocks{std::vector<Header>(hacks), std::vector<std::string_view>(hacks)};
  std::vector<HashedBlock> encoded(hacks);
  parallel_for(threads_for(plan.slots), hacks, [&](size_t h) {
    const PlannedHack& hack = plan.hacks[h];
    const auto bytes = encode(hack, blocks.headers[h], scratch + hack.first_line * kLanes);
    encoded[h] = {bytes, std::hash<std::string_view>()(bytes)};
  });

  std::unordered_map<HashedBlock, u32, HashedBlock::Hash> starts(hacks);
  for (size_t h = 0; h < hacks; ++h) {
    const auto [start, is_new] = starts.try_emplace(encoded[h], blocks.units);
    place(blocks.headers[h], start->second);
    if (!is_new) continue;
    blocks.distinct[h] = encoded[h].bytes;
    blocks.units += encoded[h].bytes.size() / unit_bytes;
  }
  return blocks;
}

}  // namespace

Blocks<HackHeader> encode_columns(const Csr& csr, const Plan& plan, u32* scratch) {
  auto blocks = share_blocks<HackHeader>(
      plan, scratch, kIndexUnit,
      [&](const PlannedHack& hack, HackHeader& header, u32* out) {
        return encode_hack(csr, plan, hack, header, out);
      },
      [](HackHeader& header, u32 start) { header.form |= HackHeader::form_of(start, 0, false); });
  blocks.headers.push_back({plan.slots / kLanes, 0, 0, 0});
  return blocks;
}

Blocks<MapHeader> encode_map(const Csr& csr, const Plan& plan, const u32* slots, u32* scratch) {
  return share_blocks<MapHeader>(
      plan, scratch, kLanes * sizeof(u32),
      [&](const PlannedHack& hack, MapHeader& header, u32* out) {
        return encode_hack_map(csr, plan, hack, slots, header, out);
      },
      [](MapHeader& header, u32 start) { header.first_line = start; });
}

}  // namespace spgpu
