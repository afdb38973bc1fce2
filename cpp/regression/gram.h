// Each state's weighted sum of the rows' outer products. A block's products are formed once, as packed upper
// triangles, and each state then adds up those of the frames that it has a share in. That runs near the
// processor's peak when every state has a share in every frame, and takes far less when few do.
#pragma once

#include <algorithm>
#include <vector>

#include "common/memory.h"
#include "common/simd.h"

namespace conjugax::regression {

using simd::kLanes;
using simd::Vec;

// Frame t counts towards state k with weight weights[t] · shares[t, k].
template <class T>
struct Frames {
  const T *rows, *shares, *weights;
  int states, size;

  Frames from(int64_t first) const {
    return {rows + first * size, shares + first * states, weights + first, states, size};
  }

  // Adds the sizes of the first `count` frames' weights to each state's total.
  void weigh(int count, double* totals) const {
    for (int first = 0; first < states; first += kLanes<T>) {
      Vec<T> sum{};
      for (int t = 0; t < count; ++t) sum += magnitudes(t, first, weights[t]);
      for (int k = first; k < std::min(states, first + kLanes<T>); ++k) totals[k] += sum[k - first];
    }
  }

  // |factor · shares[t]|, for one vector of states.
  CONJUGAX_INLINE Vec<T> magnitudes(int t, int first, T factor) const {
    const Vec<T> x = factor * part(shares + int64_t{t} * states, first, states);
    return simd::max(-x, x);
  }

  // A bound on the frame's weighted products. A Student-t outlier has a tiny weight, and products that matter.
  CONJUGAX_INLINE T reach(int t) const {
    Vec<T> squares{};
    for (int first = 0; first < size; first += kLanes<T>) {
      const Vec<T> x = part(rows + int64_t{t} * size, first, size);
      squares += x * x;
    }
    return weights[t] * simd::sum_across(squares)[0];
  }

  static CONJUGAX_INLINE Vec<T> part(const T* row, int first, int count) {
    return count - first < kLanes<T> ? simd::load_first<T>(row + first, count - first, 0) : simd::load(row + first);
  }
};

template <class T>
class Gram {
 public:
  // Frames whose products are summed in T before they join the totals in double. Each has a bit in a mask.
  static constexpr int kFrames = 64;

  // A state passes over the frames whose terms are no further from zero than its entry of `negligible`.
  Gram(int states, int size, const T* negligible)
      : states_(states), size_(size), vectors_(simd::vectors_for<T>(size * (size + 1) / 2)),
        panels_((vectors_ + kWidest - 1) / kWidest), negligible_(negligible), row_(size + kLanes<T>),
        triangle_(vectors_ + 1), products_(std::size_t{kFrames} * vectors_), masks_(states),
        totals_(std::size_t(states) * width()) {}

  // Takes the first `count` frames, up to kFrames.
  void add(const Frames<T>& frames, int count) {
    for (uint64_t used = mark(frames, count); used; used &= used - 1) pack(frames, __builtin_ctzll(used));
    for (int panel = 0; panel < panels_; ++panel) {
      const int first = start(panel), last = start(panel + 1);
      simd::with_constant<kWidest>(last - first,
                                   [&](auto width) { add_panel<decltype(width)::value>(frames.shares, first); });
    }
  }

  // A state's sums, a row of the upper triangle after another.
  const double* packed(int state) const { return &totals_[state * width()]; }

 private:
  // A panel of a block's products stays in the first cache while the states take turns with it.
  static constexpr int kWidest = simd::kBytes == 64 ? 8 : 12;

  std::size_t width() const { return std::size_t(vectors_) * kLanes<T>; }

  int start(int panel) const { return panel * (vectors_ / panels_) + std::min(panel, vectors_ % panels_); }

  // Sets each state's mask, and returns their union. A weight of NaN is kept, so that it shows.
  uint64_t mark(const Frames<T>& frames, int taken) {
    constexpr int kHalf = kFrames / 2;
    T reach[kFrames];
    for (int t = 0; t < taken; ++t) reach[t] = frames.reach(t);
    uint64_t used = 0;
    for (int first = 0; first < states_; first += kLanes<T>) {
      const int count = std::min(kLanes<T>, states_ - first);
      const Vec<T> least = simd::load_first<T>(negligible_ + first, count, 0);
      simd::Ints<T> halves[2] = {};
      for (int half = 0; half < 2; ++half) {
        for (int t = std::min(taken, (half + 1) * kHalf); t-- > half * kHalf;)
          halves[half] = halves[half] << 1 | (1 + (frames.magnitudes(t, first, reach[t]) <= least));
      }
      for (int k = 0; k < count; ++k)
        used |= masks_[first + k] = uint32_t(halves[0][k]) | uint64_t(uint32_t(halves[1][k])) << kHalf;
    }
    return used;
  }

  // Each row of the triangle overwrites the overhang of the one before.
  CONJUGAX_INLINE void pack(const Frames<T>& frames, int frame) {
    const int size = size_;
    T* const row = row_.data();
    std::copy_n(frames.from(frame).rows, size, row);
    T* out = reinterpret_cast<T*>(triangle_.data());
    for (int i = 0; i < size; out += size - i++) {
      const T left = row[i] * frames.weights[frame];
      for (int j = i; j < size; j += kLanes<T>) simd::store(out + j - i, left * simd::load(row + j));
    }
    for (int panel = 0; panel < panels_; ++panel) {
      const int first = start(panel), width = start(panel + 1) - first;
      std::copy_n(&triangle_[first], width, &products_[first * kFrames + frame * width]);
    }
  }

  template <int Width>
  void add_panel(const T* shares, int first) {
    const Vec<T>* const panel = &products_[first * kFrames];
    const std::size_t states = states_;
    for (std::size_t k = 0; k < states; ++k) {
      if (!masks_[k]) continue;
      double* const totals = &totals_[k * width() + first * kLanes<T>];
      Vec<T> sums[Width] = {};
      for (uint64_t frames = masks_[k]; frames; frames &= frames - 1) {
        const std::size_t t = __builtin_ctzll(frames);
        const Vec<T> share = simd::splat(shares[t * states + k]), *const products = panel + t * Width;
#pragma GCC unroll 16
        for (int v = 0; v < Width; ++v) sums[v] += products[v] * share;
      }
#pragma GCC unroll 16
      for (int v = 0; v < Width; ++v) simd::accumulate(totals + v * kLanes<T>, sums[v]);
    }
  }

  const int states_, size_, vectors_, panels_;
  const T* const negligible_;
  std::vector<T> row_;
  Scratch<Vec<T>> triangle_, products_;
  std::vector<uint64_t> masks_;
  std::vector<double> totals_;
};

}  // namespace conjugax::regression
