// The queries on one sequence of at least one frame, each a sweep in from both ends and back out.
#pragma once

#include "common/threads.h"
#include "discrete/mixing.h"
#include "discrete/sampler.h"
#include "discrete/smoother.h"
#include "discrete/viterbi.h"

namespace conjugax::discrete {

// Two recursions that have run from the two ends to the middle frame.
template <class Recursion>
struct Halves {
  template <class S, class T>
  Halves(const Threads& threads, S states, const Chain<T>& chain, T* history) : middle((chain.length - 1) / 2) {
    // Each is allocated by the thread that runs it, so that the two share no cache line.
    threads.for_each(2, [&](int64_t half) {
      halves[half] = std::make_unique<Recursion>(states, chain, half, half ? chain.length - 1 - middle : middle);
      halves[half]->run(history);
    });
  }

  Recursion& operator[](int64_t half) const { return *halves[half]; }

  const int64_t middle;
  std::unique_ptr<Recursion> halves[2];
};

// The two scaled sweeps, run to the middle. They are false if the chain needs the full range of `Filter`, which
// also deals with bad input and with chains that have no path.
template <class S, class T = typename S::T>
class ScaledHalves {
 public:
  ScaledHalves(const Threads& threads, S states, const Chain<T>& chain, T* history)
      : threads_(threads), states_(states) {
    if (!mixes(states.count(), chain)) return;
    threads.for_each(2, [&](int64_t half) {
      halves_[half] = std::make_unique<Scaled<S>>(states, chain, half);
      halves_[half]->run(history);
    });
    total = halves_[0]->join(*halves_[1]);
  }

  explicit operator bool() const { return std::isfinite(total); }

  void moments(T* marginals, T* counts) const {
    std::unique_ptr<Counts<S>> sums[2];
    threads_.for_each(2, [&](int64_t half) {
      sums[half] = std::make_unique<Counts<S>>(states_);
      halves_[half]->smooth(marginals, *sums[half]);
    });
    for (int from = 0; from < states_.count(); ++from)
      for (int to = 0; to < states_.count(); ++to) *counts++ = (*sums[0])(from, to) + (*sums[1])(to, from);
  }

  void sample(const T* history, const T* uniforms, int32_t* path) const {
    const int state = path[halves_[0]->half() - 1] = halves_[0]->draw_middle(*halves_[1], uniforms);
    threads_.for_each(2, [&](int64_t half) {
      halves_[half]->draw_path(history, uniforms, halves_[half]->half() - !half, state, path);
    });
  }

  double total = kNaN<double>;

 private:
  const Threads& threads_;
  const S states_;
  std::unique_ptr<Scaled<S>> halves_[2];
};

template <class S, class T>
double log_normalizer(const Threads& threads, S states, const Chain<T>& chain) {
  if (const ScaledHalves<S> scaled{threads, states, chain, nullptr}) return scaled.total;
  const Halves<Filter<S>> filters(threads, states, chain, static_cast<T*>(nullptr));
  return join(filters[0], filters[1], Row<S>(states));
}

// Writes the marginals and the transition counts, and returns the log normaliser.
template <class S, class T>
double moments(const Threads& threads, S states, const Chain<T>& chain, T* marginals, T* counts) {
  if (const ScaledHalves<S> scaled{threads, states, chain, marginals}) {
    scaled.moments(marginals, counts);
    return scaled.total;
  }
  const int64_t count = states.count();
  const Halves<Filter<S>> filters(threads, states, chain, marginals);
  const Row<S> middle(states);
  const double total = join(filters[0], filters[1], middle);
  if (!std::isfinite(total)) {
    const T fill = std::isnan(total) ? kNaN<T> : 0;
    std::fill_n(marginals, chain.length * count, fill);
    std::fill_n(counts, (chain.varying ? chain.length - 1 : 1) * count * count, fill);
    return total;
  }
  std::copy_n(scalars(middle), count, marginals + filters.middle * count);
  std::unique_ptr<Smoother<S>> smoothers[2];
  threads.for_each(2, [&](int64_t half) {
    smoothers[half] = std::make_unique<Smoother<S>>(filters[half], marginals, counts);
    smoothers[half]->run(middle);
  });
  if (!chain.varying)
    for (int from = 0; from < count; ++from)
      for (int to = 0; to < count; ++to)
        counts[from * count + to] = smoothers[0]->count(from, to) + smoothers[1]->count(from, to);
  return total;
}

template <class S, class T>
void sample(const Threads& threads, S states, const Chain<T>& chain, const T* uniforms, int32_t* path) {
  const Scratch<T> history(chain.length * states.count());
  if (const ScaledHalves<S> scaled{threads, states, chain, history.data()})
    return scaled.sample(history.data(), uniforms, path);
  const Halves<Filter<S>> filters(threads, states, chain, history.data());
  const Row<S> middle(states);
  if (!std::isfinite(join(filters[0], filters[1], middle))) return void(std::fill_n(path, chain.length, -1));
  const auto probability = [&](int k) { return scalars(middle)[k]; };
  const int state = path[filters.middle] = invert_cumulative(states.count(), uniforms[filters.middle], probability);
  threads.for_each(2, [&](int64_t half) { draw_path(filters[half], history.data(), uniforms, state, path); });
}

template <class S, class T>
void mode(const Threads& threads, S states, const Chain<T>& chain, int32_t* path) {
  const Scratch<T> history(chain.length * states.count());
  const Halves<Viterbi<S>> searches(threads, states, chain, history.data());
  const int state = path[searches.middle] = searches[0].join(searches[1]);
  if (state < 0) return void(std::fill_n(path, chain.length, -1));
  threads.for_each(2, [&](int64_t half) { searches[half].trace(history.data(), state, path); });
}

}  // namespace conjugax::discrete
