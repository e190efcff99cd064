// Large arrays and threads for the analysis, which runs outside XLA.
#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <memory>
#include <new>
#include <vector>

#include "huge_pages.h"

namespace spgpu {

// Uninitialised memory, aligned so that JAX can adopt it without a copy.
template <class T>
class Array {
 public:
  Array() = default;

  explicit Array(size_t size) : size_(size) {
    const size_t bytes = std::max<size_t>(size * sizeof(T), 1);
    const size_t alignment = bytes < 2 * kHugePage ? 128 : kHugePage;
    const size_t padded = ceil_div(bytes, alignment) * alignment;
    data_.reset(static_cast<T*>(std::aligned_alloc(alignment, padded)));
    if (!data_) throw std::bad_alloc();
    prefer_huge_pages(data(), data() + padded / sizeof(T));
  }

  size_t size() const { return size_; }
  T* data() const { return data_.get(); }
  T& operator[](size_t index) const { return data_.get()[index]; }
  T* release() { return data_.release(); }  // for std::free

 private:
  struct Free {
    void operator()(T* memory) const { std::free(memory); }
  };

  std::unique_ptr<T, Free> data_;
  size_t size_ = 0;
};

// How many threads a job over `entries` entries repays.
inline size_t threads_for(size_t entries) {
  constexpr size_t kEntriesPerThread = 1 << 17;
  cpu_set_t allowed;
  const size_t cores = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
  return std::clamp<size_t>(entries / kEntriesPerThread, 1, cores);
}

// Calls `run(i)` for each i below `count`, in batches of neighbours.
template <class Run>
void parallel_for(size_t threads, size_t count, Run&& run) {
  const size_t batch = std::max<size_t>(count / (8 * threads), 1);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t begin; (begin = next.fetch_add(batch)) < count;) {
      for (size_t i = begin; i < std::min(begin + batch, count); ++i) run(i);
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < std::min(threads, count); ++i) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (auto& helper : helpers) helper.get();
}

}  // namespace spgpu
