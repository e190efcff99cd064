// The ELL and HELL layouts and the walk along a row, for the analysis and both back ends.
//
// Both formats cut the matrix into hacks. A hack is `depth` lines of 32 slots, and a lane is one
// slot of every line. Slots hold values, in the array that Python calls `packed`; everything else
// is in one array of 32-bit words, the pattern. A pattern comes from user code and may hold
// anything, so each view checks what it reads from it against `Sizes`, which the handler has
// checked against the buffers.
#pragma once

#include "portability.h"

namespace spgpu {

inline constexpr u32 kLanes = 32;
inline constexpr u32 kMaxSpread = 5;             // 1 << kMaxSpread == kLanes
inline constexpr u32 kNone = ~0u;                // no row, or no column: int32's -1
inline constexpr i64 kMaxCount = 0x7fffffff;     // of rows, columns or slots
inline constexpr i64 kMaxHacks = (1 << 27) - 1;  // so that seats are numbered in 32 bits

// Raise this with any change to HELL's words or slot order. It sets the pattern's length modulo
// 32, so a checkpoint of another version's leaves fails on their shape.
inline constexpr i64 kHellVersion = 2;

// The static description of one direction of a matrix. Python holds it as an opaque tuple.
struct Sizes {
  i64 is_hell;
  i64 rows, columns, entries;
  i64 slots;         // in this direction's hacks
  i64 packed_slots;  // in the array of values, which follows the forward direction
  i64 hacks;
  i64 depth;       // of the deepest hack
  i64 has_starts;  // CSR positions are stored
  // The rest is zero for ELL.
  i64 lists_rows;      // else hack h holds rows 32 h to 32 h + 31
  i64 skips_rows;      // empty rows belong to no hack
  i64 has_map;         // the transposed direction, whose slots point into `packed`
  i64 follows_map;     // else its values were laid out anew, in its own slots
  i64 map_lines;       // of 32 such pointers
  i64 pieces;          // the first hacks, each a piece of a split row
  i64 split_rows;      // the rows that those pieces add up to
  i64 index_units;     // of kIndexUnit bytes
  i64 listed_columns;  // if any, offsets count through this list, not through the columns
};

// ELL's lines start on cache lines, unless that would pad a small matrix much.
inline i64 ell_pitch(i64 rows) {
  return rows < 8 * kLanes ? rows : ceil_div(rows, kLanes) * kLanes;
}

// A product needs a row of workspace for each listed column and each piece.
inline i64 gather_workspace_rows(const Sizes& s) { return s.listed_columns + s.pieces; }

inline constexpr u32 kIndexUnit = 32;
inline constexpr u32 kNarrowPadding = 0xffff;

struct alignas(16) HackHeader {
  u32 first_line;  // the next header's ends the hack
  u32 form;        // three fields, below
  u32 base;        // the column that offsets count from
  u32 leaders;     // bit r is clear if row r of the hack reuses the offsets of row r - 1

  // Where its column offsets start, in index units. Equal blocks are stored once.
  SPGPU_INLINE u32 block() const { return form >> 4; }
  // Each row is dealt round over 1 << spread neighbouring lanes.
  SPGPU_INLINE u32 spread() const { return form >> 1 & 7; }
  // Offsets have 32 bits, else 16. All ones marks padding.
  SPGPU_INLINE bool wide() const { return form & 1; }

  static u32 form_of(u32 block, u32 spread, bool wide) { return block << 4 | spread << 1 | wide; }
};

// Where a hack of the transposed direction finds its values: at `base` plus each word of the
// map's lines from `first_line` on. Equal runs of lines are stored once.
struct alignas(8) MapHeader {
  u32 first_line, base;
};

// Where each part of a pattern starts, in words. ELL's column indices or HELL's headers are first.
struct Sections {
  u64 starts;   // 32 a hack: the CSR position of the first entry of each of its rows
  u64 rows;     // 32 a hack: which rows those are
  u64 splits;   // the first piece of each split row, then the count of pieces
  u64 columns;  // the listed columns
  u64 map_headers, map;
  u64 blocks;
  u64 words;  // the whole length

