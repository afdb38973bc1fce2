// XLA handlers for SemiMarkovChain.

#include "discrete/member.h"
#include "discrete/visit_curvature.h"

namespace conjugax::discrete {
namespace {

struct Inputs {
  ffi::ThreadPool& pool;
  Argument initial, transition, duration, survival, evidence, length;

  // Calls query(member, visits) for every sequence, before its forward pass.
  template <class Query>
  ffi::Error for_each(std::initializer_list<Result> results, bool maximize, Query query) const {
    const int states = extent(evidence, -1), longest = extent(duration, -1);
    return for_each_member(pool, evidence, length, 8.0 * (states + longest), results, [&](auto member) {
      Visits<typename decltype(member)::T> visits(
          {member(initial), member(transition), member(duration), member(survival), member(evidence), states, longest,
           member.length},
          maximize);
      query(member, visits);
    });
  }
};

template <class T, class Choose>
void write_path(const Member<T>& member, Visits<T>& visits, Result& path, Choose choose) {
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

ffi::Error log_normalizer_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument duration,
                                  Argument survival, Argument evidence, Argument length, Result total) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  return inputs.for_each({total}, false, [&](auto member, auto& visits) { *member.output(total, 1) = visits.run(); });
}

ffi::Error filter_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument duration,
                          Argument survival, Argument evidence, Argument length, Result filtered, Result predicted,
                          Result total) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  return inputs.for_each({filtered, predicted}, false, [&](auto member, auto& visits) {
    const int64_t used = member.length * visits.states.count();
    *member.output(total, 1) = visits.run(member.output(filtered, used), member.output(predicted, used));
  });
}

ffi::Error moments_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument duration,
                           Argument survival, Argument evidence, Argument length, Result marginals,
                           Result transitions, Result complete, Result censored, Result total) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  return inputs.for_each({marginals}, false, [&](auto member, auto& visits) {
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

ffi::Error curvature_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument duration,
                             Argument survival, Argument evidence, Argument length, Argument along_initial,
                             Argument along_transition, Argument along_duration, Argument along_survival,
                             Argument along_evidence, Result marginals, Result transitions, Result complete,
                             Result censored) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  return inputs.for_each({marginals}, false, [&](auto member, auto& visits) {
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

ffi::Error mode_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument duration,
                        Argument survival, Argument evidence, Argument length, Result path) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  return inputs.for_each({path}, true, [&](auto member, auto& visits) {
    write_path(member, visits, path, [](int count, auto log_weight, int64_t, int) { return heaviest(count, log_weight); });
  });
}

ffi::Error sample_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument duration,
                          Argument survival, Argument evidence, Argument length, Argument uniforms, Result path) {
  const Inputs inputs{pool, initial, transition, duration, survival, evidence, length};
  return inputs.for_each({path}, false, [&](auto member, auto& visits) {
    const auto* pairs = member(uniforms);
    write_path(member, visits, path, [pairs](int count, auto log_weight, int64_t t, int which) {
      return draw(count, log_weight, pairs[2 * t + which]);
    });
  });
}

auto bind() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::ThreadPool>()
      .Arg<Argument>().Arg<Argument>().Arg<Argument>().Arg<Argument>().Arg<Argument>().Arg<Argument>();
}

}  // namespace

CONJUGAX_HANDLER(semi_markov_log_normalizer, log_normalizer_handler, bind().Ret<Argument>());
CONJUGAX_HANDLER(semi_markov_filter, filter_handler, bind().Ret<Argument>().Ret<Argument>().Ret<Argument>());
CONJUGAX_HANDLER(semi_markov_moments, moments_handler,
                 bind().Ret<Argument>().Ret<Argument>().Ret<Argument>().Ret<Argument>().Ret<Argument>());
CONJUGAX_HANDLER(semi_markov_curvature, curvature_handler,
                 bind().Arg<Argument>().Arg<Argument>().Arg<Argument>().Arg<Argument>().Arg<Argument>()
                     .Ret<Argument>().Ret<Argument>().Ret<Argument>().Ret<Argument>());
CONJUGAX_HANDLER(semi_markov_mode, mode_handler, bind().Ret<Argument>());
CONJUGAX_HANDLER(semi_markov_sample, sample_handler, bind().Arg<Argument>().Ret<Argument>());

}  // namespace conjugax::discrete
