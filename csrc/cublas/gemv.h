// The FFI target of the dense product.
#pragma once

#include "xla/ffi/api/c_api.h"

namespace spgpu {

XLA_FFI_Error* gemv_target(XLA_FFI_CallFrame* frame);

}  // namespace spgpu
