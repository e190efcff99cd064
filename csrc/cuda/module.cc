#include <nanobind/nanobind.h>

#include "cublas/gemv.h"
#include "cublas/handles.h"
#include "cuda/device.h"
#include "handlers/targets.h"
#include "krylov/recurrence.h"

namespace nb = nanobind;

namespace spgpu {

class Cuda;

namespace {

nb::dict cuda_targets() {
  nb::dict table = targets<Cuda>();
  table["spgpu_gemv"] = capsule(gemv_target);
  table["spgpu_recurrence"] = capsule(recurrence_target);
  return table;
}

// The fields of Python's `DeviceInfo`.
nb::dict describe_device(int ordinal) {
  const cudaDeviceProp& p = Device::at(ordinal).properties;
  const auto triple = [](const int (&sizes)[3]) {
    return nb::make_tuple(sizes[0], sizes[1], sizes[2]);
  };
  const auto cuda_version = [](cudaError_t (*read)(int*)) {
    int version;
    check(read(&version));
    return nb::make_tuple(version / 1000, version % 1000 / 10);
  };
  const auto cublas_part = [](libraryPropertyType part) {
    int number;
    SPGPU_CUBLAS(cublasGetProperty)(part, &number);
    return number;
  };
  nb::dict info;
  info["name"] = static_cast<const char*>(p.name);
  info["compute_capability"] = nb::make_tuple(p.major, p.minor);
  info["multiprocessors"] = p.multiProcessorCount;
  info["warp_size"] = p.warpSize;
  info["max_threads_per_multiprocessor"] = p.maxThreadsPerMultiProcessor;
  info["max_threads_per_block"] = p.maxThreadsPerBlock;
  info["max_block_shape"] = triple(p.maxThreadsDim);
  info["max_grid_shape"] = triple(p.maxGridSize);
  info["shared_bytes_per_block"] = p.sharedMemPerBlock;
  info["l2_bytes"] = p.l2CacheSize;
  info["memory_bytes"] = p.totalGlobalMem;
  info["driver_version"] = cuda_version(cudaDriverGetVersion);
  info["runtime_version"] = cuda_version(cudaRuntimeGetVersion);
  info["cublas_version"] = nb::make_tuple(cublas_part(MAJOR_VERSION), cublas_part(MINOR_VERSION),
                                          cublas_part(PATCH_LEVEL));
  return info;
}

size_t get_limit(int ordinal, int limit) {
  size_t value;
  on_device(ordinal, [&] { check(cudaDeviceGetLimit(&value, static_cast<cudaLimit>(limit))); });
  return value;
}

void set_limit(int ordinal, int limit, size_t value) {
  on_device(ordinal, [&] { check(cudaDeviceSetLimit(static_cast<cudaLimit>(limit), value)); });
}

}  // namespace
}  // namespace spgpu

NB_MODULE(_cuda, module) {
  // These may wait for the GPU, whose programs may be waiting to call Python.
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  module.def("targets", &spgpu::cuda_targets);
  module.def("recurrence_workspace", &spgpu::recurrence_workspace);
  module.def("describe_device", &spgpu::describe_device);
  module.def("get_limit", &spgpu::get_limit, unlocked);
  module.def("set_limit", &spgpu::set_limit, unlocked);
  module.def("handle_count", &spgpu::handle_count);
  module.def("release_handles", &spgpu::release_handles, unlocked);
  module.attr("BUILD") = SPGPU_BUILD;
}
