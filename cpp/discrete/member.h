// One sequence's share of the buffers of a batched call.
#pragma once

#include <algorithm>

#include "common/binding.h"
#include "common/memory.h"
#include "common/threads.h"

namespace conjugax::discrete {

template <class T_>
struct Member {
  using T = T_;

  template <class U = T>
  const U* operator()(const Argument& argument) const {
    return batch.member<U>(argument, index);
  }

  // A result, zeroed from element `used` on: the part that belongs to padding.
  template <class U = T>
  U* output(Result& result, int64_t used) const {
    U* data = batch.member<U>(*result, index);
    std::fill(data + used, data + result->element_count() / batch.size(), U{});
    return data;
  }

  const Batch& batch;
  const Threads& threads;
  int64_t index, length;
};

// Calls query(member) for every sequence, in parallel. `cost` is the arithmetic for one entry of evidence.
template <class Query>
ffi::Error for_each_member(ffi::ThreadPool& pool, const Argument& evidence, const Argument& length, double cost,
                           std::initializer_list<Result> results, Query query) {
  for (Result result : results) prefer_huge_pages(result->untyped_data(), result->size_bytes());
  const Batch batch(*Result(*results.begin()), length.dimensions().size());
  const int64_t frames = extent(evidence, -2);
  const Threads threads(pool, cost * batch.size() * frames * extent(evidence, -1));
  return with_float_type(evidence, [&](auto zero) {
    threads.for_each(batch.size(), [&](int64_t index) {
      const int64_t used = std::clamp<int64_t>(*batch.member<int32_t>(length, index), 0, frames);
      query(Member<decltype(zero)>{batch, threads, index, used});
    });
  });
}

}  // namespace conjugax::discrete
