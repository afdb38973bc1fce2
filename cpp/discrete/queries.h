// The queries on one sequence of at least one frame, each a sweep in from both ends and back out.
#pragma once

#include <memory>

#include "common/threads.h"
#include "discrete/mixing.h"
#include "discrete/sampler.h"
#include "discrete/smoother.h"
#include "discrete/viterbi.h"

namespace conjugax::discrete {

// Two recursions that have run from the two ends to the middle frame.
template <class Recursion>
struct Halves {
  template <class T>
  Halves(const Threads& threads, States<T> states, const Chain<T>& chain, T* history) : middle((chain.length - 1) / 2) {
    // Each is allocated by the thread that runs it, so that the two share no cache line.
    threads.for_each(2, [&](int64_t half) {
      halves[half] = std::make_unique<Recursion>(states, chain, half, half ? chain.length - 1 - middle : middle);
      states.sized([&](auto states) { halves[half]->run(states, history); });
    });
  }

  Recursion& operator[](int64_t half) const { return *halves[half]; }

  const int64_t middle;
  std::unique_ptr<Recursion> halves[2];
};

// The two scaled sweeps, run to the middle. They are false if the chain needs the full range of `Filter`, which
// also deals with bad input and with chains that have no path.
template <class T>
class ScaledHalves {
 public:
  ScaledHalves(const Threads& threads, States<T> states, const Chain<T>& chain, T* history)
      : threads_(threads), states_(states) {
    if (!mixes(states.count(), chain)) return;
    threads.for_each(2, [&](int64_t half) {
      halves_[half] = std::make_unique<Scaled<T>>(states, chain, half);
      states.sized([&](auto states) { halves_[half]->run(states, history); });
    });
    total = halves_[0]->join(*halves_[1]);
  }

  explicit operator bool() const { return std::isfinite(total); }

  void moments(T* marginals, T* counts) const {
    std::unique_ptr<Counts<T>> sums[2];
    threads_.for_each(2, [&](int64_t half) {
      sums[half] = std::make_unique<Counts<T>>(states_);
      states_.sized([&](auto states) { halves_[half]->smooth(states, marginals, *sums[half]); });
    });
    for (int from = 0; from < states_.count(); ++from)
      for (int to = 0; to < states_.count(); ++to) *counts++ = (*sums[0])(from, to) + (*sums[1])(to, from);
  }

  void sample(const T* history, const T* uniforms, int32_t* path) const {
    const int state = path[halves_[0]->half() - 1] = halves_[0]->draw_middle(*halves_[1], uniforms);
    threads_.for_each(2, [&](int64_t half) {
      const int64_t end = halves_[half]->half() - !half;
      states_.sized([&](auto states) { halves_[half]->draw_path(states, history, uniforms, end, state, path); });
    });
  }

  double total = kNaN<double>;

 private:
  const Threads& threads_;
  const States<T> states_;
  std::unique_ptr<Scaled<T>> halves_[2];
};

// Returns the log normaliser, and writes the marginals and the transition counts unless they are null.
template <class T>
double moments(const Threads& threads, States<T> states, const Chain<T>& chain, T* marginals, T* counts) {
  if (const ScaledHalves<T> scaled{threads, states, chain, marginals}) {
    if (marginals) scaled.moments(marginals, counts);
    return scaled.total;
  }
  const int64_t count = states.count();
  const Halves<Filter<T>> filters(threads, states, chain, marginals);
  const Row<States<T>> middle(states);
  const double total = join(filters[0], filters[1], middle);
  if (!marginals) return total;
  if (!std::isfinite(total)) {
    const T fill = std::isnan(total) ? kNaN<T> : 0;
    std::fill_n(marginals, chain.length * count, fill);
    std::fill_n(counts, (chain.varying ? chain.length - 1 : 1) * count * count, fill);
    return total;
  }
  std::copy_n(scalars(middle), count, marginals + filters.middle * count);
  std::unique_ptr<Smoother<T>> smoothers[2];
  threads.for_each(2, [&](int64_t half) {
    smoothers[half] = std::make_unique<Smoother<T>>(filters[half], marginals, counts);
    smoothers[half]->run(middle);
  });
  if (!chain.varying)
    for (int from = 0; from < count; ++from)
      for (int to = 0; to < count; ++to)
        counts[from * count + to] = smoothers[0]->count(from, to) + smoothers[1]->count(from, to);
  return total;
}

template <class T>
void sample(const Threads& threads, States<T> states, const Chain<T>& chain, const T* uniforms, int32_t* path) {
  const Scratch<T> history(chain.length * states.count());
  if (const ScaledHalves<T> scaled{threads, states, chain, history.data()})
    return scaled.sample(history.data(), uniforms, path);
  const Halves<Filter<T>> filters(threads, states, chain, history.data());
  const Row<States<T>> middle(states);
  if (!std::isfinite(join(filters[0], filters[1], middle))) return void(std::fill_n(path, chain.length, -1));
  const auto probability = [&](int k) { return scalars(middle)[k]; };
  const int state = path[filters.middle] = invert_cumulative(states.count(), uniforms[filters.middle], probability);
  threads.for_each(2, [&](int64_t half) { draw_path(filters[half], history.data(), uniforms, state, path); });
}

template <class T>
void mode(const Threads& threads, States<T> states, const Chain<T>& chain, int32_t* path) {
  const Scratch<T> history(chain.length * states.count());
  const Halves<Viterbi<T>> searches(threads, states, chain, history.data());
  const int state = path[searches.middle] = searches[0].join(searches[1]);
  if (state < 0) return void(std::fill_n(path, chain.length, -1));
  threads.for_each(2, [&](int64_t half) {
    states.sized([&](auto states) { searches[half].trace(states, history.data(), state, path); });
  });
}

}  // namespace conjugax::discrete
