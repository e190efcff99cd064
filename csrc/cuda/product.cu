#include "cuda/backend.cuh"
#include "handlers/product.h"

template XLA_FFI_Error* spgpu::product_target<spgpu::Cuda>(XLA_FFI_CallFrame*);
template XLA_FFI_Error* spgpu::sum_target<spgpu::Cuda>(XLA_FFI_CallFrame*);
