#include "cpu/backend.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <memory>

namespace spgpu {
namespace {

// Enough to outweigh waking a thread.
constexpr i64 kWorkPerTask = 1 << 15;
// Evens out threads that start late or meet deep hacks.
constexpr i64 kTasksPerThread = 8;

struct Progress {
  std::atomic<i64> claimed = 0;
  std::atomic<int> finished = 0;
};

}  // namespace

void Cpu::parallel_for(i64 members, i64 count, i64 work,
                       const std::function<void(i64, i64, i64)>& run) const {
  const i64 items = members * count;
  if (items == 0) return;
  const i64 threads = std::max<i64>(pool_.num_threads(), 1);
  const i64 tasks =
      std::clamp(members * work / kWorkPerTask, i64{1}, std::min(items, threads * kTasksPerThread));

  // The caller takes tasks too, and waits only for those under way, so a busy pool cannot block
  // it. A helper that starts late finds no task, and touches nothing but `progress`.
  const auto progress = std::make_shared<Progress>();
  const auto take_tasks = [=, &run] {
    for (i64 task; (task = progress->claimed++) < tasks;) {
      const i64 begin = items * task / tasks, end = items * (task + 1) / tasks;
      for (i64 member = begin / count; member * count < end; ++member) {
        const i64 first = member * count;
        run(member, std::max<i64>(begin - first, 0), std::min(end - first, count));
      }
      if (++progress->finished == tasks) progress->finished.notify_one();
    }
  };

  // Helpers treat subnormals as the caller does, or the bits would depend on who took a task.
  std::fenv_t environment;
  if (tasks > 1) std::fegetenv(&environment);
  for (i64 helper = 1; helper < std::min(threads, tasks); ++helper) {
    pool_.Schedule([=] {
      std::fenv_t own;
      std::fegetenv(&own);
      std::fesetenv(&environment);
      take_tasks();
      std::fesetenv(&own);
    });
  }
  take_tasks();
  for (int finished; (finished = progress->finished) < tasks;) progress->finished.wait(finished);
}

}  // namespace spgpu
