// The semi-Markov chain's Hessian times a direction, by the method of `curvature.h`. There are two choices to
// differentiate here: the age of a visit that ends, and the origin of one that begins.
#pragma once

#include "discrete/visits.h"

namespace conjugax::discrete {

template <class T>
class VisitCurvature {
 public:
  using S = States<T>;
  using V = Vec<T>;

  // `visits` has run, and has found a path.
  VisitCurvature(Visits<T>& visits, const SemiMarkovChain<T>& direction)
      : visits_(visits), states_(visits.states), last_(direction.length - 1), transition_(states_, direction.states),
        duration_(states_, direction.longest), survival_(states_, direction.longest), begins_(states_, last_ + 1),
        ends_(states_, last_ + 1), evidence_(states_, last_ + 1),
        shares_(std::max(direction.states, direction.longest)), scores_(std::max(direction.states, direction.longest)) {
    transition_.read(direction.transition, direction.states, false, 0);
    duration_.read(direction.duration, direction.longest, true, 0);
    survival_.read(direction.survival, direction.longest, true, 0);
    evidence_.read(direction.evidence, last_ + 1, false, 0);
    begins_.read(direction.initial, 1, false, 0);
    forward();
  }

  // Writes the changes of what `smooth_visits` writes.
  void backward(T* marginals, T* transitions, T* complete, T* censored) {
    const S states = states_;
    const int count = states.count(), longest = visits_.chain.longest;
    Tally<T> switches(states, count), finished(states, longest), unfinished(states, longest);
    const Row<S> ending(states), ending_change(states), marginal(states), change(states);
    const Rows<T> by_age(states, longest + 1), by_age_change(states, longest + 1);
    const Rows<T> flows(states, count), flow_changes(states, count);
    std::fill(by_age[0], by_age[longest + 1], V{});
    std::fill(by_age_change[0], by_age_change[longest + 1], V{});
    std::fill(flows[0], flows[count], V{});
    std::fill(flow_changes[0], flow_changes[count], V{});
    visits_.last_states(ending);
    for (int v = 0; v < states.vectors(); ++v) ending_change[v] = weighted<T>(ending[v], ends_[last_][v]);
    V scale = splat(T(1)), drift{};  // undo the rounding of the frame before

    for (int64_t t = last_;; --t) {
      const Rows<T>& durations = (t == last_ ? unfinished : finished).recent;
      for (int v = 0; v < states.vectors(); ++v) {
        const V mean = choose_age(t, v);
        marginal[v] = change[v] = V{};
        for (int d = 0; d < visits_.oldest(t); ++d) {
          const V ends_change = weighted<T>(shares_[d], ending_change[v] + ending[v] * (scores_[d] - mean));
          const V older = by_age[d + 1][v] * scale;
          durations[d][v] += ends_change;
          marginal[v] += by_age[d][v] = older + shares_[d] * ending[v];
          change[v] += by_age_change[d][v] = by_age_change[d + 1][v] - older * drift + ends_change;
        }
      }
      scale = 1 / states.sum([&](int v) { return marginal[v]; });
      drift = states.sum([&](int v) { return change[v]; });
      for (int v = 0; v < states.vectors(); ++v)
        states.store(marginals + t * count, v, change[v] - marginal[v] * scale * drift);
      if (t == 0) break;

      for (int v = 0; v < states.vectors(); ++v) {
        const V mean = choose_origin(t, v);
        const V beginning = by_age[0][v] * scale, beginning_change = by_age_change[0][v] - beginning * drift;
        for (int i = 0; i < count; ++i) {
          flows[i][v] = shares_[i] * beginning;
          flow_changes[i][v] = weighted<T>(shares_[i], beginning_change + beginning * (scores_[i] - mean));
          switches.recent[i][v] += flow_changes[i][v];
        }
      }
      for (int i = 0; i < count; ++i) {
        scalars(ending)[i] = states.sum([&](int v) { return flows[i][v]; })[0];
        scalars(ending_change)[i] = states.sum([&](int v) { return flow_changes[i][v]; })[0];
      }
      if (t % switches.kFrames == 0) switches.flush(), finished.flush();
    }
    switches.take(transitions, false);
    finished.take(complete, true);
    unfinished.take(censored, true);
  }

 private:
  void forward() {
    const S states = states_;
    const Row<S> ending(states);
    for (int64_t t = 0; t <= last_; ++t) {
      for (int v = 0; v < states.vectors(); ++v) {
        if (t > 0) begins_[t][v] = choose_origin(t, v);
        ends_[t][v] = choose_age(t, v) + evidence_[t][v];
        ending[v] = visits_.ends[t][v] + visits_.evidence[t][v];
      }
      // Every path takes one state's evidence, so a shift of it changes no covariance. This one keeps scores small.
      softmax(states, ending);
      const V mean = states.sum([&](int v) { return weighted<T>(ending[v], ends_[t][v]); });
      for (int v = 0; v < states.vectors(); ++v) {
        evidence_[t][v] -= mean;
        ends_[t][v] -= mean;
      }
    }
  }

  // For the states of vector v, the share and the score of each age of a visit that ends at frame t.
  __attribute__((noinline)) V choose_age(int64_t t, int v) {
    const V* ages = visits_.weigh_ages(t, v);
    const Rows<T>& law = t == last_ ? survival_ : duration_;
    V since{};
    for (int d = 0; d < visits_.oldest(t); ++d) {
      if (d > 0) since += evidence_[t - d][v];
      shares_[d] = share_of<T>(ages[d] + visits_.law(t).log[d][v] - visits_.ends[t][v]);
      scores_[d] = begins_[t - d][v] + since + law[d][v];
    }
    return mean_score(visits_.oldest(t));
  }

  // The same for each origin of a visit that begins at frame t.
  __attribute__((noinline)) V choose_origin(int64_t t, int v) {
    const T* ended = visits_.ended(t - 1);
    for (int i = 0; i < states_.count(); ++i) {
      shares_[i] = share_of<T>(visits_.transition.log[i][v] + ended[i] - visits_.begins[t][v]);
      scores_[i] = scalars(ends_[t - 1])[i] + transition_[i][v];
    }
    return mean_score(states_.count());
  }

  // Large log weights leave the shares' sum a little off one, so this divides by it.
  V mean_score(int count) const {
    V total{}, sum{};
    for (int i = 0; i < count; ++i) {
      total += shares_[i];
      sum += weighted<T>(shares_[i], scores_[i]);
    }
    return total > 0 ? sum / total : V{};
  }

  Visits<T>& visits_;
  const S states_;
  const int64_t last_;
  Rows<T> transition_, duration_, survival_;  // the direction's, laid out as in `Visits`
  // By frame: the expected score of the paths on which a visit begins there, before the frame's evidence, and of
  // those on which one ends there, after it; and the direction's evidence.
  Rows<T> begins_, ends_, evidence_;
  Scratch<V> shares_, scores_;
};

}  // namespace conjugax::discrete
