// The semi-Markov chain, in log space. A visit's weight is that of its beginning, plus the evidence since,
// plus a potential for its age: `duration` if it ends there, `survival` if the data do.
#pragma once

#include <cmath>

#include "discrete/product.h"
#include "discrete/sweep.h"
#include "discrete/tally.h"

namespace conjugax::discrete {

template <class T>
struct SemiMarkovChain {
  const T *initial, *transition, *duration, *survival, *evidence;
  int states, longest;
  int64_t length;
};

// The forward pass, and all that it keeps for the way back.
template <class T>
class Visits {
 public:
  using S = States<T>;
  using V = Vec<T>;

  // With `maximize`, each sum over paths is the largest term.
  Visits(const SemiMarkovChain<T>& chain, bool maximize)
      : chain(chain), states(chain.states), transition(states, chain.states), duration(states, chain.longest),
        survival(states, chain.longest), begins(states, chain.length), ends(states, chain.length),
        evidence(states, chain.length), maximize_(maximize), ages_(chain.longest), ended_(states) {
    transition.read(chain.transition, false);
    duration.read(chain.duration, true);
    survival.read(chain.survival, true);
  }

  // Returns the log normaliser. If `predicted` is given, it receives each frame's state probabilities before
  // the frame's evidence, and `filtered` those after it.
  double run(T* filtered = nullptr, T* predicted = nullptr) {
    if (chain.length == 0) return 0;
    const Row<S> lasting(states), weights(states);
    double total = std::isnan(duration.shift + transition.shift) ? kNaN<T> : survival.shift;
    unsigned invalid = 0;
    for (int v = 0; v < states.vectors(); ++v) {
      begins[0][v] = states.load(chain.initial, v, -kInfinity<T>);
      invalid |= invalid_lanes<T>(begins[0][v]);
    }
    for (int64_t t = 0; t < chain.length; ++t) {
      if (t > 0) begin_visits(t);
      const Rows<T>& by_age = law(t).log;
      const V peak = states.max([&](int v) {
        const V* ages = weigh_ages(t, v);
        const auto end = [&](int d) { return ages[d] + by_age[d][v]; };
        const auto last = [&](int d) { return ages[d] + survival.log[d][v]; };
        ends[t][v] = reduce(oldest(t), end);
        if (predicted) lasting[v] = reduce(oldest(t), last);
        evidence[t][v] = states.load(chain.evidence + t * states.count(), v, -kInfinity<T>);
        invalid |= invalid_lanes<T>(evidence[t][v]);
        return max_of<T>(oldest(t), last) + evidence[t][v];
      });
      for (int v = 0; v < states.vectors(); ++v) evidence[t][v] -= finite_or_zero<T>(peak);
      total += invalid ? kNaN<T> : peak[0];
      if (!predicted) continue;
      for (T* out : {predicted, filtered}) {
        for (int v = 0; v < states.vectors(); ++v) weights[v] = lasting[v] + (out == filtered ? evidence[t][v] : V{});
        softmax(states, weights);
        for (int v = 0; v < states.vectors(); ++v)
          states.store(out + t * states.count(), v, std::isnan(total) ? splat(kNaN<T>) : weights[v]);
      }
    }
    return total + last_states(weights);
  }

  // The potentials for the age of a visit whose last frame is t, and how many ages it may have.
  const Table<T>& law(int64_t t) const { return t == chain.length - 1 ? survival : duration; }
  int oldest(int64_t t) const { return std::min<int64_t>(t + 1, chain.longest); }

  // For the states of vector v, the log weight of the visit that began d frames before t, for each d.
  const V* weigh_ages(int64_t t, int v) {
    const int count = oldest(t);
    const int64_t stride = states.vectors();
    const V *const begun = begins[t] + v, *const seen = evidence[t] + v;
    V *const ages = ages_.data(), since{};
    ages[0] = *begun;
    for (int d = 1; d < count; ++d) ages[d] = begun[-d * stride] + (since += seen[-d * stride]);
    return ages;
  }

  // For each state, the log weight of a visit that ends at frame t, ready to add to `transition.log`.
  const T* ended(int64_t t) {
    for (int v = 0; v < states.vectors(); ++v)
      ended_[v] = ends[t][v] + evidence[t][v] + (duration.shift + transition.shift);
    return scalars(ended_);
  }

  // Writes the last frame's state probabilities, and returns the log of what they were divided by.
  T last_states(V* out) const {
    for (int v = 0; v < states.vectors(); ++v) out[v] = ends[chain.length - 1][v] + evidence[chain.length - 1][v];
    return softmax(states, out);
  }

