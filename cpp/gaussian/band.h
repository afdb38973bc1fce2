// A view of a symmetric block band and a vector, in the layout of chains/gaussian/band.py.
#pragma once

#include "gaussian/algebra.h"

namespace conjugax::gaussian {

struct Band {
  Place diagonals, lowers, vectors;
  // A group's view is as long as its longest sequence. The others' steps read as zero past their end.
  const Lengths* lengths;
  int64_t dim, lags, length;
  // Whether `lowers` holds one step's blocks, which serve for all.
  bool shared = false;
  // Step t of the view is step origin + direction · t of the arrays.
  int64_t origin = 0, direction = 1;

  Band window(int64_t first, int64_t count, int64_t turn = 1) const {
    return {diagonals, lowers, vectors, lengths, dim, lags, count, shared, step(first), direction * turn};
  }

  bool holds_doubles() const { return diagonals.has_value() && diagonals.array->bytes == sizeof(double); }

  // How many later steps are coupled to step t.
  int reach(int64_t t) const { return std::min(lags, length - 1 - t); }

  unsigned live(int64_t t) const { return lengths->live(step(t)); }

  // Step t of an array shaped like the vectors.
  CONJUGAX_INLINE Place row(Place path, int64_t t) const { return path.only(live(t)) + step(t) * dim; }
  CONJUGAX_INLINE Place vector(int64_t t) const { return row(vectors, t); }
  CONJUGAX_INLINE Place diagonal(int64_t t) const { return diagonals.only(live(t)) + step(t) * dim * dim; }
  // M[t + lag, t], or its transpose if the view runs backward.
  CONJUGAX_INLINE Place between(int64_t t, int lag) const {
    const int64_t later = std::max(step(t), step(t + lag)), row = shared ? 0 : later - 1;
    return lowers.only(lengths->live(later)) + (row * lags + lag - 1) * dim * dim;
  }

  // Starts to fetch step t's vector and column, if there is such a step.
  void prefetch(int64_t t) const {
    if (t < 0 || t >= length || dim <= kSmallest) return;
    vector(t).prefetch(dim);
    diagonal(t).prefetch(dim * dim);
    for (int lag = 1; !shared && lag <= reach(t); ++lag) between(t, lag).prefetch(dim * dim);
  }

  // Zeroes the entries that touch a step before 0 or past a sequence's end, in arrays of `steps` steps.
  void trim(int64_t steps) const {
    for (int lane = 0; lane < lengths->sequences; ++lane) {
      const auto clear = [&](Place array, int64_t first, int64_t end) {
        (array.only(1u << lane) + first).clear(end - first);
      };
      const int64_t own = lengths->of[lane], block = dim * dim, column = lags * block;
      clear(vectors, own * dim, steps * dim);
      clear(diagonals, own * block, steps * block);
      clear(lowers, std::max<int64_t>(own - 1, 0) * column, (steps - 1) * column);
      for (int64_t t = 1; t < std::min(lags, own); ++t) clear(lowers, (t - 1) * column + t * block, t * column);
    }
  }

 private:
  // Up to this size a step is a line or two of the cache, and the processor's own prefetching keeps up.
  static constexpr int kSmallest = 4;

  int64_t step(int64_t t) const { return origin + direction * t; }
};

}  // namespace conjugax::gaussian