  explicit Sections(const Sizes& s) : rows(), splits(), columns(), map_headers(), map(), blocks() {
    if (!s.is_hell) {
      starts = s.slots;
      words = starts + (s.has_starts ? ell_pitch(s.rows) : 0);
      return;
    }
    const auto aligned = [](u64 count) { return ceil_div(count, kLanes) * kLanes; };
    starts = aligned((s.hacks + 1) * sizeof(HackHeader) / 4);
    rows = starts + s.hacks * kLanes;
    splits = rows + (s.lists_rows ? s.hacks * kLanes : 0);
    columns = splits + (s.pieces ? aligned(s.split_rows + 1) : 0);
    map_headers = columns + aligned(s.listed_columns);
    map = map_headers + (s.has_map ? aligned(s.hacks * sizeof(MapHeader) / 4) : 0);
    blocks = map + s.map_lines * kLanes;
    words = blocks + aligned(s.index_units * kIndexUnit / 4) + 4 * kHellVersion;
  }
};

// Where a row's entry number `rank` is, from the row's first lane, in lines `stride` apart.
SPGPU_INLINE u32 place_of_rank(u32 rank, u32 spread, u32 stride) {
  return (rank >> spread) * stride + (rank & ((1u << spread) - 1));
}

// One hack of either format, safe to walk.
struct Hack {
  u32 depth;
  u32 lanes;                    // fewer than 32 only in ELL's last hack
  u32 first_slot, slot_stride;  // in `packed`, or in the map
  u32 map_base;
  u32 spread, leaders;
  u32 base;
  u32 limit;  // offsets below it are entries: the one test for padding and for bounds
  const void* block;
  u32 block_stride;
  bool wide;

  SPGPU_INLINE u32 slot(u32 line, u32 lane) const { return first_slot + line * slot_stride + lane; }

  // Which of the hack's rows a lane works on, and which of that row's lanes it is.
  SPGPU_INLINE u32 seat(u32 lane) const { return lane >> spread; }
  SPGPU_INLINE u32 turn(u32 lane) const { return lane & ((1u << spread) - 1); }

  // How many entries of its row come before a slot, within this hack.
  SPGPU_INLINE u32 rank(u32 line, u32 lane) const { return (line << spread) + turn(lane); }

  // Where a lane finds its offset in each line of the block.
  SPGPU_INLINE u32 block_lane(u32 lane) const {
    if (leaders == kNone) return lane;
    return ((count_bits(leaders << (31 - seat(lane))) - 1) << spread) + turn(lane);
  }

  // Calls `walk` with the block as an array of its own index type.
  template <class Walk>
  SPGPU_INLINE void with_offsets(Walk&& walk) const {
    if (wide) {
      walk(static_cast<const u32*>(block));
    } else {
      walk(static_cast<const u16*>(block));
    }
  }
};

// A row whose sum is the sum of several hacks.
struct SplitRow {
  u32 row, first_piece, end_piece;
};

// What the two views share.
struct PatternView {
  const u32* words;
  i64 member_stride;  // leads to the next of a stack of patterns
  u64 index_bytes;
  u32 rows, columns, slots, hacks, depth;

  PatternView(const Sizes& s, const u32* words, i64 member_stride)
      : words(words),
        member_stride(member_stride),
        index_bytes(s.is_hell ? s.index_units * kIndexUnit : s.slots * 4),
        rows(s.rows),
        columns(s.columns),
        slots(s.slots),
        hacks(s.hacks),
        depth(s.depth) {}
};

// Classic ELL: entry k of row i is in slot k * pitch + i, and so is its column, or -1.
struct Ell : PatternView {
  static constexpr bool kMapped = false;

  u32 pitch;
  bool has_starts;

