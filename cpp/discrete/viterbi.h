// The most probable path. The forward pass keeps scores and no pointers: finding the best predecessor
// costs more than the maximum does, and the way back needs it for one state only.
#pragma once

#include "discrete/product.h"
#include "discrete/sweep.h"

namespace conjugax::discrete {

// The first state at which term(v) is largest.
template <class S, class Term>
CONJUGAX_INLINE int argmax(S states, Term term) {
  const auto largest = states.max(term);
  for (int v = 0; v < states.vectors(); ++v)
    if (const unsigned bits = simd::at_least(term(v), largest)) return v * kLanes<typename S::T> + __builtin_ctz(bits);
  return 0;
}

template <class T>
class Viterbi {
 public:
  using S = States<T>;
  using V = Vec<T>;

  Viterbi(S states, const Chain<T>& chain, bool reversed, int64_t steps)
      : sweep_(states, chain, reversed, steps), prior_(states), scores_(states) {
    shifts_ = sweep_.start(prior_);
  }

  // Runs to the end of the sweep, keeping each earlier frame's scores in `history`, (frames, states).
  template <class Sized>
  void run(Sized states, T* history) {
    Row<Sized> prior(states), scores(states);
    for (int v = 0; v < states.vectors(); ++v) prior[v] = prior_[v];
    double shifts = shifts_;
    V best{};
    for (int64_t s = 0;; ++s) {
      shifts += observe(states, s, prior, scores, best);
      if (s == sweep_.steps) break;
      for (int v = 0; v < states.vectors(); ++v) states.store(sweep_.row(history, s), v, scores[v]);
      // A state that trails the best by more than the transitions' whole range leads nowhere.
      const Table<T>& table = sweep_.from(s);
      product<MaxSum<T>>(states, table.log, scores, best[0] + table.lowest, s, prior);
      shifts += table.shift;
    }
    for (int v = 0; v < states.vectors(); ++v) prior_[v] = prior[v], scores_[v] = scores[v];
    shifts_ = shifts;
  }

  // The best state of the middle frame, where `other` ends too; or −1 if there is no path.
  int join(const Viterbi& other) const {
    const auto score = [&](int v) { return scores_[v] + other.prior_[v]; };
    return shifts_ + other.shifts_ + sweep_.states.max(score)[0] > -kInfinity<T> ? argmax(sweep_.states, score) : -1;
  }

  template <class Sized>
  void trace(Sized states, const T* history, int state, int32_t* path) {
    for (int64_t s = sweep_.steps - 1; s >= 0; --s) {
      const T* scores = sweep_.row(history, s);
      const V* column = sweep_.into(s).log[state];
      const auto score = [&](int v) { return states.load(scores, v, -kInfinity<T>) + column[v]; };
      // Staying is usually best. As a branch, that lets the next frame start before this one is checked.
      const V stay = splat(scores[state] + scalars(column)[state]);
      unsigned stays = simd::kAllLanes<T>;
      for (int v = 0; v < states.vectors(); ++v) stays &= simd::at_least(stay, score(v));
      if (stays != simd::kAllLanes<T>) state = argmax(states, score);
      path[sweep_.frame(s)] = state;
    }
  }

 private:
  // Adds the evidence less a shift, which it returns, that leaves the `best` score near zero.
  template <class Sized>
  CONJUGAX_INLINE T observe(Sized states, int64_t position, const V* prior, V* scores, V& best) const {
    const T* row = sweep_.row(sweep_.chain.evidence, position);
    const auto evidence = [&](int v) { return states.load(row, v, -kInfinity<T>); };
    const auto add = [&](V shift) __attribute__((always_inline)) {
      best = states.max([&](int v) { return scores[v] = (scores[v] - shift) + prior[v]; });
    };
    // The exact shift would have to wait for the prior. This guess does not, and is checked beside the next step.
    unsigned invalid = 0;
    V shift = best + states.max([&](int v) {
      invalid |= invalid_lanes<T>(scores[v] = evidence(v));
      return scores[v];
    });
    add(shift);
    if (__builtin_expect(!(best[0] > -kNearZero), false))
      add(shift = states.max([&](int v) { return (scores[v] = evidence(v)) + prior[v]; }));
    return invalid ? kNaN<T> : shift[0];
  }

  static constexpr T kNearZero = 16;

  Sweep<T> sweep_;
  Row<S> prior_, scores_;
  double shifts_;  // −inf once no path is left, NaN after bad input
};

}  // namespace conjugax::discrete
