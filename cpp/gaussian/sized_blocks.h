// One sequence's blocks, stored by rows, each padded with zeros to a whole number of vectors.
#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "gaussian/blocks.h"

namespace conjugax::gaussian {

// D is known at compile time, or is 0 for any size.
template <int D>
class SizedBlocks final : public Blocks {
  // Wide vectors pay only if they need no more padding than narrow ones.
  static constexpr int kLanes = std::min(simd::kLanes<double>, D == 1 || D == 2 ? 2 : (D + 3) / 4 % 2 ? 4 : 8);
  using Vec = typename simd::VectorOf<double, kLanes>::type;
  using Ints = decltype(Vec{} < Vec{});
  using EachLane = std::make_integer_sequence<int, kLanes>;
  struct Tile {
    Vec rows[kLanes];
  };
  template <int N>
  using Constant = std::integral_constant<int, N>;

  // A product's accumulators fill three quarters of the registers.
  static constexpr int kVectors = (D + kLanes - 1) / kLanes, kAccumulators = simd::kRegisters * 3 / 4;
  static constexpr int kTileVectors = kVectors == 1 || kVectors == 3 ? kVectors : 2;
  static constexpr int kTileRows = std::min(kAccumulators / kTileVectors, D ? 10 : 6);
  // Whether `whiten` is unrolled, which takes D³ instructions.
  static constexpr bool kUnrolled = D > 0 && D <= 8;

 public:
  explicit SizedBlocks(int dim) : Blocks(dim, 1, (dim + kLanes - 1) / kLanes * kLanes) {}

  void load(double* out, const float* const* from, int rows) const override { load_rows(out, *from, rows); }
  void load(double* out, const double* const* from, int rows) const override { load_rows(out, *from, rows); }
  void store(float* const* to, const double* a, int rows) const override { store_rows(*to, a, rows); }
  void store(double* const* to, const double* a, int rows) const override { store_rows(*to, a, rows); }

  void add_product(double* out, const double* base, double scale, const double* a, const double* b,
                   Triangles known) const override {
    product<false>(out, base, scale, a, b, known);
  }

  void add_transposed_product(double* out, const double* base, double scale, const double* a, const double* b,
                              Triangles known) const override {
    product<true>(out, base, scale, a, b, known);
  }

  void add_image(double* out, const double* base, double scale, const double* a, const double* b,
                 Triangles) const override {
    for (int v = 0; v < vectors(); ++v) {
      Vec terms[kLanes] = {};
      for (int lane = 0; lane < kLanes; ++lane)
        if (const int i = v * kLanes + lane; i < size())
          for (int u = 0; u < vectors(); ++u) terms[lane] += at(a, i, u) * at(b, 0, u);
      at(out, 0, v) = at(base, 0, v) + scale * sum_each(terms);
    }
  }

  void add_transposed_image(double* out, const double* base, double scale, const double* a, const double* b,
                            Triangles) const override {
    for (int v = 0; v < vectors(); ++v) {
      Vec sum{};
      for (int k = 0; k < size(); ++k) sum += b[k] * at(a, k, v);
      at(out, 0, v) = at(base, 0, v) + scale * sum;
    }
  }

  void add_outer(double* out, const double* base, double scale, const double* a, const double* b,
                 Triangles) const override {
    for (int i = 0; i < size(); ++i)
      for (int v = 0; v < vectors(); ++v) at(out, i, v) = at(base, i, v) + scale * a[i] * at(b, 0, v);
  }

  void add(double* out, const double* base, double scale, const double* a, int rows) const override {
    for (int i = 0; i < rows; ++i)
      for (int v = 0; v < vectors(); ++v) at(out, i, v) = at(base, i, v) + scale * at(a, i, v);
  }

