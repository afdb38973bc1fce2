// Parallel loops on XLA's own thread pool, so that the kernels never compete with it for cores.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>

#include "xla/ffi/api/ffi.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace conjugax {

// While one of these lives, its thread treats subnormal numbers as zero. x86 takes about 150 cycles for
// each operation on one; other processors have no such penalty.
class FlushSubnormals {
#if defined(__x86_64__)
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | kFlushToZero | kSubnormalsAreZero); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushToZero = 0x8000, kSubnormalsAreZero = 0x0040;
  const unsigned saved_ = _mm_getcsr();
#endif
};

class Threads {
 public:
  // `work` is roughly the arithmetic operations in the whole call. A small job stays on the calling thread.
  Threads(xla::ffi::ThreadPool& pool, double work)
      : pool_(pool), count_(work < kWorthWaking ? 1 : std::max<int64_t>(1, pool.num_threads())) {}

  int64_t count() const { return count_; }

  // Calls task(0), ..., task(tasks − 1), with subnormals flushed, and returns when all have finished.
  // The caller takes tasks too and waits only for those already running, so loops may be nested.
  void for_each(int64_t tasks, std::function<void(int64_t)> task) const {
    const auto loop = std::make_shared<Loop>(tasks, std::move(task));
    for (int64_t helper = 1; helper < std::min(tasks, count_); ++helper) {
      const std::lock_guard lock(scheduling_);
      pool_.Schedule([loop] { loop->work(); });
    }
    loop->work();
    loop->wait();
  }

 private:
  static constexpr double kWorthWaking = 5e5;

  // Shared, because a helper may start after the loop has ended. It then finds no task and leaves.
  class Loop {
   public:
    Loop(int64_t tasks, std::function<void(int64_t)> task) : tasks_(tasks), task_(std::move(task)) {}

    void work() {
      [[maybe_unused]] const FlushSubnormals flush{};
      int64_t done = 0;
      std::exception_ptr failure;
      for (int64_t index; (index = next_++) < tasks_; ++done) {
        try {
          task_(index);
        } catch (...) {
          failure = std::current_exception();
        }
      }
      const std::lock_guard lock(mutex_);
      if (failure) failure_ = failure;
      if ((done_ += done) == tasks_) finished_.notify_one();
    }

    void wait() {
      std::unique_lock lock(mutex_);
      finished_.wait(lock, [this] { return done_ == tasks_; });
      if (failure_) std::rethrow_exception(failure_);
    }

   private:
    const int64_t tasks_;
    const std::function<void(int64_t)> task_;
    std::atomic<int64_t> next_ = 0;
    std::mutex mutex_;
    std::condition_variable finished_;
    int64_t done_ = 0;
    std::exception_ptr failure_;
  };

  xla::ffi::ThreadPool& pool_;
  const int64_t count_;
  mutable std::recursive_mutex scheduling_;
};

}  // namespace conjugax
