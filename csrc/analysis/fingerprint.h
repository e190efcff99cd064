// Tells patterns apart without keeping them, so that `A + B` can be checked while tracing.
#pragma once

#include "analysis/plan.h"

namespace spgpu {

struct Fingerprint {
  u64 forward, transposed;  // the transpose of a matrix has the same two, swapped
  bool has_diagonal;        // every entry of the main diagonal is stored
};

// `csr` must be valid, with no duplicates. The result depends only on its set of coordinates.
Fingerprint take_fingerprint(const Csr& csr);

}  // namespace spgpu
