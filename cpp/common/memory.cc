#include "common/memory.h"

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include <cstdint>
#include <new>

namespace conjugax {
namespace {

constexpr std::align_val_t kCacheLine{64};

}  // namespace

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = 2 << 20;
  const auto begin = (reinterpret_cast<std::uintptr_t>(data) + kHugePage - 1) & ~(kHugePage - 1);
  const auto end = (reinterpret_cast<std::uintptr_t>(data) + bytes) & ~(kHugePage - 1);
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

void* allocate(std::size_t bytes) {
  void* data = operator new(bytes, kCacheLine);
  prefer_huge_pages(data, bytes);
  return data;
}

void release(void* data) noexcept { operator delete(data, kCacheLine); }

}  // namespace conjugax
