#include "handlers/slots.h"

#include "cpu/backend.h"

template XLA_FFI_Error* spgpu::sample_target<spgpu::Cpu>(XLA_FFI_CallFrame*);
template XLA_FFI_Error* spgpu::relayout_target<spgpu::Cpu>(XLA_FFI_CallFrame*);
template XLA_FFI_Error* spgpu::locate_target<spgpu::Cpu>(XLA_FFI_CallFrame*);
