#include "handlers/product.h"

#include "cpu/backend.h"

template XLA_FFI_Error* spgpu::product_target<spgpu::Cpu>(XLA_FFI_CallFrame*);
template XLA_FFI_Error* spgpu::sum_target<spgpu::Cpu>(XLA_FFI_CallFrame*);
