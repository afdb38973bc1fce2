#include "common/binding.h"

#include <algorithm>
#include <mutex>
#include <stdexcept>

#include "common/memory.h"
#include "xla/ffi/api/ffi.h"

namespace conjugax {
namespace {

namespace ffi = xla::ffi;

class XlaPool final : public Pool {
 public:
  explicit XlaPool(ffi::ThreadPool& pool) : pool_(pool) {}

  int64_t size() const override { return pool_.num_threads(); }

  void schedule(void (*task)(void*), void* data) override {
    const std::lock_guard lock(scheduling_);
    pool_.Schedule([task, data] { task(data); });
  }

 private:
  ffi::ThreadPool& pool_;
  std::recursive_mutex scheduling_;
};

Buffer as_buffer(const ffi::AnyBuffer& buffer) {
  const auto shape = buffer.dimensions();
  return {buffer.untyped_data(), shape.begin(), int(shape.size()), int(buffer.element_type()),
          int64_t(buffer.element_count())};
}

}  // namespace

bool Buffer::holds_doubles() const {
  if (type != int(ffi::F32) && type != int(ffi::F64))
    throw std::invalid_argument("conjugax's kernels take float32 or float64");
  return type == int(ffi::F64);
}

void Call::require_buffers(std::size_t count) const {
  if (arguments.size() + results.size() != count)
    throw std::invalid_argument("conjugax's kernels were built from another version: reinstall it");
}

XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*kernel)(const Call&)) {
  const auto run = [kernel](ffi::ThreadPool threads, ffi::RemainingArgs args, ffi::RemainingRets rets) {
    try {
      std::vector<Buffer> arguments, results;
      for (std::size_t i = 0; i < args.size(); ++i) arguments.push_back(as_buffer(*args.get<ffi::AnyBuffer>(i)));
      for (std::size_t i = 0; i < rets.size(); ++i) {
        const ffi::AnyBuffer result = **rets.get<ffi::AnyBuffer>(i);
        prefer_huge_pages(result.untyped_data(), result.size_bytes());
        results.push_back(as_buffer(result));
      }
      XlaPool pool(threads);
      kernel({pool, arguments, results});
      return ffi::Error::Success();
    } catch (const std::bad_alloc&) {
      return ffi::Error(ffi::ErrorCode::kResourceExhausted, "Out of memory in conjugax's kernels");
    } catch (const std::exception& error) {
      return ffi::Error::InvalidArgument(error.what());
    }
  };
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().To(run)->Call(frame);
}

Batch::Batch(const Buffer& result, int rank) : shape_(result.shape), rank_(rank) {
  for (int axis = 0; axis < rank; ++axis) size_ *= shape_[axis];
}

int64_t Batch::offset(const Buffer& buffer, int64_t index) const {
  int64_t offset = 0, stride = 1;
  for (int axis = buffer.rank; axis-- > 0;) {
    if (axis < rank_) {
      if (buffer.shape[axis] != 1) offset += index % shape_[axis] * stride;
      index /= shape_[axis];
    }
    stride *= buffer.shape[axis];
  }
  return offset;
}

int64_t Batch::length(const Buffer& lengths, int64_t index, int64_t frames) const {
  return std::clamp<int64_t>(*member<int32_t>(lengths, index), 0, frames);
}

}  // namespace conjugax
