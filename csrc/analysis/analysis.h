// From CSR arrays to both directions of packed HELL.
#pragma once

#include "analysis/plan.h"

namespace spgpu {

struct Pattern {
  Sizes sizes;
  Array<u32> words;
};

struct Analysis {
  Array<char> packed;
  Pattern forward, transposed;
};

// `csr` must be valid, without duplicates. Each of its values has `width` bytes. The result does
// not depend on the number of threads.
Analysis analyse(const Csr& csr, const void* values, size_t width);

// The forward direction alone, for a pattern without values.
Pattern analyse_rows(const Csr& csr);

}  // namespace spgpu
