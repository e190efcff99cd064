// A checked kernel launch.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <type_traits>

#include "cuda/device.h"

namespace spgpu {

struct Grid {
  u64 blocks;
  i64 members;
  u32 block_warps;
  size_t shared_bytes = 0;
  // From sm_90 on, the kernel may start before the previous one ends, which hides its launch. It
  // must call `wait_for_previous_kernel` before it touches that one's results.
  bool starts_early = false;
  bool cooperative = false;  // all blocks run at once, so they may wait for each other
};

__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// Lets a kernel ask for all the shared memory that a block may have, and says how much that is.
template <class Kernel>
u64 allow_all_shared_memory(Kernel kernel) {
  cudaFuncAttributes compiled;
  check(cudaFuncGetAttributes(&compiled, kernel));
  const u64 room = Device::current().properties.sharedMemPerBlockOptin - compiled.sharedSizeBytes;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room));
  return room;
}

template <class... Parameters>
void launch(cudaStream_t stream, void (*kernel)(Parameters...), const Grid& grid,
            std::type_identity_t<Parameters>... arguments) {
  if (grid.blocks == 0) return;
  // Kernels number their warps in 32 bits.
  if (grid.blocks * grid.block_warps > kMaxCount) {
    throw std::invalid_argument("the operands exceed one CUDA grid");
  }
  cudaLaunchAttribute attribute{};
  cudaLaunchConfig_t config{dim3(grid.blocks, grid.members),
                            grid.block_warps * kLanes,
                            grid.shared_bytes,
                            stream,
                            &attribute,
                            0};
  if (grid.cooperative) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = config.numAttrs = 1;
  } else if (grid.starts_early) {
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = true;
    // Code compiled for an older GPU does not wait, whichever GPU runs it.
    cudaFuncAttributes compiled;
    check(cudaFuncGetAttributes(&compiled, kernel));
    config.numAttrs = compiled.ptxVersion >= 90;
  }
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace spgpu
