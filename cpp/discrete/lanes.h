// The scaled recursion of `mixing.h` on a group of sequences that share their transitions, one in each lane. A step
// is then a product of two matrices.
//
// All run for as long as the longest. Past its own end a sequence has no evidence and keeps its state, which changes
// nothing, whichever way the sweep runs.
#pragma once

#include <array>
#include <cmath>
#include <memory>
#include <vector>

#include "common/lanes.h"
#include "common/threads.h"
#include "discrete/mixing.h"

namespace conjugax::discrete {

// The longest is first. A lane that would be empty repeats another, and so writes the same numbers to the same place.
template <class T>
struct LaneChains {
  int states;
  Chain<T> chains[kLanes<T>];
  T *marginals[kLanes<T>], *counts[kLanes<T>];  // null if only the log normalisers are wanted
};

// Sums of left(i) · right(j) over the steps, in each lane: in T over some blocks of steps, then in double.
template <class T>
class LaneCounts {
 public:
  using V = Vec<T>;
  static constexpr int kBlock = 32;

  // States are taken in pairs, so the rows are padded to an even length.
  explicit LaneCounts(int states)
      : states_(states), stride_(states + states % 2), tiles_(states), left_(kBlock * stride_),
        right_(kBlock * stride_), recent_(stride_ * states), totals_(states * states * kLanes<T>) {
    std::fill_n(left_.data(), kBlock * stride_, V{});
    std::fill_n(recent_.data(), stride_ * states, V{});
  }

  V* left(int step) const { return &left_[step * stride_]; }
  V* right(int step) const { return &right_[step * stride_]; }

  __attribute__((noinline)) void add_block(int steps, bool last) {
    const int states = states_, stride = stride_;
    tiles_.for_each([&](int first, auto width) __attribute__((always_inline)) {
      constexpr int kWidth = decltype(width)::value;
      for (int i = 0; i < states; i += 2) {
        V upper[kWidth] = {}, lower[kWidth] = {};
        const V *left = &left_[i], *right = &right_[first];
        for (int s = 0; s < steps; ++s, left += stride, right += stride) {
#pragma GCC unroll 8
          for (int j = 0; j < kWidth; ++j) {
            const V shared = simd::in_register(right[j]);
            upper[j] += left[0] * shared;
            lower[j] += left[1] * shared;
          }
        }
        V* const sums = &recent_[i * states + first];
#pragma GCC unroll 8
        for (int j = 0; j < kWidth; ++j) {
          sums[j] += upper[j];
          sums[states + j] += lower[j];
        }
      }
    });
    if (++blocks_ % kBlock && !last) return;
    for (int n = 0; n < states * states; ++n) simd::accumulate(&totals_[n * kLanes<T>], std::exchange(recent_[n], V{}));
  }

  double operator()(int i, int j, int lane) const { return totals_[(i * states_ + j) * kLanes<T> + lane]; }

 private:
  const int states_, stride_;
  const simd::Tiles<6> tiles_;
  Scratch<V> left_, right_, recent_;
  std::vector<double> totals_;
  int64_t blocks_ = 0;
};

// A sweep over the whole group. As `Scaled` does, it stops half way until the one from the other end has got there.
template <class T>
class LaneSweep {
 public:
  using V = Vec<T>;
  using Ints = simd::Ints<T>;

  LaneSweep(const LaneChains<T>& group, bool reversed)
      : table(States<T>(group.states), group.states), group_(group), states_(group.states), reversed_(reversed),
        frames_(group.chains[0].length), half_((frames_ + reversed) / 2), tiles_(states_), panels_(states_ * states_),
        block_(kBlock * states_), prior_(states_), weights_(states_) {
    for (int lane = 0; lane < kLanes<T>; ++lane) lengths_[lane] = group.chains[lane].length;
    table.read(group.chains[0].transition, reversed);
    T* entry = panels_.data();
    tiles_.for_each_size([&](int first, int height) {
      for (int i = 0; i < states_; ++i) entry = std::copy_n(scalars(table.linear[i]) + first, height, entry);
    });
  }

  // Runs the first half. Each frame's weights, its evidence included, wait in the marginals if there are any.
  void run() {
    const int states = states_;
    V *const prior = prior_.data(), *const weights = weights_.data();
    std::fill_n(prior, states, splat(kUnit));
    for (int64_t begin = 0; begin < half_; begin += kBlock) {
      const int size = read(begin, half_);
      for (int64_t s = begin; s < begin + size; ++s) {
        if (s > 0) predict(s);
        V* const frame = row(s);
        for (int k = 0; k < states; ++k) weights[k] = frame[k] *= prior[k];
      }
      if (group_.marginals[0]) simd::unlace<T>(marginals().data(), block_.data(), size * states);
    }
    if (!reversed_) predict(half_);
  }

