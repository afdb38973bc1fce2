// A view of a symmetric block band and a vector, in the layout of chains/gaussian/band.py.
#pragma once

#include "gaussian/algebra.h"

namespace conjugax::gaussian {

struct Band {
  Place diagonals, lowers, vectors;
  int64_t dim, lags, length;
  // Whether `lowers` holds one step's blocks, which serve for all.
  bool shared = false;
  // Step t of the view is step origin + direction · t of the arrays.
  int64_t origin = 0, direction = 1;

  Band window(int64_t first, int64_t count, int64_t turn = 1) const {
    return {diagonals, lowers, vectors, dim, lags, count, shared, step(first), direction * turn};
  }

  bool holds_doubles() const { return diagonals.value && diagonals.bytes == sizeof(double); }

  // How many later steps are coupled to step t.
  int reach(int64_t t) const { return std::min(lags, length - 1 - t); }

  Place vector(int64_t t) const { return vectors + step(t) * dim; }
  Place diagonal(int64_t t) const { return diagonals + step(t) * dim * dim; }
  // M[t + lag, t], or its transpose if the view runs backward.
  Place between(int64_t t, int lag) const {
    const int64_t row = shared ? 0 : std::max(step(t), step(t + lag)) - 1;
    return lowers + (row * lags + lag - 1) * dim * dim;
  }

  // Starts to fetch step t's vector and column, if there is such a step.
  void prefetch(int64_t t) const {
    if (t < 0 || t >= length) return;
    vector(t).prefetch(dim);
    diagonal(t).prefetch(dim * dim);
    for (int lag = 1; !shared && lag <= reach(t); ++lag) between(t, lag).prefetch(dim * dim);
  }

  // Zeroes the entries that touch a step before 0 or from `length` on, in arrays of `steps` steps.
  void trim(int64_t steps) const {
    const int64_t block = dim * dim, first = std::max<int64_t>(length, 1);
    vector(length).clear((steps - length) * dim);
    diagonal(length).clear((steps - length) * block);
    (lowers + (first - 1) * lags * block).clear((steps - first) * lags * block);
    for (int64_t t = 1; t < std::min(lags, length); ++t) (lowers + ((t - 1) * lags + t) * block).clear((lags - t) * block);
  }

 private:
  int64_t step(int64_t t) const { return origin + direction * t; }
};

}  // namespace conjugax::gaussian