  Ell(const Sizes& s, const u32* words, i64 member_stride)
      : PatternView(s, words, member_stride), pitch(ell_pitch(s.rows)), has_starts(s.has_starts) {}

  SPGPU_INLINE Ell member(u32 index) const {
    Ell view = *this;
    view.words += index * member_stride;
    return view;
  }

  SPGPU_INLINE Hack hack(u32 h) const {
    return {.depth = depth,
            .lanes = lesser(kLanes, pitch - h * kLanes),
            .first_slot = h * kLanes,
            .slot_stride = pitch,
            .map_base = 0,
            .spread = 0,
            .leaders = kNone,
            .base = 0,
            .limit = columns,
            .block = words + h * kLanes,
            .block_stride = pitch,
            .wide = true};
  }
  SPGPU_INLINE u32 row(u32 h, u32 seat) const { return h * kLanes + seat; }
  SPGPU_INLINE u32 start(u32 h, u32 seat) const {
    return has_starts ? words[slots + row(h, seat)] : row(h, seat) * depth;
  }
  SPGPU_INLINE static u32 packed_slot(const Hack&, u32 slot) { return slot; }
  SPGPU_INLINE static u32 column(u32 index) { return index; }
  SPGPU_INLINE static bool is_piece(u32) { return false; }

  // Traced indices reach the kernel unchecked, so one that is no entry may be no padding either.
  SPGPU_INLINE static bool is_stray(u32 offset) { return offset != kNone; }
};

// Packed HELL. `Mapped` is the transposed direction.
template <bool Mapped>
struct Hell : PatternView {
  static constexpr bool kMapped = Mapped;

  const u32 *starts, *listed_rows, *splits, *listed_columns, *map_headers, *map, *blocks;
  u32 lines, map_lines, reach, last_packed_slot, pieces, split_rows;
  bool lists_rows, lists_columns;
  bool hot_first;  // in the order that the offsets count through

  Hell(const Sizes& s, const u32* words, i64 member_stride)
      : PatternView(s, words, member_stride),
        lines(s.slots / kLanes),
        map_lines(s.map_lines),
        reach(s.listed_columns ? s.listed_columns : s.columns),
        last_packed_slot(s.packed_slots - 1),
        pieces(s.pieces),
        split_rows(s.split_rows),
        lists_rows(s.lists_rows),
        lists_columns(s.listed_columns),
        hot_first(s.listed_columns) {
    const Sections at(s);
    starts = words + at.starts;
    listed_rows = words + at.rows;
    splits = words + at.splits;
    listed_columns = words + at.columns;
    map_headers = words + at.map_headers;
    map = words + at.map;
    blocks = words + at.blocks;
  }

  SPGPU_INLINE Hell member(u32 index) const {
    Hell view = *this;
    const i64 shift = index * member_stride;
    view.words += shift, view.starts += shift, view.listed_rows += shift;
    view.splits += shift, view.listed_columns += shift, view.blocks += shift;
    view.map_headers += shift, view.map += shift;
    return view;
  }

  SPGPU_INLINE const HackHeader* header(u32 h) const {
    return reinterpret_cast<const HackHeader*>(words) + h;
  }

  SPGPU_INLINE Hack hack(u32 h) const {
    const HackHeader own = read_only(header(h));
    const u32 end_line = lesser(read_only(&header(h)[1].first_line), lines);
    const u32 depth = lesser(end_line - lesser(own.first_line, end_line), this->depth);
    const u32 spread = lesser(own.spread(), kMaxSpread);
    const u32 leaders = own.leaders | 1;
    const u32 stride = lesser(count_bits(leaders) << spread, kLanes);
    const u64 block = u64{own.block()} * kIndexUnit;
    const bool block_fits = block + u64{depth * stride} * (own.wide() ? 4 : 2) <= index_bytes;
    const u32 room = reach - lesser(own.base, reach);
    const MapHeader values = Mapped ? read_only(reinterpret_cast<const MapHeader*>(map_headers) + h)
                                    : MapHeader{own.first_line, 0};
    const bool map_fits = !Mapped || u64{values.first_line} + depth <= map_lines;
    return {.depth = block_fits && map_fits ? depth : 0,
            .lanes = kLanes,
            .first_slot = values.first_line * kLanes,
            .slot_stride = kLanes,
            .map_base = values.base,
            .spread = spread,
            .leaders = leaders,
            .base = own.base,
            .limit = own.wide() ? room : lesser(room, kNarrowPadding),
            .block = reinterpret_cast<const char*>(blocks) + block,
            .block_stride = stride,
            .wide = own.wide()};
  }

