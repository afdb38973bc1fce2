// The Hessian of the log normaliser times a direction, which is how the moments change along that direction.
//
// The direction gives each path a score, by the same sum as the potentials give it a log weight. A moment changes
// by its covariance with that score. So the way forward finds the score that is expected up to each frame and state,
// and the way back differentiates the smoother:
//
//   pair(i, j)  = origin(i | j) · marginal(j)
//   dpair(i, j) = origin(i | j) · (dmarginal(j) + marginal(j) · (score of arriving from i − its mean over i))
//
// Every weight here is a probability, so nothing overflows, and what underflows may be dropped.
#pragma once

#include "discrete/filter.h"
#include "discrete/tally.h"

namespace conjugax::discrete {

template <class T>
class Curvature {
 public:
  using S = States<T>;
  using V = Vec<T>;

  Curvature(S states, const Chain<T>& chain, const Chain<T>& direction)
      : states_(states), direction_(direction), filter_(states, chain, false, chain.length - 1),
        sweep_(filter_.sweep), scores_(states, chain.length), step_scores_(states, states.count()),
        later_prior_(states), origins_(states), arrivals_(states) {}

  // Writes the changes of the marginals and of the transition counts.
  void run(T* marginals, T* counts) {
    // The filter's history waits in `marginals`.
    forward(marginals);
    if (filter_.alive()) return backward(marginals, counts);
    const T fill = std::isnan(filter_.log_scale()) ? kNaN<T> : 0;
    const int64_t count = states_.count();
    std::fill_n(marginals, sweep_.chain.length * count, fill);
    std::fill_n(counts, (sweep_.chain.varying ? sweep_.steps : 1) * count * count, fill);
  }

 private:
  void forward(T* history) {
    const S states = states_;
    states.sized([&](auto states) { filter_.run(states, history); });
    if (filter_.alive()) filter_.observe(states, sweep_.steps);
    if (!filter_.alive()) return;
    for (int v = 0; v < states.vectors(); ++v) states.store(sweep_.row(history, sweep_.steps), v, filter_.prior[v]);

    for (int v = 0; v < states.vectors(); ++v) scores_[0][v] = states.load(direction_.initial, v, 0);
    for (int64_t t = 0; t <= sweep_.steps; ++t) {
      V* const scores = scores_[t];
      if (t > 0) {
        begin_step(history, t - 1);
        scores[states.vectors() - 1] = V{};
        for (int j = 0; j < states.count(); ++j) scalars(scores)[j] = arrive(t - 1, j)[0];
      }
      filter_.recall(states, history, t);
      const V scale = 1 / states.sum([&](int v) { return filter_.filtered[v]; });
      // Only differences between states matter, and taking out the mean keeps their digits.
      const V mean = states.sum([&](int v) {
        scores[v] += states.load(sweep_.row(direction_.evidence, t), v, 0);
        return weighted<T>(filter_.filtered[v] * scale, scores[v]);
      });
      for (int v = 0; v < states.vectors(); ++v) scores[v] -= mean;
    }
  }

  void backward(T* changes, T* counts) {
    const S states = states_;
    const Row<S> marginal(states), change(states), earlier(states), earlier_change(states);
    Tally<T> pairs(states, states.count());
    const V scale = 1 / states.sum([&](int v) { return filter_.filtered[v]; });
    for (int v = 0; v < states.vectors(); ++v) {
      earlier[v] = filter_.filtered[v] * scale;
      earlier_change[v] = weighted<T>(earlier[v], scores_[sweep_.steps][v]);
    }

    for (int64_t t = sweep_.steps;; --t) {
      if (t > 0) begin_step(changes, t - 1);
      // The marginals sum to one and their changes to zero. Left alone, rounding would add up along the chain.
      const V scale = 1 / states.sum([&](int v) { return earlier[v]; });
      const V drift = states.sum([&](int v) { return earlier_change[v]; });
      for (int v = 0; v < states.vectors(); ++v) {
        marginal[v] = std::exchange(earlier[v], V{}) * scale;
        change[v] = (std::exchange(earlier_change[v], V{}) - marginal[v] * drift) * scale;
        states.store(sweep_.row(changes, t), v, change[v]);
      }
      if (t == 0) break;

      filter_.recall(states, changes, t - 1);
      const auto possible = [&](int v) { return ~simd::at_least(V{}, marginal[v]); };
      states.for_each(possible, [&](int j) {
        const V mean = arrive(t - 1, j);
        const T later = scalars(marginal)[j], later_change = scalars(change)[j];
        for (int v = 0; v < states.vectors(); ++v) {
          const V pair_change = weighted<T>(origins_[v], later_change + later * (arrivals_[v] - mean));
          earlier[v] += origins_[v] * later;
          earlier_change[v] += pair_change;
          pairs.recent[j][v] += pair_change;
        }
      });
      if (sweep_.chain.varying) pairs.take(sweep_.matrix(counts, t - 1), true);
      else if (t % pairs.kFrames == 0) pairs.flush();
    }
    if (!sweep_.chain.varying) pairs.take(counts, true);
  }

  void begin_step(const T* history, int64_t step) {
    for (int v = 0; v < states_.vectors(); ++v) later_prior_[v] = states_.load(sweep_.row(history, step + 1), v, 0);
    const T* source = sweep_.matrix(direction_.transition, step);
    if (source != source_) step_scores_.read(source_ = source, states_.count(), true, 0);
    log_filtered_ = nullptr;
  }

  // Finds the origins of state j after a step, and the score of arriving from each. Returns the mean score.
  CONJUGAX_INLINE V arrive(int64_t step, int j) {
    const S states = states_;
    if (const T prior = scalars(later_prior_)[j]; prior > 0) {
      const V* column = sweep_.into(step).linear[j];
      for (int v = 0; v < states.vectors(); ++v) origins_[v] = filter_.filtered[v] * column[v] * (1 / prior);
    } else {
      if (!log_filtered_) log_filtered_ = filter_.log_filtered();
      filter_.origins(step, j, log_filtered_, origins_);
    }
    return states.sum([&](int v) {
      arrivals_[v] = scores_[step][v] + step_scores_[j][v];
      return weighted<T>(origins_[v], arrivals_[v]);
    });
  }

  const S states_;
  const Chain<T> direction_;
  Filter<T> filter_;
  Sweep<T>& sweep_;
  Rows<T> scores_;       // by frame: the expected score up to it, its evidence included, given its state
  Rows<T> step_scores_;  // the direction's transitions, as [to, from]
  const T* source_ = nullptr;
  const V* log_filtered_ = nullptr;
  Row<S> later_prior_, origins_, arrivals_;
};

}  // namespace conjugax::discrete
