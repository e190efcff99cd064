// The record of a GPU, which shapes launches and which `runtime.device_info` shows, and CUDA's
// errors as exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <future>

#include "layout.h"

namespace spgpu {

// Throws std::runtime_error with the status's name.
void check(cudaError_t status);

struct Device {
  int ordinal;
  cudaDeviceProp properties;

  u64 resident_warps() const {
    return u64(properties.multiProcessorCount) * properties.maxThreadsPerMultiProcessor / kLanes;
  }

  // Read once for each GPU, as that takes milliseconds.
  static const Device& at(int ordinal);
  static const Device& current();
};

// Calls `run` on a thread of its own, so that the caller's current device stays as XLA left it.
template <class Run>
auto on_device(int ordinal, Run&& run) {
  const auto task = [&] {
    check(cudaSetDevice(ordinal));
    return run();
  };
  return std::async(std::launch::async, task).get();
}

}  // namespace spgpu
