// Renumbers the columns where a few hold most entries but lie scattered among the rest, as in a
// power-law graph. A product then copies x into that order, and its hot part stays in the L1 cache.
#pragma once

#include <optional>
#include <vector>

#include "analysis/plan.h"

namespace spgpu {

struct Renumbering {
  std::vector<u32> columns;  // those that hold entries, the fullest first
  Array<u32> indices;        // each entry's place in `columns`

  Csr applied_to(const Csr& csr) const {
    return {csr.rows, u32(columns.size()), csr.starts, indices.data(), false};
  }
};

// `by_columns` is the transpose of `csr`. The result is empty if renumbering would not pay.
std::optional<Renumbering> renumber_hot_columns(const Csr& csr, const Csr& by_columns);

}  // namespace spgpu
