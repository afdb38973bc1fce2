// What the backward passes share: a sliding window over the steps just visited, and back substitution.
#pragma once

#include "gaussian/elimination.h"

namespace conjugax::gaussian {

// A vector, and a column of a symmetric band, for each of the last L + 1 steps visited.
class Window {
 public:
  explicit Window(const Elimination& pass)
      : algebra_(pass.algebra),
        size_(pass.chain.lags + 1),
        mask_(ring_size(size_) - 1),
        columns_(algebra_.matrices((mask_ + 1) * size_)),
        vectors_(algebra_.vectors(mask_ + 1)),
        spare_(algebra_.matrices(1)),
        residual_(algebra_.vectors(1)) {}

  Vector x(int64_t t) const { return vectors_[t & mask_]; }
  // M[s, t], for s ≥ t.
  Matrix block(int64_t s, int64_t t) const { return columns_[(t & mask_) * size_ + s - t]; }

  // Solves Z⁻ᵀ x[t] + Σ V[l] x[t + l] = target for x[t], and returns the first term.
  CONJUGAX_INLINE Vector substitute(int64_t t, const Factor& f, Vector target) const {
    for (int lag = 1; lag <= f.reach; ++lag) {
      algebra_.set(residual_[0], target - f.V(lag) * x(t + lag));
      target = residual_[0];
    }
    algebra_.set(x(t), f.Z().t() * target);
    return target;
  }

  // out = base − Σ M[t + i, t + j] right[j], for j = 1 … reach.
  CONJUGAX_INLINE void subtract_row(Matrix out, Dual base, int64_t t, int i, int reach,
                                    const Stack<Matrix>& right) const {
    for (int j = 1; j <= reach; ++j, base = out) {
      if (i >= j) algebra_.set(out, base - block(t + i, t + j) * right[j]);
      else algebra_.set(out, base - block(t + j, t + i).t() * right[j]);
    }
  }

  // Writes out step t's vector and column.
  void store(const Band& out, int64_t t) const {
    algebra_.store(out.vector(t), x(t));
    algebra_.store(out.diagonal(t), block(t, t));
    for (int lag = 1; lag <= out.reach(t); ++lag) {
      if (out.direction < 0) algebra_.set(spare_[0], block(t + lag, t).t());
      algebra_.store(out.between(t, lag), out.direction < 0 ? spare_[0] : block(t + lag, t));
    }
    out.prefetch(t - 3);
  }

 private:
  // A power of two, so that a step finds its slot without a division.
  static int64_t ring_size(int64_t count) { return count > 1 ? 2 * ring_size((count + 1) / 2) : 1; }

  const Algebra& algebra_;
  const int64_t size_, mask_;
  const Stack<Matrix> columns_;
  const Stack<Vector> vectors_;
  const Stack<Matrix> spare_;
  const Stack<Vector> residual_;
};

}  // namespace conjugax::gaussian
