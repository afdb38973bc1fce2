// The XLA handlers that chains/gaussian/kernels.py calls. Each takes (length, diagonal, lower, linear, ...).

#include "common/binding.h"

#include <vector>

#include "common/groups.h"
#include "gaussian/moments.h"
#include "gaussian/sample.h"

namespace conjugax::gaussian {
namespace {

// The share of a call that belongs to one sequence, or to a group of them.
struct Share {
  const Blocks& blocks;
  const Threads& threads;
  int64_t steps, lags;
  bool shared;
  Lengths lengths;
  std::vector<Array> arguments, results;

  Place argument(int index) const { return {&arguments[index], lengths.all()}; }
  Place result(int index) const { return {&results[index], lengths.all()}; }

  Band chain() const {
    return {argument(0), argument(1), argument(2), &lengths, blocks.dim, lags, lengths.of[0], shared};
  }

  // The first three results, with zeros where the chain has no entry.
  Band result_band() const {
    const Band out{result(0), result(1), result(2), &lengths, blocks.dim, lags, lengths.of[0]};
    out.trim(steps);
    return out;
  }

  Place result_path() const {
    for (int lane = 0; lane < lengths.sequences; ++lane)
      (result(0).only(1u << lane) + lengths.of[lane] * blocks.dim).clear((steps - lengths.of[lane]) * blocks.dim);
    return result(0);
  }

  Summary smooth(const Band* out) const { return gaussian::smooth(threads, blocks, chain(), out); }

  void store(const Summary& summary) const {
    for (int lane = 0; lane < lengths.sequences; ++lane) {
      store(results.end()[-2], lane, summary.log_determinant(lane));
      store(results.end()[-1], lane, summary.quadratic(lane));
    }
  }

  static void store(const Array& to, int lane, double x) {
    if (to.bytes == sizeof(float)) *reinterpret_cast<float*>(to.value[lane]) = x;
    else *reinterpret_cast<double*>(to.value[lane]) = x;
  }

  // Takes the last three arguments as the chain's tangent, and has the results receive tangents, not values.
  void differentiate() {
    for (int part = 0; part < 3; ++part)
      std::copy_n(arguments.end()[part - 3].value, kMostLanes, arguments[part].tangent);
    for (Array& result : results) std::swap(result.value, result.tangent);
  }
};

void summary(Share& s) { s.store(s.smooth(nullptr)); }

void moments(Share& s) {
  const Band out = s.result_band();
  s.store(s.smooth(&out));
}

void moments_tangent(Share& s) {
  s.differentiate();
  const Band out = s.result_band();
  s.smooth(&out);
}

void forward_messages(Share& s) {
  const int64_t window = s.lags * s.blocks.dim;
  s.result(0).clear(s.steps * window * window);
  s.result(1).clear(s.steps * window);
  messages(s.blocks, s.chain(), s.result(0), s.result(1));
}

void draw(Share& s) { sample(s.blocks, s.chain(), s.argument(3), s.result_path()); }

void draw_tangent(Share& s) {
  s.differentiate();
  draw(s);
}

void draw_cotangent(Share& s) { sample_cotangent(s.blocks, s.chain(), s.argument(3), s.argument(4), s.result_band()); }

void share_out(const Call& call, void (*kernel)(Share&)) {
  const Buffer &length = call.arguments[0], &lower = call.arguments[2], &linear = call.arguments[3];
  const Batch batch(call.results[0], length.rank);
  const int64_t steps = linear.extent(-2), dim = linear.extent(-1), lags = lower.extent(-3);
  const int bytes = linear.holds_doubles() ? sizeof(double) : sizeof(float);
  // The constant stands for the calls and waits that outweigh the arithmetic on small blocks.
  const Threads threads(call.pool, (2.0 * dim * dim * dim + 500) * (lags + 1) * (lags + 1) * steps * batch.size());
  const auto for_one = Blocks::for_one(dim), for_group = Blocks::for_group(dim);

  const int64_t kind = for_group ? 0 : -1;
  std::vector<Candidate> sequences(batch.size());
  for (int64_t index = 0; index < batch.size(); ++index)
    sequences[index] = {index, batch.length(length, index, steps), kind};
  // The larger the blocks, the less a group gains, and the more groups it takes to be worth leaving cores idle.
  const std::vector<Group> groups = form_groups(sequences, kMostLanes, (dim <= 4 ? 2 : 4) * kMostLanes);

  threads.for_each(groups.size(), [&](int64_t task) {
    const Group group = groups[task];
    const auto arrays = [&](const std::vector<Buffer>& buffers, std::size_t first) {
      std::vector<Array> arrays(buffers.size() - first, {{}, {}, bytes});
      for (std::size_t i = first; i < buffers.size(); ++i)
        for (int lane = 0; lane < group.size; ++lane)
          arrays[i - first].value[lane] =
              static_cast<char*>(buffers[i].data) + batch.offset(buffers[i], group.members[lane].index) * bytes;
      return arrays;
    };
    Lengths lengths{{}, group.size};
    for (int lane = 0; lane < group.size; ++lane) lengths.of[lane] = group.members[lane].length;
    Share share{group.size > 1 ? *for_group : *for_one, threads, steps, lags, lower.extent(-4) == 1, lengths,
                arrays(call.arguments, 1), arrays(call.results, 0)};
    kernel(share);
  });
}

template <void (*Kernel)(Share&)>
void for_each_share(const Call& call) {
  share_out(call, Kernel);
}

}  // namespace

CONJUGAX_HANDLER(gaussian_summary, for_each_share<summary>)
CONJUGAX_HANDLER(gaussian_moments, for_each_share<moments>)
CONJUGAX_HANDLER(gaussian_moments_tangent, for_each_share<moments_tangent>)
CONJUGAX_HANDLER(gaussian_messages, for_each_share<forward_messages>)
CONJUGAX_HANDLER(gaussian_sample, for_each_share<draw>)
CONJUGAX_HANDLER(gaussian_sample_tangent, for_each_share<draw_tangent>)
CONJUGAX_HANDLER(gaussian_sample_cotangent, for_each_share<draw_cotangent>)

}  // namespace conjugax::gaussian
