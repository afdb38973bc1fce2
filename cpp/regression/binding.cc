// XLA handlers for energy/factors/regression.py. Frames are shared out by their number alone, so that no result
// depends on the number of threads.

#include "common/binding.h"

#include <functional>
#include <memory>

#include "regression/distances.h"
#include "regression/gram.h"

namespace conjugax::regression {
namespace {

// Calls take(first frame, frames) on the blocks that make up one of `parts` nearly equal parts.
template <class Take>
void for_each_block(int64_t frames, int block, int64_t part, int64_t parts, Take take) {
  const int64_t blocks = (frames + block - 1) / block;
  for (int64_t index = blocks * part / parts; index < blocks * (part + 1) / parts; ++index)
    take(index * block, std::min<int64_t>(block, frames - index * block));
}

void distances_handler(Pool& pool, Buffer projector, Buffer rows, Buffer result) {
  const Batch batch(result, result.rank - 2);
  const int states = projector.extent(-3), outputs = projector.extent(-2), size = projector.extent(-1);
  const int64_t frames = rows.extent(-2), parts = frames / 512 + 1;
  const Threads threads(pool, 0.5 * result.size * outputs * size);
  with_float_type(rows, [&](auto zero) {
    using T = decltype(zero);
    threads.for_each(batch.size() * parts, [&](int64_t task) {
      const int64_t member = task / parts;
      Distances<T> distances({batch.member<T>(projector, member), states, outputs, size});
      const T* const from = batch.member<T>(rows, member);
      T* const to = batch.member<T>(result, member);
      for_each_block(frames, distances.kFrames, task % parts, parts,
                     [&](int64_t first, int count) { distances(from + first * size, count, to + first * states); });
    });
  });
}

template <class T, class Sum>
void unpack(const std::vector<std::unique_ptr<Gram<T>>>& parts, int states, int size, Sum* out) {
  std::vector<double> total(size * (size + 1) / 2);
  for (int k = 0; k < states; ++k, out += size * size) {
    std::fill(total.begin(), total.end(), 0);
    for (const auto& part : parts)
      std::transform(total.begin(), total.end(), part->packed(k), total.begin(), std::plus());
    for (int i = 0, entry = 0; i < size; ++i)
      for (int j = i; j < size; ++j) out[i * size + j] = out[j * size + i] = total[entry++];
  }
}

// For each state, a term so small that all such together are under 1/16 of a rounding of the state's weight.
template <class T>
std::vector<T> negligible_weights(const Threads& threads, Frames<T> frames, int64_t count, int64_t parts) {
  std::vector<std::vector<double>> totals(parts);
  threads.for_each(parts, [&](int64_t part) {
    totals[part].resize(frames.states);
    for_each_block(count, Gram<T>::kFrames, part, parts,
                   [&](int64_t first, int taken) { frames.from(first).weigh(taken, totals[part].data()); });
  });
  std::vector<T> negligible(frames.states);
  for (const auto& part : totals)
    for (int k = 0; k < frames.states; ++k) negligible[k] += part[k] / count * std::numeric_limits<T>::epsilon() / 16;
  return negligible;
}

// The result may be wider than the rows.
void gram_handler(Pool& pool, Buffer rows, Buffer shares, Buffer weights, Buffer result) {
  const Batch batch(result, result.rank - 3);
  const int states = shares.extent(-1), size = rows.extent(-1);
  // Each part has totals of its own, so large totals get few parts.
  const int64_t count = rows.extent(-2), entries = std::max<int64_t>(1, int64_t{states} * size * size);
  const int64_t parts = std::min(count / 1024 + 1, 2 * std::clamp<int64_t>((1 << 20) / entries, 1, 32));
  const Threads threads(pool, 0.5 * result.size * count);
  with_float_type(rows, [&](auto zero) {
    using T = decltype(zero);
    threads.for_each(batch.size(), [&](int64_t member) {
      const auto of = [&](const Buffer& argument) { return batch.member<T>(argument, member); };
      const Frames<T> frames{of(rows), of(shares), of(weights), states, size};
      const std::vector<T> negligible = negligible_weights(threads, frames, count, parts);
      std::vector<std::unique_ptr<Gram<T>>> grams(parts);
      threads.for_each(parts, [&](int64_t part) {
        grams[part] = std::make_unique<Gram<T>>(states, size, negligible.data());
        for_each_block(count, Gram<T>::kFrames, part, parts,
                       [&](int64_t first, int taken) { grams[part]->add(frames.from(first), taken); });
      });
      if (result.holds_doubles()) unpack(grams, states, size, batch.member<double>(result, member));
      else unpack(grams, states, size, batch.member<float>(result, member));
    });
  });
}

}  // namespace

CONJUGAX_HANDLER(regression_distances, distances_handler)
CONJUGAX_HANDLER(regression_gram, gram_handler)

}  // namespace conjugax::regression
