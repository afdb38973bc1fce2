// One sequence's share of the buffers of a batched call.
#pragma once

#include <algorithm>

#include "common/binding.h"

namespace conjugax::discrete {

template <class T_>
struct Member {
  using T = T_;

  template <class U = T>
  const U* operator()(const Buffer& argument) const {
    return batch.member<U>(argument, index);
  }

  // A result, zeroed from element `used` on: the part that belongs to padding.
  template <class U = T>
  __attribute__((noinline)) U* output(const Buffer& result, int64_t used) const {
    U* data = batch.member<U>(result, index);
    std::fill(data + used, data + result.size / batch.size(), U{});
    return data;
  }

  const Batch& batch;
  const Threads& threads;
  int64_t index, length;
};

// The sequences of a call, and its threads. `cost` is the arithmetic for one entry of evidence.
template <class T>
class Members {
 public:
  Members(Pool& pool, const Buffer& evidence, const Buffer& length, double cost, const Buffer& result)
      : batch(result, length.rank), threads(pool, cost * batch.size() * evidence.extent(-2) * evidence.extent(-1)),
        length_(length), frames_(evidence.extent(-2)) {}

  Member<T> operator[](int64_t index) const { return {batch, threads, index, batch.length(length_, index, frames_)}; }

  const Batch batch;
  const Threads threads;

 private:
  const Buffer& length_;
  const int64_t frames_;
};

// Calls query(member) for every sequence, in parallel.
template <class Query>
void for_each_member(Pool& pool, const Buffer& evidence, const Buffer& length, double cost, const Buffer& result,
                     Query query) {
  with_float_type(evidence, [&](auto zero) {
    const Members<decltype(zero)> members(pool, evidence, length, cost, result);
    members.threads.for_each(members.batch.size(), [&](int64_t index) { query(members[index]); });
  });
}

}  // namespace conjugax::discrete
