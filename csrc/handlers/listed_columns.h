// The first step with a pattern whose offsets count through a list of columns.
#pragma once

#include <algorithm>

#include "operations.h"

namespace spgpu {

// Copies x into the order of the list, at the start of the workspace. `view` then counts in the
// copy, which is returned. The same launch stores the first `empty` elements of `output` as empty.
template <class Backend, class View, class X, class Space>
Batched<const X> in_listed_order(const Backend& backend, View& view, i64 members,
                                 Batched<const X> x, i64 columns, Batched<Space> workspace,
                                 const Output<X>& output = {}, i64 empty = 0) {
  const StoreEmptyRows<X> clear{output};
  if constexpr (!std::is_same_v<View, Ell>) {
    if (view.lists_columns) {
      size_t width = 16;
      while (width > sizeof(X) && (columns * sizeof(X) % width || !x.is_aligned_to(width) ||
                                   !workspace.is_aligned_to(width))) {
        width /= 2;
      }
      with_width(width, [&]<class T>(T) {
        const ListColumns<View, T> copy{view, x.template as<const T>(), workspace.template as<T>(),
                                        i64(columns * sizeof(X) / width)};
        const i64 count = view.reach * copy.columns;
        backend.for_each_element(members, std::max(count, empty),
                                 Together{copy, clear, count, empty});
      });
      view.lists_columns = false;
      return workspace.template as<const X>();
    }
    if (empty) backend.for_each_element(members, empty, clear);
  }
  return x;
}

}  // namespace spgpu
