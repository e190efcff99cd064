#include "cuda/device.h"

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

namespace spgpu {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not inherit it
  throw std::runtime_error(std::string(cudaGetErrorName(status)) + ": " +
                           cudaGetErrorString(status));
}

const Device& Device::at(int ordinal) {
  static std::mutex mutex;
  static std::map<int, Device> known;
  const std::lock_guard lock(mutex);
  if (!known.contains(ordinal)) {
    Device device{ordinal, {}};
    check(cudaGetDeviceProperties(&device.properties, ordinal));
    known.emplace(ordinal, device);
  }
  return known.at(ordinal);
}

const Device& Device::current() {
  int ordinal;
  check(cudaGetDevice(&ordinal));
  return at(ordinal);
}

}  // namespace spgpu
