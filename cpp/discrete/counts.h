// Expected transition counts under a fixed matrix. A step adds left(r) · table(r, c) · right(c) to entry (r, c),
// so a block of steps is one matrix product.
#pragma once

#include <vector>

#include "discrete/product.h"
#include "discrete/sweep.h"

namespace conjugax::discrete {

template <class T>
class Counts {
 public:
  using S = States<T>;
  using V = Vec<T>;

  // Steps whose outer products are summed in T before they join the totals in double.
  static constexpr int kBlock = 128;

  __attribute__((noinline)) explicit Counts(S states)
      : states_(states), left_(states, kBlock), right_(states, kBlock), visited_(states.count()),
        totals_(states.count() * width()) {}

  // Where the two rows of a coming step are to be written. Those in hand at once must not cross a block's end.
  V* left(int step = 0) const { return left_[waiting_ + step]; }
  V* right(int step = 0) const { return right_[waiting_ + step]; }

  CONJUGAX_INLINE void add_steps(const Table<T>& table, int steps, bool last) {
    if ((waiting_ += steps) == kBlock || last) add_block(table);
  }

  CONJUGAX_INLINE void add(int r, int v, V counts) { simd::accumulate(&totals_[r * width() + v * kLanes<T>], counts); }

  double operator()(int r, int c) const { return totals_[r * width() + c]; }

 private:
  std::size_t width() const { return states_.vectors() * kLanes<T>; }

  __attribute__((noinline)) void add_block(const Table<T>& table) {
    const S states = states_;
    const auto is_visited = [&](int v) {
      V largest{};
      for (int s = 0; s < waiting_; ++s) largest = simd::max(largest, left_[s][v]);
      return ~simd::at_least(V{}, largest);
    };
    int count = 0;
    states.for_each(is_visited, [&](int r) { visited_[count++] = r; });
    outer_products(states, left_, right_, waiting_, visited_.data(), count,
                   [&](int r, int v, V sum) { add(r, v, sum * table.linear[r][v]); });
    waiting_ = 0;
  }

  const S states_;
  Rows<T> left_, right_;
  Scratch<int> visited_;
  int waiting_ = 0;
  std::vector<double> totals_;
};

}  // namespace conjugax::discrete
