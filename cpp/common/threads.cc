#include "common/threads.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace conjugax {
namespace {

constexpr double kWorthWaking = 5e5;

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

class Loop {
 public:
  Loop(int64_t tasks, Task task) : tasks_(tasks), task_(task) {}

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
  const Task task_;
  std::atomic<int64_t> next_ = 0;
  std::mutex mutex_;
  std::condition_variable finished_;
  int64_t done_ = 0;
  std::exception_ptr failure_;
};

// A helper shares the loop, because it may start after the loop has ended. It then finds no task and leaves.
void help(void* data) {
  const std::unique_ptr<std::shared_ptr<Loop>> loop(static_cast<std::shared_ptr<Loop>*>(data));
  (*loop)->work();
}

}  // namespace

Threads::Threads(Pool& pool, double work)
    : pool_(pool), count_(work < kWorthWaking ? 1 : std::max<int64_t>(1, pool.size())) {}

void Threads::for_each(int64_t tasks, Task task) const {
  const auto loop = std::make_shared<Loop>(tasks, task);
  for (int64_t helper = 1; helper < std::min(tasks, count_); ++helper)
    pool_.schedule(help, new std::shared_ptr<Loop>(loop));
  loop->work();
  loop->wait();
}

}  // namespace conjugax
