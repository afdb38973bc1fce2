// The textbook scaled recursion, for chains on which it is exact: those whose fixed transitions span few nats.
//
// If they span a factor R, then after any step every state's weight is within R of the largest, from either
// end. So a likelihood that underflows costs a probability under R² times the smallest float: 4e-12 in float32.
// That spares all that `filter.h` does to keep faint states, which is more than half of its time.
#pragma once

#include <cmath>

#include "discrete/counts.h"
#include "discrete/sampler.h"

namespace conjugax::discrete {

// Whether `Scaled` may run this chain.
template <class T>
__attribute__((noinline)) bool mixes(int count, const Chain<T>& chain) {
  constexpr T kWidestSpan = (sizeof(T) == 4 ? 44 : 440) * simd::kLog2;
  if (chain.varying || chain.length < 2) return false;
  const auto [lowest, highest] = std::minmax_element(chain.transition, chain.transition + int64_t{count} * count);
  return *highest - *lowest <= kWidestSpan;
}

// The power of two that brings a positive number between one and two.
template <class T>
CONJUGAX_INLINE Vec<T> unit_scale(Vec<T> x) {
  return Vec<T>((2 * simd::kExponentBias<T> - simd::exponent_field<T>(x)) << simd::kFractionBits<T>);
}

// A sweep over the whole chain. It stops half way, until the sweep from the other end has got there too.
template <class T>
class Scaled {
 public:
  using S = States<T>;
  using V = Vec<T>;

  Scaled(S states, const Chain<T>& chain, bool reversed)
      : sweep_(states, chain, reversed, chain.length - 1), table_(sweep_.from(0)), likelihoods_(sweep_),
        half_((chain.length + reversed) / 2), weights_(states), prior_(states) {}

  // Runs the first half. Each frame's weights, its evidence included, go in `history` if there is one.
  template <class Sized>
  void run(Sized states, T* history) {
    Row<Sized> prior(states), weights(states);
    double peaks = start(weights_);
    for (int v = 0; v < states.vectors(); ++v) weights[v] = weights_[v];
    int64_t doublings = 0;
    for (int64_t s = 0; s < half_; ++s) {
      if (s > 0) peaks += observe(states, s, prior, weights);
      if (history) {
        sweep_.prefetch(states, history, s + kLookAhead);
        for (int v = 0; v < states.vectors(); ++v) states.store(sweep_.row(history, s), v, weights[v]);
      }
      const V scale = predict(states, s, weights, prior);
      doublings += simd::kExponentBias<T> - kHeadroom<T> - simd::exponent_field<T>(scale)[0];
    }
    for (int v = 0; v < states.vectors(); ++v) weights_[v] = weights[v], prior_[v] = prior[v];
    log_scale_ = peaks + half_ * double{table_.shift} + doublings * simd::kLog2;
  }

  // The log normaliser. It is not finite if there is no path or the input is bad, and nothing else is then valid.
  double join(const Scaled& other) const {
    const double meeting = sweep_.states.sum([&](int v) { return prior_[v] * other.weights_[v]; })[0];
    // Both scales include the step across the middle.
    const double scale = double{unit_scale<T>(other.total())[0]} / kUnit;
    return log_scale_ + other.log_scale_ - other.table_.shift + std::log(meeting * scale);
  }

  // Runs the second half, and replaces the other sweep's history with the marginals.
  template <class Sized>
  void smooth(Sized states, T* marginals, Counts<T>& counts) {
    Row<Sized> weights(states), prior(states);
    const Rows<T> block(sweep_.states, kBlock);
    V* const priors = block[0];
    for (int v = 0; v < states.vectors(); ++v) weights[v] = weights_[v];
    for (int64_t first = half_; first <= sweep_.steps; first += kBlock) {
      // The recursion runs ahead by a block, so that it never waits for the divisions below.
      const int size = std::min<int64_t>(kBlock, sweep_.steps + 1 - first);
      for (int i = 0; i < size; ++i) {
        const V scale = predict(states, first + i, weights, prior);
        sweep_.prefetch(states, marginals, first + i + kLookAhead);
        V *const left = counts.left(i), *const right = counts.right(i);
        for (int v = 0; v < states.vectors(); ++v) {
          left[v] = weights[v] * scale, priors[i * states.vectors() + v] = prior[v];
          right[v] = states.load(sweep_.row(marginals, first + i), v, 0);
        }
        observe(states, first + i, prior, weights);
      }
      for (int i = 0; i < size; ++i) {
        V* const right = counts.right(i);
        const V share = 1 / states.sum([&](int v) { return priors[i * states.vectors() + v] * right[v]; });
        for (int v = 0; v < states.vectors(); ++v)
          states.store(sweep_.row(marginals, first + i), v, priors[i * states.vectors() + v] * (right[v] *= share));
      }
      // Both sweeps take the step across the middle, and one of them counts it.
      if (first == half_ && sweep_.reversed) std::fill_n(counts.left(0), states.vectors(), V{});
      counts.add_steps(table_, size, first + size > sweep_.steps);
    }
  }

