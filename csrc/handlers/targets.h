// The table of FFI targets that each Python module exports.
#pragma once

#include <nanobind/nanobind.h>

#include "xla/ffi/api/c_api.h"

namespace spgpu {

// Each back end instantiates these in its own source files.
template <class Backend>
XLA_FFI_Error* product_target(XLA_FFI_CallFrame*);
template <class Backend>
XLA_FFI_Error* sum_target(XLA_FFI_CallFrame*);
template <class Backend>
XLA_FFI_Error* sample_target(XLA_FFI_CallFrame*);
template <class Backend>
XLA_FFI_Error* relayout_target(XLA_FFI_CallFrame*);
template <class Backend>
XLA_FFI_Error* locate_target(XLA_FFI_CallFrame*);

inline nanobind::capsule capsule(XLA_FFI_Handler* target) {
  return nanobind::capsule(reinterpret_cast<void*>(target));
}

template <class Backend>
nanobind::dict targets() {
  nanobind::dict table;
  table["spgpu_product"] = capsule(product_target<Backend>);
  table["spgpu_sum"] = capsule(sum_target<Backend>);
  table["spgpu_sample"] = capsule(sample_target<Backend>);
  table["spgpu_relayout"] = capsule(relayout_target<Backend>);
  table["spgpu_locate"] = capsule(locate_target<Backend>);
  return table;
}

}  // namespace spgpu