  // A lane's log normaliser, from the forward sweep. If it is not finite, nothing else in that lane is valid.
  double join(const LaneSweep& other, int lane) const {
    double meeting = 0;
    for (int k = 0; k < states_; ++k) meeting += double{prior_[k][lane] / kUnit} * (other.weights_[k][lane] / kUnit);
    const double shifts = (lengths_[lane] - 1) * double{table.shift};
    return log_scale(lane) + other.log_scale(lane) + shifts + std::log(meeting);
  }

  // Runs the second half, and replaces the other sweep's weights with the marginals.
  void smooth(LaneCounts<T>& counts) {
    const int states = states_;
    V *const prior = prior_.data(), *const weights = weights_.data();
    const Scratch<V> others(kBlock * states);
    for (int64_t begin = half_; begin < frames_; begin += kBlock) {
      const int size = read(begin, frames_);
      simd::interlace<T, T>(others.data(), marginals().data(), size * states);
      for (int64_t s = begin; s < begin + size; ++s) {
        V *const frame = row(s), *const left = counts.left(s - begin), *const right = counts.right(s - begin);
        const V* const other = others.data() + (frame - block_.data());
        const V scale = predict(s);
        // Both sweeps take the step across the middle, and one of them counts it.
        const V counted = reversed_ && s == half_ ? V{} : moves(s) ? scale : V{};
        const V total = sum([&](int k) { return prior[k] * other[k]; });
        const V share = is_real(frame_of(s)) ? 1 / total : V{};
        for (int k = 0; k < states; ++k) {
          const V before = prior[k], after = other[k] * share;
          left[k] = weights[k] * counted;
          right[k] = after;
          weights[k] = before * frame[k];
          frame[k] = before * after;
        }
      }
      simd::unlace<T>(marginals().data(), block_.data(), size * states);
      counts.add_block(size, begin + size == frames_);
    }
  }

  Table<T> table;

 private:
  static constexpr int kBlock = LaneCounts<T>::kBlock;
  static constexpr T kUnit = simd::power_of_two<T>(kHeadroom<T>);

  int64_t frame_of(int64_t position) const { return reversed_ ? frames_ - 1 - position : position; }
  Ints is_real(int64_t frame) const { return lengths_ > simd::Lane<Ints>(frame); }
  // The lanes in which the step into a position is real.
  Ints moves(int64_t position) const { return is_real(frame_of(position) + reversed_); }

  double log_scale(int lane) const { return peaks_[lane] + doublings_[lane] * simd::kLog2; }

  V* row(int64_t position) const { return &block_[(frame_of(position) - first_) * states_]; }

  std::array<T*, kLanes<T>> marginals() const {
    std::array<T*, kLanes<T>> places;
    for (int lane = 0; lane < kLanes<T>; ++lane) places[lane] = group_.marginals[lane] + first_ * states_;
    return places;
  }

  // The processor's own prefetching loses track of so many streams.
  CONJUGAX_INLINE void prefetch(int64_t position) const {
    if (position >= frames_) return;
    constexpr int kLine = 64 / sizeof(T);
    const int64_t begin = frame_of(position) * states_;
    for (int64_t n = (begin + kLine - 1) & -kLine; n < begin + states_; n += kLine) {
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        __builtin_prefetch(group_.chains[lane].evidence + n, 0, 2);
        if (group_.marginals[0]) __builtin_prefetch(group_.marginals[lane] + n, 0, 2);
      }
    }
  }

  template <class Term>
  CONJUGAX_INLINE V sum(Term term) const {
    V even{}, odd = states_ % 2 ? term(states_ - 1) : V{};
    for (int k = 0; k + 1 < states_; k += 2) {
      even += term(k);
      odd += term(k + 1);
    }
    return even + odd;
  }