  // Draws the last state of the first half, given the other sweep's.
  int draw_middle(const Scaled& other, const T* uniforms) const {
    const auto weight = [&](int k) { return scalars(weights_)[k] * scalars(other.prior_)[k]; };
    const T total = sweep_.states.sum([&](int v) { return weights_[v] * other.prior_[v]; })[0];
    return invert_cumulative(sweep_.states.count(), uniforms[sweep_.frame(half_ - 1)] * total, weight);
  }

  // Draws the first half's states before position `end`, given the `state` there.
  template <class Sized>
  void draw_path(Sized states, const T* history, const T* uniforms, int64_t end, int state, int32_t* path) {
    const Table<T>& into = sweep_.into(0);
    for (int64_t s = end - 1; s >= 0; --s) {
      sweep_.prefetch(states, history, s - kLookAhead);
      const T* weights = sweep_.row(history, s);
      const V* column = into.linear[state];
      const T total = states.sum([&](int v) { return states.load(weights, v, 0) * column[v]; })[0];
      state = draw_origin(states.count(), weights, scalars(column), state, uniforms[sweep_.frame(s)] * total);
      path[sweep_.frame(s)] = state;
    }
  }

  int64_t half() const { return half_; }

 private:
  static constexpr T kUnit = simd::power_of_two<T>(kHeadroom<T>);
  static constexpr int kBlock = Counts<T>::kBlock / 4;

  V total() const {
    return sweep_.states.sum([&](int v) { return weights_[v]; });
  }

  // The first frame's weights take in the initial potentials, which may span any range. Returns their log scale.
  __attribute__((noinline)) double start(V* out) const {
    const S states = sweep_.states;
    const auto evidence = [&](int v) { return states.load(sweep_.row(sweep_.chain.evidence, 0), v, -kInfinity<T>); };
    const Row<S> initial(states);
    const double shift = sweep_.start(initial);
    const V peak = states.max([&](int v) { return evidence(v) + initial[v]; });
    // The peak was rounded, and may be well off if the evidence is huge.
    unsigned invalid = 0;
    const V rest = states.max([&](int v) {
      invalid |= invalid_lanes<T>(out[v] = evidence(v) - peak + initial[v]);
      return out[v];
    });
    for (int v = 0; v < states.vectors(); ++v) out[v] = simd::exp<T>(out[v] - rest, kHeadroom<T>);
    return invalid ? kNaN<double> : shift + peak[0] + rest[0];
  }

  // weights = prior · exp(evidence − peak), and returns the peak.
  template <class Sized>
  CONJUGAX_INLINE T observe(Sized states, int64_t position, const V* prior, V* weights) {
    sweep_.prefetch(states, sweep_.chain.evidence, position + kLookAhead);
    const auto likelihoods = likelihoods_.at(states, position);
    for (int v = 0; v < states.vectors(); ++v) weights[v] = prior[v] * likelihoods.relative[v];
    return likelihoods.peak;
  }

  // prior = scale · weights · transition, and returns the scale. That is found beside the product, not before it.
  template <class Sized>
  CONJUGAX_INLINE V predict(Sized states, int64_t step, const V* weights, V* prior) const {
    const V total = states.sum([&](int v) { return weights[v]; }), scale = unit_scale<T>(total);
    product<SumProduct<T>>(states, table_.linear, weights, total[0] * negligible_, step, prior);
    for (int v = 0; v < states.vectors(); ++v) prior[v] *= scale;
    return scale;
  }

  Sweep<T> sweep_;
  const Table<T>& table_;
  Likelihoods<T, V> likelihoods_;
  // All the weights below this share of their total change no sum by a quarter of a rounding.
  const T negligible_ = std::exp(table_.lowest) * std::numeric_limits<T>::epsilon() / (8 * sweep_.states.count());
  const int64_t half_;
  Row<S> weights_, prior_;
  double log_scale_ = 0;
};

}  // namespace conjugax::discrete
