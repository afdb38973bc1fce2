// Expected counts with a column for each state: summed in T over a few frames, then in double.
#pragma once

#include <vector>

#include "discrete/states.h"

namespace conjugax::discrete {

template <class T>
class Tally {
 public:
  using S = States<T>;

  // How many frames may pass between calls of `flush`.
  static constexpr int kFrames = 64;

  Tally(S states, int rows)
      : recent(states, rows), rows_(rows), count_(states.count()), width_(states.vectors() * kLanes<T>),
        totals_(rows * width_) {
    std::fill_n(scalars(recent[0]), totals_.size(), T{});
  }

  void flush() {
    Vec<T>* values = recent[0];
    for (std::size_t i = 0; i < totals_.size(); i += kLanes<T>)
      simd::accumulate(&totals_[i], std::exchange(*values++, Vec<T>{}));
  }

  // Writes the totals as [row, state], or as [state, row] if `transposed`, and starts again from zero.
  __attribute__((noinline)) void take(T* out, bool transposed) {
    flush();
    for (int64_t r = 0; r < rows_; ++r)
      for (int64_t k = 0; k < count_; ++k)
        out[transposed ? k * rows_ + r : r * count_ + k] = std::exchange(totals_[r * width_ + k], 0);
  }

  Rows<T> recent;

 private:
  const int rows_, count_;
  const std::size_t width_;
  std::vector<double> totals_;
};

}  // namespace conjugax::discrete
