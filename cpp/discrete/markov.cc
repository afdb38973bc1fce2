// XLA handlers for DiscreteChain.

#include <tuple>

#include "common/groups.h"
#include "discrete/curvature.h"
#include "discrete/lanes.h"
#include "discrete/member.h"
#include "discrete/queries.h"

namespace conjugax::discrete {
namespace {

constexpr bool kUsesLanes = !simd::kLastResort;
// From this many vectors of states, one sequence keeps the multipliers as busy as a group would.
constexpr int kTooManyVectors = 4;
// Fewer sequences than this do better on a core each. The more states, the less a group gains, and the more it takes.
constexpr int kFewestInLanes = 16;

struct Inputs {
  Buffer initial, transition, evidence, length;

  int states() const { return evidence.extent(-1); }
  bool varying() const { return transition.rank > evidence.rank; }

  template <class T>
  Chain<T> chain(const Member<T>& member) const {
    return {member(initial), member(transition), member(evidence), member.length, varying()};
  }

  // Calls query(member, states, chain) for every sequence.
  template <class Query>
  void for_each(Pool& pool, const Buffer& result, Query query) const {
    for_each_member(pool, evidence, length, states() + 64, result, [&](auto member) {
      query(member, States<typename decltype(member)::T>(states()), chain(member));
    });
  }

  // Where a member's marginals and counts go, or their changes.
  template <class T>
  std::pair<T*, T*> outputs(const Member<T>& member, const Buffer& marginals, const Buffer& counts) const {
    const int64_t count = states(), steps = varying() && member.length ? member.length - 1 : 0;
    return {member.output(marginals, member.length * count), member.output(counts, steps * count * count)};
  }
};

// The log normalisers of a batch, and its moments if there are buffers for them.
template <class T>
class Smoothing {
 public:
  Smoothing(Pool& pool, const Inputs& inputs, const Buffer& total, const Buffer* marginals, const Buffer* counts)
      : inputs_(inputs), total_(total), marginals_(marginals), counts_(counts),
        members_(pool, inputs.evidence, inputs.length, inputs.states() + 64, total) {}

  void run() const {
    std::vector<Candidate> sequences = candidates();
    const int fewest = std::max(kFewestInLanes, kLanes<T> * simd::vectors_for<T>(inputs_.states()));
    const std::vector<Group> groups = form_groups(sequences, kLanes<T>, fewest);
    members_.threads.for_each(groups.size(), [&](int64_t task) {
      if constexpr (kUsesLanes)
        if (groups[task].size > 1) return together(groups[task]);
      alone(groups[task].members->index);
    });
  }

 private:
  // Neighbours with equal transitions are of one kind. The engine gives each sequence a copy of its own.
  std::vector<Candidate> candidates() const {
    const int states = inputs_.states();
    const bool eligible = kUsesLanes && members_.batch.size() >= kFewestInLanes && states < kTooManyVectors * kLanes<T>;
    std::vector<Candidate> sequences(members_.batch.size());
    const T* shared = nullptr;
    int64_t kind = -1;
    for (int64_t index = 0; index < members_.batch.size(); ++index) {
      const Chain<T> chain = inputs_.chain(members_[index]);
      sequences[index] = {index, chain.length, -1};
      if (!eligible || chain.length < 2) continue;
      if (!shared || std::memcmp(shared, chain.transition, sizeof(T) * states * states)) {
        shared = chain.transition;
        kind = mixes(states, chain) ? index : -1;
      }
      sequences[index].kind = kind;
    }
    return sequences;
  }

  __attribute__((noinline)) void alone(int64_t index) const {
    const Member<T> member = members_[index];
    const Chain<T> chain = inputs_.chain(member);
    const auto out = marginals_ ? inputs_.outputs(member, *marginals_, *counts_) : std::pair<T*, T*>();
    T& total = *member.output(total_, 0);
    if (chain.length) total = moments(member.threads, States<T>(inputs_.states()), chain, out.first, out.second);
  }

