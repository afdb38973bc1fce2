// A row times a matrix, in either semiring: nearly all of the arithmetic once there are many states.
#pragma once

#include "discrete/states.h"

namespace conjugax::discrete {

template <class T_>
struct SumProduct {
  using T = T_;
  static constexpr T kZero = 0;
  static constexpr int kNarrow = 2;
  static CONJUGAX_INLINE Vec<T> plus(Vec<T> a, Vec<T> b) { return a + b; }
  static CONJUGAX_INLINE Vec<T> times(Vec<T> a, T b) { return a * b; }
};

template <class T_>
struct MaxSum {
  using T = T_;
  static constexpr T kZero = -kInfinity<T>;
  static constexpr int kNarrow = 1;
  static CONJUGAX_INLINE Vec<T> plus(Vec<T> a, Vec<T> b) { return simd::max(a, b); }
  static CONJUGAX_INLINE Vec<T> times(Vec<T> a, T b) { return a + b; }
};

// A running sum of weighted rows, Width vectors wide, that stays in registers.
template <class Ring, int Width>
struct Panel {
  using T = typename Ring::T;
  Vec<T> sums[Width];

  CONJUGAX_INLINE Panel() {
#pragma GCC unroll 16
    for (int v = 0; v < Width; ++v) sums[v] = splat(Ring::kZero);
  }

