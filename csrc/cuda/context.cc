#include "cuda/context.h"

#include <stdexcept>
#include <string>

#include "cuda/device.h"

namespace spgpu {
namespace {

// Linking to the driver would fail the import on machines without one.
template <class Function>
Function* find_in_driver(const char* name) {
  constexpr int kOldestDriver = 13000;  // it refuses a later toolkit's version
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kOldestDriver, cudaEnableDefault));
  if (!function) throw std::runtime_error(std::string("the CUDA driver lacks ") + name);
  return reinterpret_cast<Function*>(function);
}

void check_driver(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  const char* name = nullptr;
  find_in_driver<decltype(cuGetErrorName)>("cuGetErrorName")(status, &name);
  throw std::runtime_error(name ? name : "CUDA_ERROR_UNKNOWN");
}

}  // namespace

SpareContext::SpareContext(int ordinal)
    : destroy_(find_in_driver<decltype(cuCtxDestroy)>("cuCtxDestroy")) {
  CUdevice device;
  check_driver(find_in_driver<decltype(cuDeviceGet)>("cuDeviceGet")(&device, ordinal));
  check_driver(find_in_driver<decltype(cuCtxCreate)>("cuCtxCreate")(&context_, nullptr, 0, device));
}

SpareContext::~SpareContext() { destroy_(context_); }

}  // namespace spgpu