  void mix_with_transpose(double* out, double keep, double flip, const double* a) const override {
    const int count = vectors();
#pragma GCC unroll 4
    for (int u = 0; u < count; ++u) {
#pragma GCC unroll 4
      for (int v = 0; v < u; ++v) {
        const Tile below = transposed_tile(a, v, u), above = transposed_tile(a, u, v);
        mix_tile(out, u, v, keep, a, flip, below);
        mix_tile(out, v, u, keep, a, flip, above);
      }
      mix_tile(out, u, u, keep, a, flip, transposed_tile(a, u, u));
    }
  }

  void lower_half(double* a) const override {
    for (int i = 0; i < size(); ++i)
      for (int v = 0; v < vectors(); ++v)
        at(a, i, v) = columns(v) < i ? at(a, i, v) : columns(v) == i ? at(a, i, v) / 2 : Vec{};
  }

  // Gauss–Jordan on [S | I], in one block: once a column of S is cleared, that of the inverse takes its place.
  // The square roots only scale finished rows, which keeps them off the critical path.
  void whiten(double* a) const override {
    const int count = size();
    if constexpr (kUnrolled) {
#pragma GCC unroll 8
      for (int k = 0; k < D; ++k) clear_column(a, k);
    } else {
#pragma GCC unroll 1
      for (int k = 0; k < count; ++k) clear_column(a, k);
    }
  }

 private:
  int size() const { return D ? D : dim; }
  int vectors() const { return (size() + kLanes - 1) / kLanes; }
  int stride() const { return vectors() * kLanes; }

  Vec& at(double* a, int row, int v) const { return reinterpret_cast<Vec*>(a)[row * vectors() + v]; }
  Vec at(const double* a, int row, int v) const { return reinterpret_cast<const Vec*>(a)[row * vectors() + v]; }

  template <int... Lane>
  static Ints numbers(std::integer_sequence<int, Lane...>) {
    return Ints{Lane...};
  }
  static Ints columns(int v) { return numbers(EachLane()) + v * kLanes; }

  CONJUGAX_INLINE void clear_column(double* a, int k) const {
    const int count = size();
    const double reciprocal = 1 / a[k * stride() + k];
    // Held apart, or each store to another row would have it read again.
    Vec held[D ? kVectors : 1];
    Vec* const pivot = D ? held : &at(a, k, 0);
    for (int v = 0; v < vectors(); ++v) pivot[v] = columns(v) == k ? Vec{} + 1 : at(a, k, v);
    const auto clear = [&](int i) __attribute__((always_inline)) {
      const double multiple = a[i * stride() + k] * reciprocal;
      for (int v = 0; v < vectors(); ++v) at(a, i, v) = (columns(v) == k ? Vec{} : at(a, i, v)) - multiple * pivot[v];
    };
    if constexpr (kUnrolled) {
#pragma GCC unroll 8
      for (int i = 0; i < D; ++i)
        if (i > k) clear(i);
    } else {
#pragma GCC unroll 1
      for (int i = k + 1; i < count; ++i) clear(i);
    }
    const double scale = std::sqrt(reciprocal);
    for (int v = 0; v < vectors(); ++v) at(a, k, v) = columns(v) <= k ? scale * pivot[v] : Vec{};
  }

  // Covers `count` items, which is Count if that is not 0, with calls of body(first, Constant<how many>).
  template <int Count, int Step, class Body>
  static CONJUGAX_INLINE void tiles(int count, Body body) {
    int first = 0;
    if constexpr (Count == 0 || Count >= Step) {
#pragma GCC unroll 1
      for (; first + Step <= count; first += Step) body(first, Constant<Step>());
    }
    if constexpr (Count % Step != 0) body(first, Constant<Count % Step>());
    if constexpr (Count == 0)
      for (; first < count; ++first) body(first, Constant<1>());
  }

