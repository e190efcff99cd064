// A short-lived CUDA context beside the one that XLA uses.
#pragma once

#include <cuda.h>

namespace spgpu {

// Current on the thread that made it, for as long as it lives.
class SpareContext {
 public:
  explicit SpareContext(int ordinal);
  SpareContext(const SpareContext&) = delete;
  ~SpareContext();

 private:
  decltype(&cuCtxDestroy) destroy_;
  CUcontext context_;
};

}  // namespace spgpu
