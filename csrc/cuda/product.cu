#include "handlers/product.h"

#include "cuda/backend.cuh"

template XLA_FFI_Error* spgpu::product_target<spgpu::Cuda>(XLA_FFI_CallFrame*);
