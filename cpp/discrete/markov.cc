// XLA handlers for DiscreteChain.

#include "discrete/curvature.h"
#include "discrete/member.h"
#include "discrete/queries.h"

namespace conjugax::discrete {
namespace {

struct Inputs {
  ffi::ThreadPool& pool;
  Argument initial, transition, evidence, length;

  // Calls query(member, states, chain) for every sequence, with code specialised for few states.
  template <class Query>
  ffi::Error for_each(std::initializer_list<Result> results, Query query) const {
    const int count = extent(evidence, -1);
    const bool varying = transition.dimensions().size() > evidence.dimensions().size();
    return for_each_member(pool, evidence, length, count + 64, results, [&](auto member) {
      using T = typename decltype(member)::T;
      const Chain<T> chain{member(initial), member(transition), member(evidence), member.length, varying};
      // Each size takes seconds to compile.
      constexpr int kMost = simd::kLastResort ? 2 : simd::kBytes < 64 && sizeof(T) == 4 ? 4 : 3;
      if (simd::vectors_for<T>(count) > kMost) return query(member, States<T, 0>(count), chain);
      simd::with_constant<kMost>(simd::vectors_for<T>(count), [&](auto vectors) {
        query(member, States<T, decltype(vectors)::value>(count), chain);
      });
    });
  }
};

ffi::Error log_normalizer_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument evidence,
                                  Argument length, Result total) {
  const Inputs inputs{pool, initial, transition, evidence, length};
  return inputs.for_each({total}, [&](auto member, auto states, auto chain) {
    *member.output(total, 1) = chain.length ? log_normalizer(member.threads, states, chain) : 0;
  });
}

ffi::Error filter_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument evidence,
                          Argument length, Result filtered, Result predicted, Result total) {
  const Inputs inputs{pool, initial, transition, evidence, length};
  return inputs.for_each({filtered, predicted}, [&](auto member, auto states, auto chain) {
    const int64_t used = chain.length * states.count();
    auto *after = member.output(filtered, used), *before = member.output(predicted, used);
    *member.output(total, 1) = chain.length ? filter_frames(states, chain, after, before) : 0;
  });
}

ffi::Error moments_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument evidence,
                           Argument length, Result marginals, Result counts, Result total) {
  const Inputs inputs{pool, initial, transition, evidence, length};
  return inputs.for_each({marginals, counts}, [&](auto member, auto states, auto chain) {
    const int64_t count = states.count(), steps = chain.varying && chain.length ? chain.length - 1 : 0;
    auto *nodes = member.output(marginals, chain.length * count), *pairs = member.output(counts, steps * count * count);
    *member.output(total, 1) = chain.length ? moments(member.threads, states, chain, nodes, pairs) : 0;
  });
}

ffi::Error mode_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument evidence,
                        Argument length, Result path) {
  const Inputs inputs{pool, initial, transition, evidence, length};
  return inputs.for_each({path}, [&](auto member, auto states, auto chain) {
    int32_t* labels = member.template output<int32_t>(path, chain.length);
    if (chain.length) mode(member.threads, states, chain, labels);
  });
}

ffi::Error sample_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument evidence,
                          Argument length, Argument uniforms, Result path) {
  const Inputs inputs{pool, initial, transition, evidence, length};
  return inputs.for_each({path}, [&](auto member, auto states, auto chain) {
    int32_t* labels = member.template output<int32_t>(path, chain.length);
    if (chain.length) sample(member.threads, states, chain, member(uniforms), labels);
  });
}

ffi::Error curvature_handler(ffi::ThreadPool pool, Argument initial, Argument transition, Argument evidence,
                             Argument length, Argument along_initial, Argument along_transition,
                             Argument along_evidence, Result marginals, Result counts) {
  const int64_t count = extent(evidence, -1);
  const bool varying = transition.dimensions().size() > evidence.dimensions().size();
  return for_each_member(pool, evidence, length, 8.0 * (count + 64), {marginals, counts}, [&](auto member) {
    using T = typename decltype(member)::T;
    const int64_t steps = varying && member.length ? member.length - 1 : 0;
    T *nodes = member.output(marginals, member.length * count), *pairs = member.output(counts, steps * count * count);
    if (!member.length) return;
    const Chain<T> chain{member(initial), member(transition), member(evidence), member.length, varying};
    const Chain<T> along{member(along_initial), member(along_transition), member(along_evidence), member.length, varying};
    Curvature<T>(States<T, 0>(count), chain, along).run(nodes, pairs);
  });
}

auto bind() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Argument>().Arg<Argument>().Arg<Argument>().Arg<Argument>();
}

}  // namespace

CONJUGAX_HANDLER(markov_log_normalizer, log_normalizer_handler, bind().Ret<Argument>());
CONJUGAX_HANDLER(markov_filter, filter_handler, bind().Ret<Argument>().Ret<Argument>().Ret<Argument>());
CONJUGAX_HANDLER(markov_moments, moments_handler, bind().Ret<Argument>().Ret<Argument>().Ret<Argument>());
CONJUGAX_HANDLER(markov_curvature, curvature_handler,
                 bind().Arg<Argument>().Arg<Argument>().Arg<Argument>().Ret<Argument>().Ret<Argument>());
CONJUGAX_HANDLER(markov_mode, mode_handler, bind().Ret<Argument>());
CONJUGAX_HANDLER(markov_sample, sample_handler, bind().Arg<Argument>().Ret<Argument>());

}  // namespace conjugax::discrete
