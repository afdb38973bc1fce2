// The forward recursion, at the speed of linear arithmetic and with the range of log space.
//
// A step multiplies the filtered weights by the transition matrix. Terms that underflow there are below
// 1e-53 of the largest in float32, so any sum above 3e-45 is right to rounding. A state whose sum is
// smaller is *faint*: it is summed again in log space and kept as a logarithm. Nothing is ever dropped, so
// later evidence can bring a state back from any depth, and only faint states pay for it. Chains that can have
// no faint state take the quicker `mixing.h`.
#pragma once

#include <cmath>

#include "discrete/likelihoods.h"
#include "discrete/product.h"

namespace conjugax::discrete {

template <class T>
class Filter {
 public:
  using S = States<T>;
  using V = Vec<T>;

  // A positive entry of `prior` is a weight times kUnit. Any other is the log of a faint weight.
  static constexpr T kUnit = simd::power_of_two<T>(2 * kHeadroom<T>);
  static constexpr T kFaint = simd::power_of_two<T>(sizeof(T) == 4 ? -44 : -480);

  __attribute__((noinline)) Filter(S states, const Chain<T>& chain, bool reversed, int64_t steps)
      : sweep(states, chain, reversed, steps), states(states), prior(states), filtered(states),
        likelihoods_(sweep), weights_(states.vectors()), sums_(states), log_filtered_(states) {
    log_scale_ = sweep.start(prior);
  }

  // Runs to the end of the sweep. Each earlier prior is kept in `history`, (frames, states), if there is one.
  template <class Sized>
  void run(Sized states, T* history) {
    for (int64_t s = 0; s < sweep.steps && alive(); ++s) {
      sweep.prefetch(states, sweep.chain.evidence, s + kLookAhead);
      if (history) {
        sweep.prefetch(states, history, s + kLookAhead);
        for (int v = 0; v < states.vectors(); ++v) states.store(sweep.row(history, s), v, prior[v]);
      }
      observe(states, s);
      predict(states, s);
    }
  }

  // Returns to a position that `run` has passed.
  template <class Sized>
  CONJUGAX_INLINE void recall(Sized states, const T* history, int64_t position) {
    sweep.prefetch(states, sweep.chain.evidence, position - kLookAhead);
    sweep.prefetch(states, history, position - kLookAhead);
    unsigned faint = 0;
    for (int v = 0; v < states.vectors(); ++v) {
      prior[v] = states.load(sweep.row(history, position), v, kUnit);
      faint |= simd::at_least(V{}, prior[v]);
    }
    faint_ = faint;
    observe(states, position);
  }

  // filtered ∝ prior · exp(evidence), with its largest entry between one and two times 2^kHeadroom.
  template <class Sized>
  CONJUGAX_INLINE void observe(Sized states, int64_t position) {
    position_ = position;
    if (faint_) return observe_faint();
    const auto likelihoods = likelihoods_.at(states, position);
    const V* const prior = this->prior;
    normalize(states, likelihoods.peak, [&](int v) {
      return simd::Wide<T>{likelihoods.relative[v].mantissa * prior[v], likelihoods.relative[v].exponent};
    });
  }

  // prior = filtered · transition.
  template <class Sized>
  CONJUGAX_INLINE void predict(Sized states, int64_t step) {
    const Table<T>& table = sweep.from(step);
    log_scale_ += table.shift;
    product<SumProduct<T>>(states, table.linear, filtered, std::numeric_limits<T>::min(), step, sums_);
    unsigned faint = 0;
    for (int v = 0; v < states.vectors(); ++v) faint |= faint_lanes(states, v);
    if (faint) sum_faint_states(table);
    else std::swap(prior, sums_);
    faint_ = faint;
  }

  CONJUGAX_INLINE V log_prior(int v) const {
    return prior[v] > 0 ? simd::log<T>(prior[v], -2 * kHeadroom<T>) : prior[v];
  }

  // The log of `filtered`, exact even where that has underflowed.
  __attribute__((noinline)) const V* log_filtered() {
    for (int v = 0; v < states.vectors(); ++v)
      log_filtered_[v] = log_prior(v) + (evidence(v) - peak_) - T(last_doublings_ * simd::kLog2);
    return log_filtered_;
  }

  // p(state before the step | state `later` after it), in log space: for a state that was faint.
  __attribute__((noinline)) void origins(int64_t step, int later, const V* log_filtered, V* out) {
    const V* column = sweep.into(step).log[later];
    for (int v = 0; v < states.vectors(); ++v) out[v] = log_filtered[v] + column[v];
    softmax(states, out);
  }

  // The log of all that the weights have been divided by: −inf once no path is left, NaN after bad input.
  double log_scale() const { return log_scale_ + doublings_ * simd::kLog2; }
  bool alive() const { return log_scale_ > -kInfinity<double>; }
  bool any_faint() const { return faint_; }

  Sweep<T> sweep;
  const S states;
  Row<S> prior, filtered;

 private:
  CONJUGAX_INLINE V evidence(int v) const {
    return states.load(sweep.row(sweep.chain.evidence, position_), v, -kInfinity<T>);
  }

