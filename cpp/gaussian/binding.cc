// The XLA handlers that chains/gaussian/kernels.py calls. Each takes (length, diagonal, lower, linear, ...).

#include "common/binding.h"

#include <vector>

#include "common/memory.h"
#include "common/threads.h"
#include "gaussian/moments.h"
#include "gaussian/sample.h"

namespace conjugax::gaussian {
namespace {

// One sequence's share of a call.
struct Sequence {
  const Blocks& blocks;
  const Threads& threads;
  int64_t steps;
  Band chain;
  std::vector<Place> extras, results;

  // The first three results, with zeros where the chain has no entry.
  Band result_band() const {
    const Band out{results[0], results[1], results[2], chain.dim, chain.lags, chain.length};
    out.trim(steps);
    return out;
  }

  Place result_path() const {
    (results[0] + chain.length * chain.dim).clear((steps - chain.length) * chain.dim);
    return results[0];
  }

  Summary smooth(const Band* out) const {
    return gaussian::smooth(blocks, chain, out, [&](auto task) { threads.for_each(2, task); });
  }

  void store(const Summary& summary) const {
    store(results.end()[-2], summary.log_determinant());
    store(results.end()[-1], summary.quadratic());
  }

  static void store(Place to, double x) {
    if (to.bytes == sizeof(float)) *reinterpret_cast<float*>(to.value) = x;
    else *reinterpret_cast<double*>(to.value) = x;
  }

  // Takes the last three extras as the chain's tangent, and has the results receive tangents, not values.
  void differentiate() {
    chain.diagonals.tangent = extras.end()[-3].value;
    chain.lowers.tangent = extras.end()[-2].value;
    chain.vectors.tangent = extras.end()[-1].value;
    for (Place& result : results) std::swap(result.value, result.tangent);
  }
};

void summary(Sequence& s) { s.store(s.smooth(nullptr)); }

void moments(Sequence& s) {
  const Band out = s.result_band();
  s.store(s.smooth(&out));
}

void moments_tangent(Sequence& s) {
  s.differentiate();
  const Band out = s.result_band();
  s.smooth(&out);
}

void forward_messages(Sequence& s) {
  const int64_t window = s.chain.lags * s.chain.dim;
  s.results[0].clear(s.steps * window * window);
  s.results[1].clear(s.steps * window);
  messages(s.blocks, s.chain, s.results[0], s.results[1]);
}

void draw(Sequence& s) { sample(s.blocks, s.chain, s.extras[0], s.result_path()); }

void draw_tangent(Sequence& s) {
  s.differentiate();
  draw(s);
}

void draw_cotangent(Sequence& s) { sample_cotangent(s.blocks, s.chain, s.extras[0], s.extras[1], s.result_band()); }

template <void (*Kernel)(Sequence&)>
ffi::Error for_each_sequence(ffi::ThreadPool pool, Argument length, Argument diagonal, Argument lower, Argument linear,
                             ffi::RemainingArgs extras, ffi::RemainingRets results) {
  const auto result = [&](std::size_t i) { return **results.get<Argument>(i); };
  for (std::size_t i = 0; i < results.size(); ++i) prefer_huge_pages(result(i).untyped_data(), result(i).size_bytes());

  const Batch batch(result(0), length.dimensions().size());
  const int64_t steps = extent(linear, -2), dim = extent(linear, -1), lags = extent(lower, -3);
  // The constant stands for the calls and waits that outweigh the arithmetic on small blocks.
  const Threads threads(pool, (2.0 * dim * dim * dim + 500) * (lags + 1) * (lags + 1) * steps * batch.size());
  const auto blocks = Blocks::of_size(dim);

  return with_float_type(linear, [&](auto number) {
    using T = decltype(number);
    threads.for_each(batch.size(), [&](int64_t index) {
      const auto place = [&](const Argument& buffer) {
        return Place{reinterpret_cast<char*>(batch.member<T>(buffer, index)), nullptr, sizeof(T)};
      };
      const int64_t real = std::clamp<int64_t>(*batch.member<int32_t>(length, index), 0, steps);
      const Band chain{place(diagonal), place(lower), place(linear), dim, lags, real, extent(lower, -4) == 1};
      Sequence s{*blocks, threads, steps, chain, {}, {}};
      for (std::size_t i = 0; i < extras.size(); ++i) s.extras.push_back(place(*extras.get<Argument>(i)));
      for (std::size_t i = 0; i < results.size(); ++i) s.results.push_back(place(result(i)));
      Kernel(s);
    });
  });
}

auto signature() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Argument>().Arg<Argument>().Arg<Argument>().Arg<Argument>()
      .RemainingArgs().RemainingRets();
}

}  // namespace

CONJUGAX_HANDLER(gaussian_summary, for_each_sequence<summary>, signature());
CONJUGAX_HANDLER(gaussian_moments, for_each_sequence<moments>, signature());
CONJUGAX_HANDLER(gaussian_moments_tangent, for_each_sequence<moments_tangent>, signature());
CONJUGAX_HANDLER(gaussian_messages, for_each_sequence<forward_messages>, signature());
CONJUGAX_HANDLER(gaussian_sample, for_each_sequence<draw>, signature());
CONJUGAX_HANDLER(gaussian_sample_tangent, for_each_sequence<draw_tangent>, signature());
CONJUGAX_HANDLER(gaussian_sample_cotangent, for_each_sequence<draw_cotangent>, signature());

}  // namespace conjugax::gaussian