  CONJUGAX_INLINE void add(const Vec<T>* row, T weight) {
#pragma GCC unroll 16
    for (int v = 0; v < Width; ++v) sums[v] = Ring::plus(sums[v], Ring::times(row[v], weight));
  }
};

// Each width of a panel has code of its own.
inline constexpr int kWidestPanel = simd::kLastResort ? 3 : simd::kBytes == 64 ? 8 : 14;

// Calls body(first vector, width as a constant) on nearly equal panels, at most Widest wide, that cover a row.
// A row whose size is not a constant has at least Fewest vectors.
template <int Widest, int Fewest, class S, class Body>
CONJUGAX_INLINE void for_each_panel(S states, bool backwards, Body body) {
  if constexpr (S::kVectors > 0) {
    body(0, std::integral_constant<int, S::kVectors>());
  } else {
    constexpr int kWidest = std::min(Widest, kWidestPanel);
    constexpr int kNarrowest = std::min(Fewest, (kWidest + 1) / 2);
    const int vectors = states.vectors(), panels = (vectors + kWidest - 1) / kWidest;
    for (int done = 0; done < panels; ++done) {
      const int panel = backwards ? panels - 1 - done : done;
      const int first = panels == 1 ? 0 : vectors * panel / panels;
      const int width = panels == 1 ? vectors : vectors * (panel + 1) / panels - first;
      simd::with_constant<kWidest>(width, [&](auto width) {
        if constexpr (decltype(width)::value >= kNarrowest) body(first, width);
      });
    }
  }
}

// out = Σ weights[i] · rows[i].
template <class Ring, class S, class T = typename S::T>
CONJUGAX_INLINE void dense_product(S states, const Rows<T>& rows, const T* weights, bool backwards,
                                   Vec<typename S::T>* out) {
  const int count = states.count(), direction = backwards ? -1 : 1;
  constexpr int kFewest = kMostSized<T> + 1;
  for_each_panel<kWidestPanel, kFewest>(states, backwards, [&](int first, auto width) __attribute__((always_inline)) {
    // A narrow panel keeps several sums, so that each addition need not wait for the last.
    constexpr int kWidth = decltype(width)::value, kSums = kWidth <= Ring::kNarrow ? 4 : kWidth <= 7 ? 2 : 1;
    Panel<Ring, kWidth> panels[kSums];
    const Vec<T>* row = rows[backwards ? count - 1 : 0] + first;
    const T* weight = weights + (backwards ? count - 1 : 0);
    const auto add = [&](int p) __attribute__((always_inline)) {
      panels[p].add(row, *weight);
      row += direction * states.vectors(), weight += direction;
    };
    // The rows of all but the last vector are sure to be there.
    constexpr int kSure = S::kVectors ? (S::kVectors - 1) * kLanes<T> / kSums * kSums : 0;
#pragma GCC unroll 32
    for (int i = 0; i < kSure; ++i) add(i % kSums);
    int left = count - kSure;
    for (; left >= kSums; left -= kSums) {
#pragma GCC unroll 4
      for (int p = 0; p < kSums; ++p) add(p);
    }
#pragma GCC unroll 4
    for (int p = 0; p < kSums - 1; ++p)
      if (p < left) add(p);
#pragma GCC unroll 16
    for (int v = 0; v < kWidth; ++v) {
      const auto sum = [&](int p) { return panels[p].sums[v]; };
      if constexpr (kSums == 1) out[first + v] = sum(0);
      if constexpr (kSums == 2) out[first + v] = Ring::plus(sum(0), sum(1));
      if constexpr (kSums == 4) out[first + v] = Ring::plus(Ring::plus(sum(0), sum(1)), Ring::plus(sum(2), sum(3)));
    }
  });
}

// The same over the states whose weight is at least `cutoff`. Sharp evidence leaves few.
template <class Ring, class S, class T = typename S::T>
CONJUGAX_INLINE void sparse_product(S states, const Rows<T>& rows, const Vec<typename S::T>* weights, T cutoff,
                                    Vec<typename S::T>* out) {
  for_each_panel<8, kMostSized<T> + 1>(states, false, [&](int first, auto width) __attribute__((always_inline)) {
    constexpr int kWidth = decltype(width)::value;
    Panel<Ring, kWidth> panel;
    for (int v = 0; v < states.vectors(); ++v) {
      const Vec<T>* block = rows[v * kLanes<T>] + first;
      unsigned bits = simd::at_least(weights[v], splat(cutoff)) & states.real_lanes(v);
      for (; bits; bits &= bits - 1) {
        const std::size_t lane = __builtin_ctz(bits);
        panel.add(block + lane * states.vectors(), scalars(weights + v)[lane]);
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kWidth; ++v) out[first + v] = panel.sums[v];
  });
}

// Odd steps take a dense matrix backwards, so that one too large for the cache finds its latest part there.
template <class Ring, class S, class T = typename S::T>
__attribute__((noinline)) void long_product(S states, const Rows<T>& matrix, const Vec<typename S::T>* weights,
                                            T cutoff, int64_t step, Vec<typename S::T>* out) {
  int skipped = 0;
  for (int v = 0; v < states.vectors(); ++v) skipped += __builtin_popcount(simd::at_least(splat(cutoff), weights[v]));
  if (3 * skipped > 2 * kLanes<T> * states.vectors()) sparse_product<Ring>(states, matrix, weights, cutoff, out);
  else dense_product<Ring>(states, matrix, scalars(weights), step % 2, out);
}

// out = weights · matrix. Weights below `cutoff` make no difference, and may be skipped. `states` come from
// `States::sized`.
template <class Ring, class S, class T = typename S::T>
CONJUGAX_INLINE void product(S states, const Rows<T>& matrix, const Vec<typename S::T>* weights, T cutoff,
                             int64_t step, Vec<typename S::T>* out) {
  if constexpr (S::kVectors == 0) long_product<Ring>(states, matrix, weights, cutoff, step, out);
  else dense_product<Ring>(states, matrix, scalars(weights), false, out);
}

// Calls emit(j, v, Σ left[s][j] · right[s][v]), summed over the first `steps` rows, for each of the `count`
// states j that are `chosen`. As many states as the registers allow share each load from `right`.
template <class S, class Emit, class T = typename S::T>
CONJUGAX_INLINE void outer_products(S states, const Rows<T>& left, const Rows<T>& right, int steps, const int* chosen,
                                    int count, Emit emit) {
  for_each_panel<simd::kRegisters == 32 ? 4 : 3, 1>(states, false, [&](int first, auto width) __attribute__((always_inline)) {
    constexpr int kWidth = decltype(width)::value, kGroup = std::min(6, (simd::kRegisters - 1) / kWidth - 1);
    for (int begin = 0; begin < count; begin += kGroup) {
      Panel<SumProduct<T>, kWidth> panels[kGroup];
      const auto state = [&](int p) { return chosen[std::min(begin + p, count - 1)]; };
      for (int s = 0; s < steps; ++s) {
        Vec<T> shared[kWidth];
#pragma GCC unroll 8
        for (int v = 0; v < kWidth; ++v) shared[v] = simd::in_register(right[s][first + v]);
#pragma GCC unroll 8
        for (int p = 0; p < kGroup; ++p) panels[p].add(shared, scalars(left[s])[state(p)]);
      }
#pragma GCC unroll 8
      for (int p = 0; p < kGroup; ++p) {
#pragma GCC unroll 8
        for (int v = 0; v < kWidth; ++v)
          if (begin + p < count) emit(state(p), first + v, panels[p].sums[v]);
      }
    }
  });
}

// The maximum of term(0), ..., term(count − 1), lane by lane.
template <class T, class Term>
CONJUGAX_INLINE Vec<T> max_of(int count, Term term) {
  Vec<T> a = splat(-kInfinity<T>), b = a, c = a, d = a;
  int i = 0;
  for (; i + 4 <= count; i += 4) {
    a = simd::max(a, term(i)), b = simd::max(b, term(i + 1));
    c = simd::max(c, term(i + 2)), d = simd::max(d, term(i + 3));
  }
  for (; i < count; ++i) a = simd::max(a, term(i));
  return simd::max(simd::max(a, b), simd::max(c, d));
}

// A term this far below the largest of a sum is less than a thousandth of its last digit.
template <class T>
inline constexpr T kNegligibleNats = (std::numeric_limits<T>::digits + 10) * simd::kLog2;

// log Σ exp term(i), lane by lane, in the lanes that are `wanted`.
template <class T, class Term>
CONJUGAX_INLINE Vec<T> log_sum_of(int count, Term term, unsigned wanted = ~0u) {
  const Vec<T> peak = finite_or_zero<T>(max_of<T>(count, term)), cutoff = peak - kNegligibleNats<T>;
  Vec<T> total{};
  for (int i = 0; i < count; ++i)
    if (const Vec<T> x = term(i); simd::at_least(x, cutoff) & wanted) total += simd::exp<T>(x - peak);
  return peak + simd::log<T>(total);
}

}  // namespace conjugax::discrete
