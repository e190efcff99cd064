// A pool of cuBLAS handles for each GPU.
#pragma once

#include <mutex>

#include "cublas/library.h"

namespace spgpu {

// One thread's use of a handle of the current GPU, which is created if the pool has none to spare.
class BorrowedHandle {
 public:
  BorrowedHandle();

  operator cublasHandle_t() const { return handle_; }

 private:
  std::unique_lock<std::mutex> lock_;
  cublasHandle_t handle_;
};

int handle_count();

// Destroys every handle, each as soon as no thread is using it.
void release_handles();

}  // namespace spgpu
