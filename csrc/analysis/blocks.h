// Encodes the columns of each hack, and its map, as blocks of offsets, and finds those that repeat.
#pragma once

#include <string_view>
#include <vector>

#include "analysis/plan.h"

namespace spgpu {

template <class Header>
struct Blocks {
  std::vector<Header> headers;
  std::vector<std::string_view> distinct;  // for each hack, its block unless an earlier one has it
  u32 units = 0;                           // the length of all distinct blocks
};

// The result points into `scratch`, which has a word for each slot of the plan.
Blocks<HackHeader> encode_columns(const Csr& csr, const Plan& plan, u32* scratch);

// Likewise, in units of a line. `slots` gives each entry's place in `packed`.
Blocks<MapHeader> encode_map(const Csr& csr, const Plan& plan, const u32* slots, u32* scratch);

// Deals a run's elements out to the lanes of its seat, in lines `stride` elements apart.
template <class T, class Element>
void deal(T* seat, u32 stride, u32 spread, u32 length, Element&& element) {
  if (spread == 0) {
    for (u32 rank = 0; rank < length; ++rank) seat[rank * stride] = element(rank);
  } else {
    for (u32 rank = 0; rank < length; ++rank) {
      seat[place_of_rank(rank, spread, stride)] = element(rank);
    }
  }
}

}  // namespace spgpu
