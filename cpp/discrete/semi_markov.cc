// XLA handlers for SemiMarkovChain.

#include "discrete/member.h"
#include "discrete/visit_curvature.h"

namespace conjugax::discrete::semi_markov {
namespace {

struct Inputs {
  Pool& pool;
  Buffer initial, transition, duration, survival, evidence, length;

  // Calls query(member, visits) for every sequence, before its forward pass.
  template <class Query>
  void for_each(const Buffer& result, bool maximize, Query query) const {
    const int states = evidence.extent(-1), longest = duration.extent(-1);
    for_each_member(pool, evidence, length, 8.0 * (states + longest), result, [&](auto member) {
      Visits<typename decltype(member)::T> visits(
          {member(initial), member(transition), member(duration), member(survival), member(evidence), states, longest,
           member.length},
          maximize);
      query(member, visits);
    });
  }
};

template <class T, class Choose>
void write_path(const Member<T>& member, Visits<T>& visits, Buffer& path, Choose choose) {
  int32_t* labels = member.template output<int32_t>(path, member.length);
  if (std::isfinite(visits.run())) trace_visits(visits, choose, labels);
  else std::fill_n(labels, member.length, -1);
}

template <class LogWeight>
int heaviest(int count, LogWeight log_weight) {
  int best = 0;
  for (int i = 1; i < count; ++i)
    if (log_weight(i) > log_weight(best)) best = i;
  return best;
}

template <class T, class LogWeight>
int draw(int count, LogWeight log_weight, T uniform) {
  const T peak = log_weight(heaviest(count, log_weight));
  const auto weight = [&](int i) { return std::exp(log_weight(i) - peak); };
  T total = 0;
  for (int i = 0; i < count; ++i) total += weight(i);
  return invert_cumulative(count, uniform * total, weight);
}

void log_normalizer_handler(Pool& pool, Buffer initial, Buffer transition, Buffer duration, Buffer survival,
                            Buffer evidence, Buffer length, Buffer total) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  inputs.for_each(total, false, [&](auto member, auto& visits) { *member.output(total, 1) = visits.run(); });
}

void filter_handler(Pool& pool, Buffer initial, Buffer transition, Buffer duration, Buffer survival, Buffer evidence,
                    Buffer length, Buffer filtered, Buffer predicted, Buffer total) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  inputs.for_each(filtered, false, [&](auto member, auto& visits) {
    const int64_t used = member.length * visits.states.count();
    *member.output(total, 1) = visits.run(member.output(filtered, used), member.output(predicted, used));
  });
}

void moments_handler(Pool& pool, Buffer initial, Buffer transition, Buffer duration, Buffer survival, Buffer evidence,
                     Buffer length, Buffer marginals, Buffer transitions, Buffer complete, Buffer censored,
                     Buffer total) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  inputs.for_each(marginals, false, [&](auto member, auto& visits) {
    const double log_normalizer = visits.run();
    const bool possible = std::isfinite(log_normalizer);
    const int64_t used = member.length * visits.states.count();
    auto* nodes = member.output(marginals, possible ? used : 0);
    auto *pairs = member.output(transitions, 0), *finished = member.output(complete, 0);
    auto* unfinished = member.output(censored, 0);
    if (possible && used) smooth_visits(visits, nodes, pairs, finished, unfinished);
    if (std::isnan(log_normalizer)) {
      const int states = visits.states.count();
      std::fill_n(nodes, used, log_normalizer);
      std::fill_n(pairs, states * states, log_normalizer);
      std::fill_n(finished, states * visits.chain.longest, log_normalizer);
    }
    *member.output(total, 1) = log_normalizer;
  });
}

void curvature_handler(Pool& pool, Buffer initial, Buffer transition, Buffer duration, Buffer survival, Buffer evidence,
                       Buffer length, Buffer along_initial, Buffer along_transition, Buffer along_duration,
                       Buffer along_survival, Buffer along_evidence, Buffer marginals, Buffer transitions,
                       Buffer complete, Buffer censored) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  inputs.for_each(marginals, false, [&](auto member, auto& visits) {
    using T = typename decltype(member)::T;
    const double log_normalizer = visits.run();
    const int states = visits.states.count(), longest = visits.chain.longest;
    T *nodes = member.output(marginals, 0), *pairs = member.output(transitions, 0);
    T *finished = member.output(complete, 0), *unfinished = member.output(censored, 0);
    if (std::isfinite(log_normalizer) && member.length) {
      const SemiMarkovChain<T> along{member(along_initial), member(along_transition), member(along_duration),
                                     member(along_survival), member(along_evidence), states, longest, member.length};
      VisitCurvature<T>(visits, along).backward(nodes, pairs, finished, unfinished);
    }
    if (std::isnan(log_normalizer)) {
      std::fill_n(nodes, member.length * states, log_normalizer);
      std::fill_n(pairs, states * states, log_normalizer);
      std::fill_n(finished, states * longest, log_normalizer);
    }
  });
}

void mode_handler(Pool& pool, Buffer initial, Buffer transition, Buffer duration, Buffer survival, Buffer evidence,
                  Buffer length, Buffer path) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  inputs.for_each(path, true, [&](auto member, auto& visits) {
    write_path(member, visits, path,
               [](int count, auto log_weight, int64_t, int) { return heaviest(count, log_weight); });
  });
}

void sample_handler(Pool& pool, Buffer initial, Buffer transition, Buffer duration, Buffer survival, Buffer evidence,
                    Buffer length, Buffer uniforms, Buffer path) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  inputs.for_each(path, false, [&](auto member, auto& visits) {
    const auto* pairs = member(uniforms);
    write_path(member, visits, path, [pairs](int count, auto log_weight, int64_t t, int which) {
      return draw(count, log_weight, pairs[2 * t + which]);
    });
  });
}

}  // namespace

CONJUGAX_HANDLER(semi_markov_log_normalizer, log_normalizer_handler)
CONJUGAX_HANDLER(semi_markov_filter, filter_handler)
CONJUGAX_HANDLER(semi_markov_moments, moments_handler)
CONJUGAX_HANDLER(semi_markov_curvature, curvature_handler)
CONJUGAX_HANDLER(semi_markov_mode, mode_handler)
CONJUGAX_HANDLER(semi_markov_sample, sample_handler)

}  // namespace conjugax::discrete::semi_markov