  template <class Sized>
  CONJUGAX_INLINE unsigned faint_lanes(Sized states, int v) const {
    return simd::at_least(splat(kFaint), sums_[v]) & states.real_lanes(v);
  }

  // filtered ∝ weight(v) · exp(peak). Exponents stay apart from mantissas until the largest is known, so
  // nothing underflows on the way.
  template <class Sized, class Weight>
  CONJUGAX_INLINE void normalize(Sized states, T peak, Weight weight) {
    V* const filtered = this->filtered;
    const auto shift = simd::kExponentBias<T> + kHeadroom<T> - states.max([&](int v) { return weight(v).magnitude(); });
    for (int v = 0; v < states.vectors(); ++v) filtered[v] = weight(v).narrow(shift);
    doublings_ += last_doublings_ = -shift[0] - kHeadroom<T>;
    log_scale_ += peak_ = peak;
  }

  // A faint state's logarithm joins its evidence, which may well be enough to bring it back.
  __attribute__((noinline)) void observe_faint() {
    const auto depth = [&](int v) { return prior[v] > 0 ? V{} : prior[v]; };
    unsigned invalid = 0;
    const V peak = states.max([&](int v) {
      invalid |= invalid_lanes<T>(evidence(v));
      return evidence(v) + depth(v);
    });
    for (int v = 0; v < states.vectors(); ++v) {
      weights_[v] = simd::wide_exp<T>(evidence(v) - peak + depth(v));
      weights_[v].mantissa *= prior[v] > 0 ? prior[v] : splat(kUnit);
    }
    normalize(states, invalid ? kNaN<T> : peak[0], [&](int v) { return weights_[v]; });
  }

  __attribute__((noinline)) void sum_faint_states(const Table<T>& table) {
    const T* const before = scalars(log_filtered());
    for (int v = 0; v < states.vectors(); ++v) {
      const unsigned faint = faint_lanes(states, v);
      const auto term = [&](int i) { return table.log[i][v] + before[i]; };
      prior[v] = faint ? (sums_[v] > kFaint ? sums_[v] : log_sum_of<T>(states.count(), term, faint)) : sums_[v];
    }
  }

  Likelihoods<T, simd::Wide<T>> likelihoods_;
  Scratch<simd::Wide<T>> weights_;
  Row<S> sums_, log_filtered_;
  int64_t position_ = 0;
  T peak_ = 0;
  bool faint_ = true;
  double log_scale_;
  int64_t doublings_ = 0, last_doublings_ = 0;
};

// Writes the middle frame's posterior, given both ends' sweeps up to it, and returns the log normaliser.
template <class T>
double join(Filter<T>& first, Filter<T>& second, Vec<T>* posterior) {
  if (first.alive()) first.observe(first.states, first.sweep.steps);
  if (!first.alive() || !second.alive()) return first.log_scale() + second.log_scale();
  const Vec<T>* log_filtered = first.log_filtered();
  for (int v = 0; v < first.states.vectors(); ++v) posterior[v] = log_filtered[v] + second.log_prior(v);
  return first.log_scale() + second.log_scale() + softmax(first.states, posterior);
}

// Writes every frame's state probabilities after and before its evidence, and returns the log normaliser.
template <class T>
double filter_frames(States<T> states, const Chain<T>& chain, T* filtered, T* predicted) {
  Filter<T> filter(states, chain, false, chain.length - 1);
  const Row<States<T>> weights(states);
  const auto faint_prior = [&]() __attribute__((noinline)) {
    for (int v = 0; v < states.vectors(); ++v) {
      const auto real = simd::lane_numbers<T>() < states.count() - v * kLanes<T>;
      weights[v] = real ? filter.log_prior(v) : splat(-kInfinity<T>);
    }
    softmax(states, weights);
    return &weights[0];
  };
  Vec<T> total{};
  int64_t t = 0;
  states.sized([&](auto states) {
    const auto write = [&](T* out, const Vec<T>* row) __attribute__((always_inline)) {
      total = states.sum([&](int v) { return row[v]; });
      const Vec<T> scale = total > 0 ? 1 / total : Vec<T>{};
      for (int v = 0; v < states.vectors(); ++v) states.store(out, v, row[v] * scale);
    };
    for (; t < chain.length; ++t) {
      if (t > 0) filter.predict(states, t - 1);
      write(filter.sweep.row(predicted, t), filter.any_faint() ? faint_prior() : &filter.prior[0]);
      filter.observe(states, t);
      if (!filter.alive()) break;
      write(filter.sweep.row(filtered, t), filter.filtered);
    }
  });
  if (filter.alive()) return filter.log_scale() + simd::log<T>(total, -kHeadroom<T>)[0];
  const T rest = std::isnan(filter.log_scale()) ? kNaN<T> : 0;
  std::fill(filter.sweep.row(filtered, t), filter.sweep.row(filtered, chain.length), rest);
  std::fill(filter.sweep.row(predicted, t + 1), filter.sweep.row(predicted, chain.length), rest);
  return filter.log_scale();
}

}  // namespace conjugax::discrete