  template <bool Transposed>
  CONJUGAX_INLINE void product(double* out, const double* base, double scale, const double* a, const double* b,
                               Triangles known) const {
    const auto left = [&](int i, int k) { return Transposed ? a[k * stride() + i] : a[i * stride() + k]; };
    // Tiles of even height keep the last one from being too small to hide the latency of its sums.
    constexpr int kTiles = (D + kTileRows - 1) / kTileRows, kRows = D ? (D + kTiles - 1) / kTiles : kTileRows;
    tiles<D, kRows>(size(), [&](int top, auto rows) __attribute__((always_inline)) {
      tiles<kVectors, kTileVectors>(vectors(), [&](int first, auto count) __attribute__((always_inline)) {
        constexpr int kHeight = rows, kWidth = count;
        Vec sums[kHeight][kWidth] = {};
        int begin = 0, end = size();
        if constexpr (D == 0 || kTiles > 1) {
          if (known & kLowerA) Transposed ? begin = top : end = top + kHeight;
          if (known & kLowerB) begin = std::max(begin, first * kLanes);
        }
        for (int k = begin; k < end; ++k)
#pragma GCC unroll 10
          for (int i = 0; i < kHeight; ++i)
            for (int v = 0; v < kWidth; ++v) sums[i][v] += left(top + i, k) * at(b, k, first + v);
#pragma GCC unroll 10
        for (int i = 0; i < kHeight; ++i)
          for (int v = 0; v < kWidth; ++v)
            at(out, top + i, first + v) = at(base, top + i, first + v) + scale * sums[i][v];
      });
    });
  }

  // Lane i of the result is the sum of the lanes of terms[i].
  template <int Distance = 1>
  static CONJUGAX_INLINE Vec sum_each(Vec* terms) {
    for (int i = 0; i < kLanes; i += 2 * Distance) {
      simd::interleave<Distance>(terms[i], terms[i + Distance], EachLane());
      terms[i] += terms[i + Distance];
    }
    if constexpr (2 * Distance < kLanes) return sum_each<2 * Distance>(terms);
    return terms[0];
  }

  CONJUGAX_INLINE Tile transposed_tile(const double* a, int u, int v) const {
    Tile tile;
#pragma GCC unroll 8
    for (int i = 0; i < kLanes; ++i) tile.rows[i] = u * kLanes + i < size() ? at(a, u * kLanes + i, v) : Vec{};
    simd::transpose(tile.rows);
    return tile;
  }

  CONJUGAX_INLINE void mix_tile(double* out, int u, int v, double keep, const double* a, double flip,
                                const Tile& tile) const {
#pragma GCC unroll 8
    for (int i = 0; i < kLanes; ++i)
      if (const int row = u * kLanes + i; row < size()) at(out, row, v) = keep * at(a, row, v) + flip * tile.rows[i];
  }

  template <class T>
  CONJUGAX_INLINE void load_rows(double* out, const T* from, int rows) const {
    for (int i = 0; i < rows; ++i, from += size()) {
      for (int v = 0; v < vectors(); ++v) {
        typename simd::VectorOf<T, kLanes>::type part;
        if (const int count = size() - v * kLanes; count >= kLanes) {
          std::memcpy(&part, from + v * kLanes, sizeof part);
        } else {
          const simd::Vec<T> first = simd::load_first<T>(from + v * kLanes, count, 0);
          std::memcpy(&part, &first, sizeof part);
        }
        at(out, i, v) = __builtin_convertvector(part, Vec);
      }
    }
  }

  template <class T>
  CONJUGAX_INLINE void store_rows(T* to, const double* a, int rows) const {
    for (int i = 0; i < rows; ++i, to += size()) {
      for (int v = 0; v < vectors(); ++v) {
        const auto part = __builtin_convertvector(at(a, i, v), typename simd::VectorOf<T, kLanes>::type);
        if (const int count = size() - v * kLanes; count >= kLanes) std::memcpy(to + v * kLanes, &part, sizeof part);
        else for (int lane = 0; lane < count; ++lane) to[v * kLanes + lane] = part[lane];
      }
    }
  }
};

}  // namespace conjugax::gaussian