  void together(Group group) const {
    LaneChains<T> lanes{inputs_.states(), {}, {}, {}};
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const Member<T> member = members_[group.members[std::min(lane, group.size - 1)].index];
      lanes.chains[lane] = inputs_.chain(member);
      if (marginals_)
        std::tie(lanes.marginals[lane], lanes.counts[lane]) = inputs_.outputs(member, *marginals_, *counts_);
    }
    double totals[kLanes<T>];
    sweep_lanes(members_.threads, lanes, totals);
    for (int lane = 0; lane < group.size; ++lane) {
      const int64_t index = group.members[lane].index;
      if (std::isfinite(totals[lane])) *members_[index].output(total_, 1) = totals[lane];
      else alone(index);  // which knows what to write for bad input, and where there is no path
    }
  }

  const Inputs& inputs_;
  const Buffer &total_, *const marginals_, *const counts_;
  const Members<T> members_;
};

void log_normalizer_handler(Pool& pool, Buffer initial, Buffer transition, Buffer evidence, Buffer length,
                            Buffer total) {
  const Inputs inputs{initial, transition, evidence, length};
  with_float_type(evidence, [&](auto zero) { Smoothing<decltype(zero)>(pool, inputs, total, nullptr, nullptr).run(); });
}

void moments_handler(Pool& pool, Buffer initial, Buffer transition, Buffer evidence, Buffer length, Buffer marginals,
                     Buffer counts, Buffer total) {
  const Inputs inputs{initial, transition, evidence, length};
  with_float_type(evidence,
                  [&](auto zero) { Smoothing<decltype(zero)>(pool, inputs, total, &marginals, &counts).run(); });
}

void curvature_handler(Pool& pool, Buffer initial, Buffer transition, Buffer evidence, Buffer length,
                       Buffer along_initial, Buffer along_transition, Buffer along_evidence, Buffer marginals,
                       Buffer counts) {
  const Inputs inputs{initial, transition, evidence, length};
  const Inputs direction{along_initial, along_transition, along_evidence, length};
  for_each_member(pool, evidence, length, 8.0 * (inputs.states() + 64), marginals, [&](auto member) {
    using T = typename decltype(member)::T;
    const auto [nodes, pairs] = inputs.outputs(member, marginals, counts);
    if (member.length == 0) return;
    Curvature<T>(States<T>(inputs.states()), inputs.chain(member), direction.chain(member)).run(nodes, pairs);
  });
}

void filter_handler(Pool& pool, Buffer initial, Buffer transition, Buffer evidence, Buffer length, Buffer filtered,
                    Buffer predicted, Buffer total) {
  Inputs{initial, transition, evidence, length}.for_each(pool, total, [&](auto member, auto states, auto chain) {
    const int64_t used = chain.length * states.count();
    auto *after = member.output(filtered, used), *before = member.output(predicted, used);
    *member.output(total, 1) = chain.length ? filter_frames(states, chain, after, before) : 0;
  });
}

void mode_handler(Pool& pool, Buffer initial, Buffer transition, Buffer evidence, Buffer length, Buffer path) {
  Inputs{initial, transition, evidence, length}.for_each(pool, path, [&](auto member, auto states, auto chain) {
    int32_t* labels = member.template output<int32_t>(path, chain.length);
    if (chain.length) mode(member.threads, states, chain, labels);
  });
}

void sample_handler(Pool& pool, Buffer initial, Buffer transition, Buffer evidence, Buffer length, Buffer uniforms,
                    Buffer path) {
  Inputs{initial, transition, evidence, length}.for_each(pool, path, [&](auto member, auto states, auto chain) {
    int32_t* labels = member.template output<int32_t>(path, chain.length);
    if (chain.length) sample(member.threads, states, chain, member(uniforms), labels);
  });
}

}  // namespace

CONJUGAX_HANDLER(markov_log_normalizer, log_normalizer_handler)
CONJUGAX_HANDLER(markov_moments, moments_handler)
CONJUGAX_HANDLER(markov_curvature, curvature_handler)
CONJUGAX_HANDLER(markov_filter, filter_handler)
CONJUGAX_HANDLER(markov_mode, mode_handler)
CONJUGAX_HANDLER(markov_sample, sample_handler)

}  // namespace conjugax::discrete
