// The way back out from the middle frame: one path, drawn a state at a time.
#pragma once

#include "discrete/filter.h"

namespace conjugax::discrete {

// The state at which the running sum of filtered · column passes `target`. Staying in `state` comes first in
// that sum, since it usually settles the draw.
template <class T>
CONJUGAX_INLINE int draw_origin(int count, const T* filtered, const T* column, int state, T target) {
  const auto swapped = [&](int i) { return i == 0 ? state : i == state ? 0 : i; };
  const auto weight = [&](int i) { return filtered[swapped(i)] * column[swapped(i)]; };
  return target < weight(0) ? state : swapped(invert_cumulative(count, target, weight));
}

// Given the middle frame's state, draws the rest of the filter's sweep with one uniform number a frame.
template <class T>
void draw_path(Filter<T>& filter, const T* history, const T* uniforms, int state, int32_t* path) {
  Sweep<T>& sweep = filter.sweep;
  const int count = filter.states.count();
  const Row<States<T>> origins(filter.states);
  filter.states.sized([&](auto states) {
    for (int64_t s = sweep.steps - 1; s >= 0; --s) {
      const T total = scalars(filter.prior)[state], uniform = uniforms[sweep.frame(s)];
      filter.recall(states, history, s);
      if (total > 0) {
        const T* column = scalars(sweep.into(s).linear[state]);
        state = draw_origin(count, scalars(filter.filtered), column, state, uniform * total);
      } else {
        filter.origins(s, state, filter.log_filtered(), origins);
        state = invert_cumulative(count, uniform, [&](int i) { return scalars(origins)[i]; });
      }
      path[sweep.frame(s)] = state;
    }
  });
}

}  // namespace conjugax::discrete
