// exp(evidence) along a sweep, a block of frames at a time. Inside the recursion each exponential would
// hold up the next step; side by side, they overlap.
#pragma once

#include "discrete/sweep.h"

namespace conjugax::discrete {

// An Entry is a `simd::Wide`, or a plain vector in which small likelihoods underflow.
template <class S, class Entry>
class Likelihoods {
 public:
  using T = typename S::T;

  // One frame's likelihoods, relative to exp(peak). The peak is NaN if the evidence is invalid.
  struct Frame {
    const Entry* relative;
    T peak;
  };

  explicit Likelihoods(const Sweep<S>& sweep)
      : sweep_(sweep), logs_(sweep.states, kBlock), relative_(kBlock * sweep.states.vectors()) {}

  CONJUGAX_INLINE Frame operator[](uint64_t position) {
    if (position / kBlock != block_) read(position / kBlock);
    return {&relative_[position % kBlock * sweep_.states.vectors()], peaks_[position % kBlock]};
  }

 private:
  static constexpr int kBlock = S::kVectors == 1 ? 32 : S::kVectors ? 16 : 4;

  __attribute__((noinline)) void read(uint64_t block) {
    const S states = sweep_.states;
    const int64_t first = block * kBlock, count = std::min<int64_t>(kBlock, sweep_.steps + 1 - first);
    Vec<T>* const logs = logs_[0];
    for (int s = 0; s < count; ++s) {
      const T* row = sweep_.row(sweep_.chain.evidence, first + s);
      Vec<T>* out = logs + s * states.vectors();
      unsigned invalid = 0;
      const Vec<T> peak = states.max([&](int v) {
        out[v] = states.load(row, v, -kInfinity<T>);
        invalid |= invalid_lanes<T>(out[v]);
        return out[v];
      });
      for (int v = 0; v < states.vectors(); ++v) out[v] -= peak;
      peaks_[s] = invalid ? kNaN<T> : peak[0];
    }
    Entry* const relative = relative_.data();
    for (int v = 0; v < count * states.vectors(); ++v) {
      if constexpr (std::is_same_v<Entry, Vec<T>>) relative[v] = simd::exp_of_negative<T>(logs[v]);
      else relative[v] = simd::wide_exp<T>(logs[v]);
    }
    block_ = block;
  }

  const Sweep<S>& sweep_;
  Rows<S> logs_;
  Scratch<Entry> relative_;
  T peaks_[kBlock];
  uint64_t block_ = -1;
};

}  // namespace conjugax::discrete
