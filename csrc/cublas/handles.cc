#include "cublas/handles.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>
#include <vector>

#include "cuda/context.h"
#include "cuda/device.h"

namespace spgpu {
namespace {

struct Seat {
  std::mutex mutex;
  cublasHandle_t handle = nullptr;
};

// A handle is held only while its call is queued, so a few serve any number of threads.
using Pool = std::array<Seat, 4>;

// One for each GPU. Handles that remain at exit are left to the driver, which may be gone first.
std::vector<Pool>& pools() {
  static std::vector<Pool> pools([] {
    int devices;
    check(cudaGetDeviceCount(&devices));
    return devices;
  }());
  return pools;
}

std::atomic<int> live_handles = 0;

Seat& take_seat(Pool& pool) {
  const auto free = std::ranges::find_if(pool, [](Seat& seat) { return seat.mutex.try_lock(); });
  if (free != pool.end()) return *free;
  pool[0].mutex.lock();
  return pool[0];
}

bool has_handle(Seat& seat) {
  const std::lock_guard lock(seat.mutex);
  return seat.handle;
}

// cublasDestroy synchronises the current context. In XLA's, that would break any CUDA graph that
// another thread is recording, and with it the process.
void empty(Pool& pool, int ordinal) {
  const SpareContext context(ordinal);
  for (Seat& seat : pool) {
    const std::lock_guard lock(seat.mutex);
    if (!seat.handle) continue;
    --live_handles;
    SPGPU_CUBLAS(cublasDestroy_v2)(std::exchange(seat.handle, nullptr));
  }
}

}  // namespace

BorrowedHandle::BorrowedHandle() {
  Seat& seat = take_seat(pools().at(Device::current().ordinal));
  lock_ = std::unique_lock(seat.mutex, std::adopt_lock);
  if (!seat.handle) {
    SPGPU_CUBLAS(cublasCreate_v2)(&handle_);
    seat.handle = handle_;
    ++live_handles;
  }
  handle_ = seat.handle;
}

int handle_count() { return live_handles; }

void release_handles() {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  if (live_handles == 0) return;
  for (int ordinal = 0; Pool& pool : pools()) {
    if (std::ranges::any_of(pool, has_handle)) on_device(ordinal, [&] { empty(pool, ordinal); });
    ++ordinal;
  }
}

}  // namespace spgpu
