// A draw x = R⁻ᵀ(u + noise), where J = RR' and u = R⁻¹h, and its reverse-mode derivative.
//
// R's column t is Z⁻¹ above V[1]', …, V[L]'. It always runs from the first step, whatever the length or the
// number of threads, because the draw depends on which square root of J is taken.
#pragma once

#include "gaussian/substitution.h"

namespace conjugax::gaussian {

inline void sample(const Blocks& blocks, const Band& chain, Place noise, Place out) {
  const Elimination pass(blocks, chain, chain.length);
  const Algebra& a = pass.algebra;
  const Window path(pass);
  const Stack<Vector> target = a.vectors(1);

  pass.forward([](int64_t, const Factor&) {});
  pass.backward([&](int64_t t, const Factor& f) {
    a.load(target[0], chain.row(noise, t));
    a.add(target[0], f.u, target[0]);
    path.substitute(t, f, target[0]);
    a.store(chain.row(out, t), path.x(t));
  });
}

// Given the cotangent c of a draw, writes those of J and h to `out`.
//
// With w = R⁻¹c, h's cotangent is b = R⁻ᵀw and R's is −(xw' + bu'). Let N be twice the cotangent of J, taken as
// a full symmetric matrix. Then NR agrees with R's cotangent wherever R may be nonzero, and that gives N's band
// column by column from the last, as Takahashi's recursion gives the covariance.
inline void sample_cotangent(const Blocks& blocks, const Band& chain, Place noise, Place cotangent,
                             const Band& out) {
  const Elimination pass(blocks, chain, chain.length);
  const Algebra& a = pass.algebra;

  const Stack<Vector> w = a.vectors(chain.length), vectors = a.vectors(1);
  const Vector target = vectors[0];
  const Message pending(a, chain.lags);
  pass.forward([&](int64_t t, const Factor& f) {
    a.load(target, chain.row(cotangent, t));
    a.add(target, pending.linear(0), target);
    a.set(w[t], f.Z() * target);
    for (int lag = 1; lag <= f.reach; ++lag) a.set(pending.linear(lag - 1), pending.linear(lag) - f.V(lag).t() * w[t]);
  });

  const Window path(pass), result(pass);
  const Stack<Matrix> below = a.matrices(chain.lags + 1), matrices = a.matrices(2);
  const Matrix own = matrices[0], column = matrices[1];
  pass.backward([&](int64_t t, const Factor& f) {
    const auto set_cotangent_of_root = [&](Matrix block, Vector x, Vector b) {
      a.set(block, a.zero() - x * w[t].t());
      a.set(block, block - b * f.u.t());
    };
    a.load(target, chain.row(noise, t));
    a.add(target, f.u, target);
    // `own` gathers Z⁻ᵀ N[t, t] Z⁻¹, of which the equations give the lower triangle.
    set_cotangent_of_root(own, path.substitute(t, f, target), result.substitute(t, f, w[t]));
    for (int lag = 1; lag <= f.reach; ++lag) a.set(below[lag], f.V(lag).t());
    for (int lag = 1; lag <= f.reach; ++lag) {
      set_cotangent_of_root(column, path.x(t + lag), result.x(t + lag));
      result.subtract_row(column, column, t, lag, f.reach, below);
      a.set(own, own - column.t() * below[lag]);
      a.set(result.block(t + lag, t), column * f.Z());
    }
    a.mirror_lower(own);
    a.set(column, own * f.Z());
    a.set(result.block(t, t), f.Z().t() * column);
    // A block below the diagonal stands for two of J's, and one on it for just itself.
    result.store(out, t);
    a.add(own, a.zero(), result.block(t, t), 0.5);
    a.store(out.diagonal(t), own);
  });
}

}  // namespace conjugax::gaussian
