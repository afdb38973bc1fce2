// exp(evidence) along a sweep, a block of frames at a time. Inside the recursion each exponential would
// hold up the next step; side by side, they overlap.
#pragma once

#include "discrete/sweep.h"

namespace conjugax::discrete {

// An Entry is a `simd::Wide`, or a plain vector in which small likelihoods underflow.
template <class T, class Entry>
class Likelihoods {
 public:
  // One frame's likelihoods, relative to exp(peak). The peak is NaN if the evidence is invalid.
  struct Frame {
    const Entry* relative;
    T peak;
  };

  explicit Likelihoods(const Sweep<T>& sweep)
      : sweep_(sweep), size_(sweep.states.vectors() == 1 ? kLongest : sweep.states.vectors() <= 4 ? 16 : 4),
        logs_(sweep.states, size_), relative_(size_ * sweep.states.vectors()) {}

  template <class Sized>
  CONJUGAX_INLINE Frame at(Sized states, int64_t position) {
    const int64_t first = position & -size_;
    if (first != first_) read(states, first);
    return {&relative_[(position - first) * states.vectors()], peaks_[position - first]};
  }

 private:
  static constexpr int kLongest = 32;

  template <class Sized>
  __attribute__((noinline)) void read(Sized states, int64_t first) {
    const int64_t count = std::min(size_, sweep_.steps + 1 - first);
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
    first_ = first;
  }

  const Sweep<T>& sweep_;
  const int64_t size_;  // of a block, a power of two
  Rows<T> logs_;
  Scratch<Entry> relative_;
  T peaks_[kLongest];
  int64_t first_ = -1;
};

}  // namespace conjugax::discrete
