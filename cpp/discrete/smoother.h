// The way back out from the middle frame: marginals and expected transition counts.
//
//   p(i before a step, j after it) = filtered(i) · transition(i, j) · ratio(j),  ratio = marginal / prior
//
// This moves probability about, and never magnifies it, so what underflows here may be dropped.
#pragma once

#include "discrete/counts.h"
#include "discrete/filter.h"

namespace conjugax::discrete {

template <class T>
class Smoother {
 public:
  using S = States<T>;
  using V = Vec<T>;

  // `marginals` holds the filter's history, and is overwritten. If the transitions vary, each step's counts
  // go straight to `counts`.
  Smoother(Filter<T>& filter, T* marginals, T* counts)
      : filter_(filter), sweep_(filter.sweep), states_(filter.states), marginals_(marginals), counts_(counts),
        marginal_(states_), later_(states_), later_prior_(states_), pairs_(states_), totals_(states_) {}

  void run(const V* middle) {
    states_.sized([&](auto states) { walk(states, middle); });
  }

  // With fixed transitions, this half's expected count.
  double count(int from, int to) const {
    return (sweep_.reversed ? totals_(from, to) : totals_(to, from)) / kCount;
  }

 private:
  // Probability one, among marginals and among counts: as large as the sums that they enter allow.
  static constexpr T kMass = simd::power_of_two<T>(30), kCount = simd::power_of_two<T>(20);

  template <class Sized>
  void walk(Sized states, const V* middle) {
    constexpr T kTiniest = std::numeric_limits<T>::min();
    V *const marginal = marginal_, *const later = later_, *const later_prior = later_prior_;
    for (int v = 0; v < states.vectors(); ++v) marginal[v] = middle[v] * kMass;
    V scale = splat(1 / kMass);
    const auto write = [&](int64_t position) {
      for (int v = 0; v < states.vectors(); ++v) states.store(sweep_.row(marginals_, position), v, marginal[v] * scale);
    };

    for (int64_t s = sweep_.steps - 1; s >= 0; --s) {
      const bool faint = filter_.any_faint();
      V *const ratio = totals_.left(), *const filtered = totals_.right();
      for (int v = 0; v < states.vectors(); ++v) {
        const V prior = filter_.prior[v];
        ratio[v] = marginal[v] * (prior > 0 ? 1 / prior : V{});
        if (faint) later[v] = marginal[v] * scale, later_prior[v] = prior;
      }
      filter_.recall(states, marginals_, s);
      // Written only now, because the load above spans this row too and would have had to wait for it.
      if (s + 1 < sweep_.steps) write(s + 1);
      product<SumProduct<T>>(states, sweep_.into(s).linear, ratio, kTiniest, s, marginal);
      // The scale corrects the previous step's rounding, so this step does not wait for its own total.
      for (int v = 0; v < states.vectors(); ++v) {
        filtered[v] = filter_.filtered[v];
        marginal[v] = marginal[v] * filtered[v] * (scale * kMass);
        ratio[v] *= scale * kCount;
      }
      if (sweep_.chain.varying) count_step(s);
      else totals_.add_steps(sweep_.into(s), 1, s == 0);
      if (faint) return_from_faint_states(s);

      scale = 1 / states.sum([&](int v) { return marginal[v]; });
    }
    if (sweep_.steps > 0) write(0);
  }

  // Adds `pairs_`, the counts into state j times kCount.
  CONJUGAX_INLINE void record(int64_t step, int j) {
    const T* pairs = scalars(pairs_);
    if (sweep_.chain.varying) {
      const int count = states_.count(), stride = sweep_.reversed ? 1 : count;
      T* out = sweep_.matrix(counts_, step) + (sweep_.reversed ? j * count : j);
      for (int i = 0; i < count; ++i) out[i * stride] = pairs[i] / kCount;
    } else {
      for (int v = 0; v < states_.vectors(); ++v) totals_.add(j, v, pairs_[v]);
    }
  }

  __attribute__((noinline)) void count_step(int64_t step) {
    const S states = states_;
    const Table<T>& table = sweep_.into(step);
    const T* const ratio = scalars(totals_.left());
    const V* const filtered = totals_.right();
    for (int j = 0; j < states.count(); ++j) {
      for (int v = 0; v < states.vectors(); ++v) pairs_[v] = table.linear[j][v] * ratio[j] * filtered[v];
      record(step, j);
    }
  }

  // States that were faint before their evidence, and matter after all, pass their probability back here.
  __attribute__((noinline)) void return_from_faint_states(int64_t step) {
    constexpr T kNegligible = std::numeric_limits<T>::epsilon() * std::numeric_limits<T>::epsilon();
    const auto revived = [&](int v) {
      return simd::at_least(V{}, later_prior_[v]) & simd::at_least(later_[v], splat(kNegligible));
    };
    const V* log_filtered = nullptr;
    states_.for_each(revived, [&](int j) {
      if (!log_filtered) log_filtered = filter_.log_filtered();
      filter_.origins(step, j, log_filtered, pairs_);
      for (int v = 0; v < states_.vectors(); ++v) {
        marginal_[v] += pairs_[v] * (scalars(later_)[j] * kMass);
        pairs_[v] *= scalars(later_)[j] * kCount;
      }
      record(step, j);
    });
  }

  Filter<T>& filter_;
  Sweep<T>& sweep_;
  const S states_;
  T *const marginals_, *const counts_;
  Row<S> marginal_, later_, later_prior_, pairs_;
  Counts<T> totals_;
};

}  // namespace conjugax::discrete