  // A result of `rows` or more means that the seat is empty.
  SPGPU_INLINE u32 row(u32 h, u32 seat) const {
    const u32 index = h * kLanes + seat;
    return lists_rows ? read_only(listed_rows + index) : index;
  }
  SPGPU_INLINE u32 start(u32 h, u32 seat) const { return read_only(starts + (h * kLanes + seat)); }
  SPGPU_INLINE u32 packed_slot(const Hack& hack, u32 slot) const {
    return Mapped ? follow_map(hack, read_only(map + slot)) : slot;
  }
  SPGPU_INLINE u32 follow_map(const Hack& hack, u32 word) const {
    return lesser(hack.map_base + word, last_packed_slot);
  }

  // The column that a base and an offset add up to.
  SPGPU_INLINE u32 column(u32 index) const {
    return lists_columns ? lesser(read_only(listed_columns + index), columns - 1) : index;
  }
  SPGPU_INLINE bool is_piece(u32 h) const { return h < pieces; }
  SPGPU_INLINE SplitRow split_row(u32 index) const {
    const u32 first = lesser(read_only(splits + index), pieces - 1);
    return {row(first, 0), first, lesser(read_only(splits + index + 1), pieces)};
  }
  SPGPU_INLINE static bool is_stray(u32) { return false; }
};

// One slot, as the operations that treat slots one by one see it.
struct Slot {
  u32 packed;    // its place in the array of values
  u32 row;       // kNone in an empty seat
  u32 column;    // kNone for padding
  u32 position;  // in CSR order; unchecked
  bool stored;   // an entry, within the matrix

  SPGPU_INLINE bool is_stray() const { return !stored && column != kNone; }
};

// kNone for padding. `limit` is the hack's, or zero in an empty seat.
template <class View>
SPGPU_INLINE u32 column_of(const View& view, const Hack& hack, u32 offset, u32 limit) {
  return offset < limit || View::is_stray(offset) ? view.column(hack.base + offset) : kNone;
}

// One lane of hack `h`, which makes a `Slot` of each of its offsets.
template <class View>
struct Lane {
  const View& view;
  const Hack& hack;
  u32 lane, row, start, limit;

  SPGPU_INLINE Lane(const View& view, u32 h, const Hack& hack, u32 lane)
      : view(view),
        hack(hack),
        lane(lane),
        row(view.row(h, hack.seat(lane))),
        start(view.start(h, hack.seat(lane))),
        limit(row < view.rows ? hack.limit : 0) {}

  SPGPU_INLINE u32 row_or_none() const { return row < view.rows ? row : kNone; }
  SPGPU_INLINE u32 position(u32 line) const { return start + hack.rank(line, lane); }

  SPGPU_INLINE Slot slot(u32 line, u32 offset) const {
    return {view.packed_slot(hack, hack.slot(line, lane)), row_or_none(),
            column_of(view, hack, offset, limit), position(line), offset < limit};
  }

  // Visits lines `first`, `first + step`, ...
  template <class Visit>
  SPGPU_INLINE void walk(u32 first, u32 step, Visit&& visit) const {
    hack.with_offsets([&](const auto* offsets) {
      offsets += hack.block_lane(lane);
      for (u32 line = first; line < hack.depth; line += step) {
        visit(slot(line, read_only(offsets + line * hack.block_stride)));
      }
    });
  }
};

}  // namespace spgpu
