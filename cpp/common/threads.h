// Parallel loops on XLA's own thread pool, so that the kernels never compete with it for cores.
#pragma once

#include <cstdint>

namespace conjugax {

class Pool {
 public:
  virtual int64_t size() const = 0;
  virtual void schedule(void (*task)(void*), void* data) = 0;

 protected:
  ~Pool() = default;
};

// A reference to a function of an index. It compiles far quicker than std::function.
class Task {
 public:
  template <class Function>
  Task(const Function& function)
      : function_(&function), call_([](const void* f, int64_t index) { (*static_cast<const Function*>(f))(index); }) {}

  void operator()(int64_t index) const { call_(function_, index); }

 private:
  const void* function_;
  void (*call_)(const void*, int64_t);
};

class Threads {
 public:
  // `work` is roughly the arithmetic operations in the whole call. A small job stays on the calling thread.
  Threads(Pool& pool, double work);

  // Calls task(0), ..., task(tasks − 1), with subnormals flushed, and returns when all have finished.
  // The caller takes tasks too and waits only for those already running, so loops may be nested.
  void for_each(int64_t tasks, Task task) const;

 private:
  Pool& pool_;
  const int64_t count_;
};

}  // namespace conjugax
