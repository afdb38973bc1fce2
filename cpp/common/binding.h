// What every XLA handler needs: its buffers, batches as `jax.vmap` delivers them, a choice of float type, and a symbol.
// Only binding.cc includes XLA's own headers, which take seconds to compile.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "common/export.h"
#include "common/threads.h"

struct XLA_FFI_CallFrame;
struct XLA_FFI_Error;

// Exports `kernel` under `symbol`, for `chains.native.call`. It takes a Call, or a Pool and then each of the buffers.
#define CONJUGAX_HANDLER(symbol, kernel)                                                      \
  CONJUGAX_EXPORT XLA_FFI_Error* symbol(XLA_FFI_CallFrame* frame) {                           \
    return conjugax::handle(frame, [](const conjugax::Call& call) { call.pass_to(kernel); }); \
  }

namespace conjugax {

// An argument or a result.
struct Buffer {
  // The size of an axis counted from the end, as in Python: −1 is the last.
  int64_t extent(int axis) const { return shape[rank + axis]; }
  // Whether it holds float64 and not float32. Any other type is an error.
  bool holds_doubles() const;

  void* data;
  const int64_t* shape;
  int rank, type;
  int64_t size;
};

class Call {
 public:
  void pass_to(void (*kernel)(const Call&)) const { kernel(*this); }

  template <class... Buffers>
  void pass_to(void (*kernel)(Pool&, Buffers...)) const {
    require_buffers(sizeof...(Buffers));
    pass_each(kernel, std::index_sequence_for<Buffers...>());
  }

  Pool& pool;
  const std::vector<Buffer> &arguments, &results;

 private:
  void require_buffers(std::size_t count) const;

  template <class Kernel, std::size_t... Index>
  void pass_each(Kernel kernel, std::index_sequence<Index...>) const {
    kernel(pool, Index < arguments.size() ? arguments[Index] : results[Index - arguments.size()]...);
  }
};

// Answers XLA, and turns an exception into its error.
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*kernel)(const Call&));

// Each enclosing vmap puts one leading axis on every buffer, of size 1 on an argument that it does not map.
// Results have the full size on every axis.
class Batch {
 public:
  // `rank` counts those axes: it is the rank of any buffer that is a scalar for one sequence.
  Batch(const Buffer& result, int rank);

  int64_t size() const { return size_; }

  // Where one member of the batch starts in an argument or a result.
  template <class T>
  T* member(const Buffer& buffer, int64_t index) const {
    return static_cast<T*>(buffer.data) + offset(buffer, index);
  }

  // The same, as a count of elements.
  int64_t offset(const Buffer& buffer, int64_t index) const;

  // A member's entry of `lengths`, clipped to the frames that there are.
  int64_t length(const Buffer& lengths, int64_t index, int64_t frames) const;

 private:
  const int64_t* shape_;
  int rank_;
  int64_t size_ = 1;
};

// Calls body(float{}) or body(double{}), as the buffer's type requires.
template <class Body>
void with_float_type(const Buffer& buffer, Body body) {
  buffer.holds_doubles() ? body(double{}) : body(float{});
}

}  // namespace conjugax