  const SemiMarkovChain<T> chain;
  const S states;
  Table<T> transition, duration, survival;
  // By frame: log weights of a visit that begins there and of one that ends there, both before the frame's
  // evidence; and that evidence, shifted to keep them near zero.
  Rows<T> begins, ends, evidence;

 private:
  template <class Term>
  CONJUGAX_INLINE V reduce(int count, Term term) const {
    return maximize_ ? max_of<T>(count, term) : log_sum_of<T>(count, term);
  }

  void begin_visits(int64_t t) {
    const T* before = ended(t - 1);
    for (int v = 0; v < states.vectors(); ++v)
      begins[t][v] = reduce(states.count(), [&](int i) { return transition.log[i][v] + before[i]; });
  }

  const bool maximize_;
  Scratch<V> ages_;
  Row<S> ended_;
};

// Walks back a visit at a time. choose(count, log_weight, t, which) picks the state (which = 0) and then the
// age (which = 1) of the visit that ends at frame t.
template <class T, class Choose>
void trace_visits(Visits<T>& visits, Choose choose, int32_t* path) {
  int state = -1;
  for (int64_t t = visits.chain.length - 1; t >= 0;) {
    const T* ended = visits.ended(t);
    const auto origin = [&, next = state](int i) {
      return ended[i] + (next < 0 ? 0 : scalars(visits.transition.log[i])[next]);
    };
    state = choose(visits.states.count(), origin, t, 0);
    const int v = state / kLanes<T>, lane = state % kLanes<T>;
    const Vec<T>* ages = visits.weigh_ages(t, v);
    const auto age = [&](int d) { return ages[d][lane] + visits.law(t).log[d][v][lane]; };
    for (int left = choose(visits.oldest(t), age, t, 1); left >= 0; --left) path[t--] = state;
  }
}

// A probability from its log: zero if that is NaN, or negligible in every lane.
template <class T>
CONJUGAX_INLINE Vec<T> share_of(Vec<T> log_fraction) {
  return simd::at_least(log_fraction, splat(-kNegligibleNats<T>)) ? simd::exp<T>(log_fraction) : Vec<T>{};
}

// Walks back a frame at a time, sharing the probability that a visit ends there among its ages, and the
// probability that one begins there among its origins.
template <class T>
void smooth_visits(Visits<T>& visits, T* marginals, T* transitions, T* complete, T* censored) {
  using S = typename Visits<T>::S;
  using V = Vec<T>;
  const S states = visits.states;
  const int count = states.count(), longest = visits.chain.longest;
  const int64_t last = visits.chain.length - 1;

  Tally<T> switches(states, count), finished(states, longest), unfinished(states, longest);
  const Row<S> ending(states), marginal(states);
  const Rows<T> by_age(states, longest + 1);
  std::fill(by_age[0], by_age[longest + 1], V{});
  visits.last_states(ending);
  V scale = splat(T(1));  // undoes the rounding of the frame before

  for (int64_t t = last; t >= 0; --t) {
    const Rows<T>& durations = (t == last ? unfinished : finished).recent;
    const Rows<T>& law = visits.law(t).log;
    const int oldest = visits.oldest(t);
    scale = 1 / states.sum([&](int v) {
      const V *ages = visits.weigh_ages(t, v), total = visits.ends[t][v], mass = ending[v];
      V sum{};
      for (int d = 0; d < oldest; ++d) {
        const V ends_here = mass * share_of<T>(ages[d] + law[d][v] - total);
        durations[d][v] += ends_here;
        sum += by_age[d][v] = by_age[d + 1][v] * scale + ends_here;
      }
      return marginal[v] = sum;
    });
    for (int v = 0; v < states.vectors(); ++v) states.store(marginals + t * count, v, marginal[v] * scale);

    const T* ended = t > 0 ? visits.ended(t - 1) : nullptr;
    for (int i = 0; ended && i < count; ++i) {
      scalars(ending)[i] = states.sum([&](int v) {
        const V share = share_of<T>(visits.transition.log[i][v] + ended[i] - visits.begins[t][v]);
        const V flow = by_age[0][v] * scale * share;
        switches.recent[i][v] += flow;
        return flow;
      })[0];
    }
    if (t % switches.kFrames == 0) switches.flush(), finished.flush();
  }

  switches.take(transitions, false);
  finished.take(complete, true);
  unfinished.take(censored, true);
}

}  // namespace conjugax::discrete
