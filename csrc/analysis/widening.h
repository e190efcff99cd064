// Gives several HELL patterns of one shape the same `Sizes`, so that one program runs them all.
#pragma once

#include <span>

#include "analysis/support.h"
#include "layout.h"

namespace spgpu {

// The least sizes to which each of these can be widened.
Sizes common_sizes(std::span<const Sizes> each);

// The same matrix, with room to spare. Its values keep their slots, and new ones are padding. The
// CSR positions past its own entries belong to no slot.
Array<u32> widen(const u32* words, const Sizes& from, const Sizes& to);

}  // namespace spgpu
