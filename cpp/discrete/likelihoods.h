// exp(evidence) along a sweep, a block of frames at a time. Inside the recursion each exponential would
// hold up the next step; side by side, they overlap.
#pragma once

#include "discrete/sweep.h"

namespace conjugax::discrete {

template <class S>
class Likelihoods {
 public:
  using T = typename S::T;

  // One frame's likelihoods, relative to exp(peak). The peak is NaN if the evidence is invalid.
  struct Frame {
    const simd::Wide<T>* relative;
    T peak;
  };

  explicit Likelihoods(const Sweep<S>& sweep) : sweep_(sweep), relative_(kBlock * sweep.states.vectors()) {}

  CONJUGAX_INLINE Frame operator[](uint64_t position) {
    if (position / kBlock != block_) read(position / kBlock);
    return {&relative_[position % kBlock * sweep_.states.vectors()], peaks_[position % kBlock]};
  }

 private:
  static constexpr int kBlock = S::kVectors == 1 ? 32 : S::kVectors ? 16 : 2;

  __attribute__((noinline)) void read(uint64_t block) {
    const S states = sweep_.states;
    const int64_t first = block * kBlock, count = std::min<int64_t>(kBlock, sweep_.steps + 1 - first);
    simd::Wide<T>* const relative = relative_.data();
    for (int s = 0; s < count; ++s) {
      const T* row = sweep_.row(sweep_.chain.evidence, first + s);
      simd::Wide<T>* out = relative + s * states.vectors();
      unsigned invalid = 0;
      const Vec<T> peak = states.max([&](int v) {
        out[v].mantissa = states.load(row, v, -kInfinity<T>);
        invalid |= invalid_lanes<T>(out[v].mantissa);
        return out[v].mantissa;
      });
      for (int v = 0; v < states.vectors(); ++v) out[v].mantissa -= peak;
      peaks_[s] = invalid ? kNaN<T> : peak[0];
    }
    for (int v = 0; v < count * states.vectors(); ++v) relative[v] = simd::wide_exp<T>(relative[v].mantissa);
    block_ = block;
  }

  const Sweep<S>& sweep_;
  Scratch<simd::Wide<T>> relative_;
  T peaks_[kBlock];
  uint64_t block_ = -1;
};

}  // namespace conjugax::discrete
