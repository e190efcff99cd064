// cuBLAS's functions, looked up on first use.
//
// JAX's CUDA plugin has loaded the library by then, from wherever it is installed. Linking to it
// would instead slow every import, and fail it on machines that only use the CPU.
#pragma once

#include <cublas_v2.h>

namespace spgpu {

void* find_in_cublas(const char* name);

// Throws std::runtime_error with the status's name.
void check(cublasStatus_t status);

template <class Function>
class CublasFunction {
 public:
  explicit CublasFunction(const char* name)
      : function_(reinterpret_cast<Function*>(find_in_cublas(name))) {}

  void operator()(auto... arguments) const { check(function_(arguments...)); }

 private:
  Function* function_;
};

}  // namespace spgpu

// A checked call: SPGPU_CUBLAS(cublasCreate_v2)(&handle). Only a macro can make a name a string.
#define SPGPU_CUBLAS(name)                                              \
  [] {                                                                  \
    static const spgpu::CublasFunction<decltype(name)> function(#name); \
    return function;                                                    \
  }()
