// The facts about the current GPU that shape a launch, and CUDA's errors as exceptions.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "layout.h"

namespace spgpu {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not inherit it
  throw std::runtime_error(std::string(cudaGetErrorName(status)) + ": " +
                           cudaGetErrorString(status));
}

struct Device {
  u64 resident_warps;
  u64 l2_bytes;

  static Device current() {
    int device;
    check(cudaGetDevice(&device));
    const auto attribute = [&](cudaDeviceAttr name) -> u64 {
      int value;
      check(cudaDeviceGetAttribute(&value, name, device));
      return value;
    };
    return {attribute(cudaDevAttrMultiProcessorCount) *
                attribute(cudaDevAttrMaxThreadsPerMultiProcessor) / kLanes,
            attribute(cudaDevAttrL2CacheSize)};
  }
};

}  // namespace spgpu
