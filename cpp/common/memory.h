// Working memory for the kernels.
#pragma once

#include <cstddef>
#include <utility>

namespace conjugax {

// Asks for huge pages behind a buffer that is about to be written for the first time. Faulting in a large
// output 4 kB at a time can take longer than computing it.
void prefer_huge_pages(void* data, std::size_t bytes);

__attribute__((malloc)) void* allocate(std::size_t bytes);
void release(void* data) noexcept;

// An uninitialised array that starts on a cache line.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::size_t count) : data_(static_cast<T*>(allocate(count * sizeof(T)))) {}
  Scratch(Scratch&& other) noexcept : data_(std::exchange(other.data_, nullptr)) {}
  ~Scratch() { release(data_); }

  Scratch& operator=(Scratch&& other) noexcept {
    std::swap(data_, other.data_);
    return *this;
  }

  T* data() const { return data_; }
  T& operator[](std::size_t index) const { return data_[index]; }

 private:
  T* data_;
};

}  // namespace conjugax