  // Fills the block with the likelihoods of the positions from `begin`, up to `end` at most, and returns how many.
  __attribute__((noinline)) int read(int64_t begin, int64_t end) {
    const int states = states_, size = std::min<int64_t>(kBlock, end - begin);
    first_ = frame_of(reversed_ ? begin + size - 1 : begin);
    const T* evidence[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) evidence[lane] = group_.chains[lane].evidence + first_ * states;
    V* const block = block_.data();
    simd::interlace<T, T>(block, evidence, size * states);
    if (first_ == 0 && !reversed_) add_initial(block);
    for (int t = 0; t < size; ++t) {
      V* const frame = block + t * states;
      if (const Ints real = is_real(first_ + t); !real[kLanes<T> - 1])
        for (int k = 0; k < states; ++k) frame[k] = real ? frame[k] : V{};
      V peak = frame[0], check = peak;
      for (int k = 1; k < states; ++k) {
        peak = simd::max(peak, frame[k]);
        check += frame[k];
      }
      for (int k = 0; k < states; ++k) frame[k] = simd::exp_of_negative<T>(frame[k] - peak);
      simd::accumulate(peaks_, check == check ? peak : check);  // The maximum passes over NaN, and the sum does not.
    }
    return size;
  }

  // The initial potentials may span any range. Shifting first keeps their digits beside huge evidence.
  void add_initial(V* frame) {
    const T* from[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) from[lane] = group_.chains[lane].initial;
    V* const initial = weights_.data();
    simd::interlace<T, T>(initial, from, states_);
    V shift = splat(-kInfinity<T>), peak = shift;
    for (int k = 0; k < states_; ++k) shift = simd::max(shift, initial[k]);
    for (int k = 0; k < states_; ++k) peak = simd::max(peak, frame[k] + (initial[k] -= shift));
    for (int k = 0; k < states_; ++k) frame[k] = frame[k] - peak + initial[k];
    simd::accumulate(peaks_, shift);
    simd::accumulate(peaks_, peak);
  }

  // prior = scale · weights · transition, and returns the scale.
  __attribute__((noinline)) V predict(int64_t position) {
    const int states = states_;
    const V* const weights = weights_.data();
    V* const prior = prior_.data();
    const V scale = unit_scale<T>(sum([&](int k) { return weights[k]; }));
    const T* entries = panels_.data();
    prefetch(position + kBlock);
    tiles_.for_each([&](int first, auto height) __attribute__((always_inline)) {
      constexpr int kHeight = decltype(height)::value;
      V sums[kHeight] = {};
      for (int i = 0; i < states; ++i, entries += kHeight) {
#pragma GCC unroll 16
        for (int j = 0; j < kHeight; ++j) sums[j] += weights[i] * entries[j];
      }
#pragma GCC unroll 16
      for (int j = 0; j < kHeight; ++j) prior[first + j] = sums[j] * scale;
    });
    if (const Ints moving = moves(position); !moving[kLanes<T> - 1])
      for (int k = 0; k < states; ++k) prior[k] = moving ? prior[k] : weights[k] * scale * kUnit;
    const Ints doublings = simd::kExponentBias<T> - kHeadroom<T> - simd::exponent_field<T>(scale);
    simd::accumulate(doublings_, simd::to_float<T>(doublings));
    return scale;
  }

  const LaneChains<T>& group_;
  const int states_;
  const bool reversed_;
  const int64_t frames_, half_;
  const simd::Tiles<13> tiles_;
  Scratch<T> panels_;  // the table's columns, a tile after another
  Scratch<V> block_, prior_, weights_;
  int64_t first_ = 0;  // the block's earliest frame
  Ints lengths_;
  double peaks_[kLanes<T>] = {}, doublings_[kLanes<T>] = {};
};

// Writes each lane's log normaliser to `totals`, and its moments if they are wanted.
template <class T>
void sweep_lanes(const Threads& threads, const LaneChains<T>& group, double* totals) {
  std::unique_ptr<LaneSweep<T>> sweeps[2];
  threads.for_each(2, [&](int64_t half) {
    sweeps[half] = std::make_unique<LaneSweep<T>>(group, half);
    sweeps[half]->run();
  });
  for (int lane = 0; lane < kLanes<T>; ++lane) totals[lane] = sweeps[0]->join(*sweeps[1], lane);
  if (!group.marginals[0]) return;

  std::unique_ptr<LaneCounts<T>> sums[2];
  threads.for_each(2, [&](int64_t half) {
    sums[half] = std::make_unique<LaneCounts<T>>(group.states);
    sweeps[half]->smooth(*sums[half]);
  });
  for (int from = 0; from < group.states; ++from) {
    const T* transition = scalars(sweeps[0]->table.linear[from]);
    for (int to = 0; to < group.states; ++to)
      for (int lane = 0; lane < kLanes<T>; ++lane)
        group.counts[lane][from * group.states + to] =
            transition[to] * ((*sums[0])(from, to, lane) + (*sums[1])(to, from, lane));
  }
}

}  // namespace conjugax::discrete
