#include "cuda/backend.cuh"
#include "handlers/slots.h"

template XLA_FFI_Error* spgpu::sample_target<spgpu::Cuda>(XLA_FFI_CallFrame*);
template XLA_FFI_Error* spgpu::relayout_target<spgpu::Cuda>(XLA_FFI_CallFrame*);
template XLA_FFI_Error* spgpu::locate_target<spgpu::Cuda>(XLA_FFI_CallFrame*);
