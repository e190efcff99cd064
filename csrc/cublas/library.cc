#include "cublas/library.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace spgpu {

void* find_in_cublas(const char* name) {
  static const std::string file = "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR);
  void* library = dlopen(file.c_str(), RTLD_LAZY);
  void* function = library ? dlsym(library, name) : nullptr;
  if (!function) {
    throw std::runtime_error(std::string(dlerror()) + "; run pip install \"jax[cuda13]\"");
  }
  return function;
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const auto text = [&](const char* function) -> std::string {
    return reinterpret_cast<decltype(&cublasGetStatusName)>(find_in_cublas(function))(status);
  };
  throw std::runtime_error(text("cublasGetStatusName") + ": " + text("cublasGetStatusString"));
}

}  // namespace spgpu
