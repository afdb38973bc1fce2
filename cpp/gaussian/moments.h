// The summary, the smoothed moments and the forward messages of a Gaussian chain.
#pragma once

#include <cmath>
#include <optional>

#include "common/threads.h"
#include "gaussian/substitution.h"

namespace conjugax::gaussian {

// log det J and h'J⁻¹h, for each lane.
class Summary {
 public:
  double log_determinant(int lane) const { return -2 * (lanes_[lane].log + std::log(lanes_[lane].product)); }
  double quadratic(int lane) const { return lanes_[lane].quadratic; }

  void add(const Algebra& algebra, const Factor& f) {
    for (int lane = 0; lane < algebra.lanes(); ++lane) {
      Sums sums = lanes_[lane];
      double squares = 0;
      for (int i = 0; i < algebra.dim(); ++i) {
        sums.multiply(algebra.diagonal(f.Z(), i, lane));
        squares += algebra.entry(f.u, i, lane) * algebra.entry(f.u, i, lane);
      }
      sums.quadratic += squares;
      lanes_[lane] = sums;
    }
  }

  void add(const Summary& other) {
    for (int lane = 0; lane < kMostLanes; ++lane) {
      lanes_[lane].log += other.lanes_[lane].log;
      lanes_[lane].multiply(other.lanes_[lane].product);
      lanes_[lane].quadratic += other.lanes_[lane].quadratic;
    }
  }

 private:
  struct Sums {
    double product = 1, log = 0, quadratic = 0;

    // Takes a logarithm only when the product nears the end of its range.
    CONJUGAX_INLINE void multiply(double scale) {
      product *= scale;
      if (__builtin_expect(product > 1e-100 && product < 1e100, true)) return;
      log += std::log(product);
      product = 1;
    }
  };

  Sums lanes_[kMostLanes];
};

// Both passes over the first steps of a chain.
class Smoother {
 public:
  // With no `out`, there is only a forward pass.
  Smoother(const Blocks& blocks, const Band& chain, int64_t count, std::optional<Band> out)
      : out(out),
        pass(blocks, chain, count, out ? Elimination::Passes::kBoth : Elimination::Passes::kForward,
             out ? &*this->out : nullptr),
        window(pass),
        gains_(pass.algebra.matrices(chain.lags + 1)) {}

  const std::optional<Band> out;
  const Elimination pass;
  const Window window;
  Summary summary;

  void forward() {
    Summary total;  // On the stack, so that two threads never write to one cache line.
    pass.forward([&](int64_t, const Factor& f) { total.add(pass.algebra, f); });
    summary = total;
  }

  // Takahashi's recursion. Given later steps, x[t] has covariance Z'Z and falls by H[l]' x[t + l], H = V'Z.
  void backward() const {
    const Algebra& a = pass.algebra;
    pass.backward([&](int64_t t, const Factor& f) {
      const Matrix covariance = window.block(t, t);
      window.substitute(t, f, f.u);
      for (int lag = 1; lag <= f.reach; ++lag) a.set(gains_[lag], f.V(lag).t() * f.Z());
      a.set(covariance, f.Z().t() * f.Z());
      for (int lag = 1; lag <= f.reach; ++lag) {
        window.subtract_row(window.block(t + lag, t), a.zero(), t, lag, f.reach, gains_);
        a.set(covariance, covariance - gains_[lag].t() * window.block(t + lag, t));
      }
      a.symmetrize(covariance);
      window.store(*out, t);
    });
  }

 private:
  const Stack<Matrix> gains_;
};

// A chain at least this long is eliminated from both ends. That is no more work than from one, so the choice
// ignores the number of threads, and so do the results.
inline constexpr int64_t kLongChain = 256;

// Returns the summary, and writes the moments to `out` unless that is null. The two halves meet in the L
// middle steps, which separate them.
inline Summary smooth(const Threads& threads, const Blocks& blocks, const Band& chain, const Band* out) {
  const int lags = chain.lags;
  // Eliminates the first `count` steps of a window on the chain.
  const auto part = [&](int64_t count, int64_t first, int64_t steps, int64_t turn = 1) {
    const auto results = out ? std::optional(out->window(first, steps, turn)) : std::nullopt;
    return Smoother(blocks, chain.window(first, steps, turn), count, results);
  };
  if (chain.length < kLongChain + lags) {
    Smoother whole = part(chain.length, 0, chain.length);
    whole.forward();
    if (out) whole.backward();
    return whole.summary;
  }

  const int64_t before = (chain.length - lags) / 2, after = chain.length - lags - before;
  Smoother left = part(before, 0, chain.length), right = part(after, chain.length - 1, chain.length, -1);
  Smoother middle = part(lags, before, lags);
  threads.for_each(2, [&](int64_t side) { (side ? right : left).forward(); });

  const Algebra& a = middle.pass.algebra;
  const Message &joint = middle.pass.message, &from_left = left.pass.message, &from_right = right.pass.message;
  const auto mirror = [lags](int i) { return lags - 1 - i; };
  for (int i = 0; i < lags; ++i) {
    a.add(joint.linear(i), from_left.linear(i), from_right.linear(mirror(i)));
    for (int j = i; j < lags; ++j) {
      a.set(joint.precision(i, j), from_right.precision(mirror(j), mirror(i)).t());
      a.add(joint.precision(i, j), from_left.precision(i, j), joint.precision(i, j));
    }
  }
  middle.forward();
  middle.summary.add(left.summary);
  middle.summary.add(right.summary);
  if (!out) return middle.summary;

  middle.backward();
  for (int i = 0; i < lags; ++i) {
    a.set(left.window.x(before + i), middle.window.x(i));
    a.set(right.window.x(after + mirror(i)), middle.window.x(i));
    for (int j = i; j < lags; ++j) {
      a.set(left.window.block(before + j, before + i), middle.window.block(j, i));
      a.set(right.window.block(after + mirror(i), after + mirror(j)), middle.window.block(j, i).t());
    }
  }
  threads.for_each(2, [&](int64_t side) { (side ? right : left).backward(); });
  return middle.summary;
}

// Writes the message that arrives at each step, as (T, L, L, D, D) and (T, L, D) arrays that start as zeros.
inline void messages(const Blocks& blocks, const Band& chain, Place precision, Place linear) {
  const Elimination pass(blocks, chain, chain.length, Elimination::Passes::kForward);
  const Algebra& a = pass.algebra;
  const Stack<Matrix> spare = a.matrices(1);
  const int64_t lags = chain.lags, dim = chain.dim;
  pass.forward([&](int64_t t, const Factor& f) {
    // A block is there only if the later of its two steps is.
    const auto block = [&](int i, int j) {
      return precision.only(chain.live(t + 1 + std::max(i, j))) + (((t + 1) * lags + i) * lags + j) * dim * dim;
    };
    for (int i = 0; i < f.reach; ++i) {
      a.store(linear.only(chain.live(t + 1 + i)) + ((t + 1) * lags + i) * dim, pass.message.linear(i));
      a.store(block(i, i), pass.message.precision(i, i));
      for (int j = i + 1; j < f.reach; ++j) {
        a.set(spare[0], pass.message.precision(i, j).t());
        a.store(block(i, j), pass.message.precision(i, j));
        a.store(block(j, i), spare[0]);
      }
    }
  });
}

}  // namespace conjugax::gaussian
