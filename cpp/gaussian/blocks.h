// Arithmetic on D × D blocks of doubles: the only code here that is specialised by D or vectorised.
//
// A block is stored by rows, each padded with zeros to a whole number of vectors, and a D-vector is one such
// row. The recursions reach these routines through a virtual table, so they are compiled once for every D.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <type_traits>

#include "common/simd.h"

namespace conjugax::gaussian {

class Blocks {
 public:
  static constexpr int kLanes = simd::kLanes<double>;

  static std::unique_ptr<const Blocks> of_size(int dim);
  virtual ~Blocks() = default;

  const int dim, width;

  // Between `rows` padded rows and a caller's unpadded ones.
  virtual void load(double* out, const float* from, int rows) const = 0;
  virtual void load(double* out, const double* from, int rows) const = 0;
  virtual void store(float* to, const double* a, int rows) const = 0;
  virtual void store(double* to, const double* a, int rows) const = 0;

  // out = base + scale · (something). `out` may be `base`, but no other operand.
  using Update = void(double* out, const double* base, double scale, const double* a, const double* b) const;
  virtual Update add_product = 0;             // AB
  virtual Update add_transposed_product = 0;  // A'B
  virtual Update add_image = 0;               // Ab
  virtual Update add_transposed_image = 0;    // A'b
  virtual Update add_outer = 0;               // ab'
  virtual void add(double* out, const double* base, double scale, const double* a, int rows) const = 0;

  // out = keep · A + flip · A'. `out` may be `a`.
  virtual void mix_with_transpose(double* out, double keep, double flip, const double* a) const = 0;
  // Zeroes what is above the diagonal, and halves the diagonal.
  virtual void lower_half(double* a) const = 0;
  // Replaces a symmetric S with the inverse of its lower Cholesky factor. A negative pivot gives NaN.
  virtual void whiten(double* a) const = 0;

 protected:
  explicit Blocks(int dim) : dim(dim), width(simd::vectors_for<double>(dim) * kLanes) {}
};

// D is known at compile time, or is 0 for any size.
template <int D>
class SizedBlocks final : public Blocks {
  using Vec = simd::Vec<double>;
  template <int N>
  using Constant = std::integral_constant<int, N>;

  // A product's accumulators fill three quarters of the registers.
  static constexpr int kVectors = simd::vectors_for<double>(D), kAccumulators = kLanes == 8 ? 24 : 12;
  static constexpr int kTileVectors = kVectors == 1 || kVectors == 3 ? kVectors : 2;
  static constexpr int kTileRows = std::min(kAccumulators / kTileVectors, D ? 10 : 6);

 public:
  explicit SizedBlocks(int dim) : Blocks(dim) {}

  void load(double* out, const float* from, int rows) const override { load_rows(out, from, rows); }
  void load(double* out, const double* from, int rows) const override { load_rows(out, from, rows); }
  void store(float* to, const double* a, int rows) const override { store_rows(to, a, rows); }
  void store(double* to, const double* a, int rows) const override { store_rows(to, a, rows); }

  void add_product(double* out, const double* base, double scale, const double* a, const double* b) const override {
    product(out, base, scale, b, [a, this](int i, int k) { return a[i * stride() + k]; });
  }

  void add_transposed_product(double* out, const double* base, double scale, const double* a,
                              const double* b) const override {
    product(out, base, scale, b, [a, this](int i, int k) { return a[k * stride() + i]; });
  }

  void add_image(double* out, const double* base, double scale, const double* a, const double* b) const override {
    for (int v = 0; v < vectors(); ++v) {
      Vec terms[kLanes] = {};
      for (int lane = 0; lane < kLanes; ++lane)
        if (const int i = v * kLanes + lane; i < size())
          for (int u = 0; u < vectors(); ++u) terms[lane] += at(a, i, u) * at(b, 0, u);
      at(out, 0, v) = at(base, 0, v) + scale * sum_each(terms);
    }
  }

  void add_transposed_image(double* out, const double* base, double scale, const double* a,
                            const double* b) const override {
    for (int v = 0; v < vectors(); ++v) {
      Vec sum{};
      for (int k = 0; k < size(); ++k) sum += b[k] * at(a, k, v);
      at(out, 0, v) = at(base, 0, v) + scale * sum;
    }
  }

  void add_outer(double* out, const double* base, double scale, const double* a, const double* b) const override {
    for (int i = 0; i < size(); ++i)
      for (int v = 0; v < vectors(); ++v) at(out, i, v) = at(base, i, v) + scale * a[i] * at(b, 0, v);
  }

  void add(double* out, const double* base, double scale, const double* a, int rows) const override {
    for (int i = 0; i < rows; ++i)
      for (int v = 0; v < vectors(); ++v) at(out, i, v) = at(base, i, v) + scale * at(a, i, v);
  }

  void mix_with_transpose(double* out, double keep, double flip, const double* a) const override {
    for (int u = 0; u < vectors(); ++u) {
      for (int v = 0; v <= u; ++v) {
        Vec below[kLanes], above[kLanes] = {};
        load_transposed(below, a, v, u);
        if (v < u) load_transposed(above, a, u, v);
        for (int lane = 0; lane < kLanes; ++lane) {
          const int i = u * kLanes + lane, j = v * kLanes + lane;
          if (i < size()) at(out, i, v) = keep * at(a, i, v) + flip * below[lane];
          if (v < u) at(out, j, u) = keep * at(a, j, u) + flip * above[lane];
        }
      }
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
    for (int k = 0; k < size(); ++k) {
      const double reciprocal = 1 / a[k * stride() + k];
      for (int v = 0; v < vectors(); ++v) at(a, k, v) = columns(v) == k ? simd::splat(1.0) : at(a, k, v);
      for (int i = k + 1; i < size(); ++i) {
        const double multiple = a[i * stride() + k] * reciprocal;
        for (int v = 0; v < vectors(); ++v)
          at(a, i, v) = (columns(v) == k ? Vec{} : at(a, i, v)) - multiple * at(a, k, v);
      }
      const double scale = std::sqrt(reciprocal);
      for (int v = 0; v < vectors(); ++v) at(a, k, v) = columns(v) <= k ? scale * at(a, k, v) : Vec{};
    }
  }

 private:
  int size() const { return D ? D : dim; }
  int vectors() const { return simd::vectors_for<double>(size()); }
  int stride() const { return vectors() * kLanes; }

  Vec& at(double* a, int row, int v) const { return reinterpret_cast<Vec*>(a)[row * vectors() + v]; }
  Vec at(const double* a, int row, int v) const { return reinterpret_cast<const Vec*>(a)[row * vectors() + v]; }
  static simd::Ints<double> columns(int v) { return simd::lane_numbers<double>() + v * kLanes; }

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

  template <class Left>
  CONJUGAX_INLINE void product(double* out, const double* base, double scale, const double* b, Left left) const {
    // Tiles of even height keep the last one from being too small to hide the latency of its sums.
    constexpr int kTiles = (D + kTileRows - 1) / kTileRows, kRows = D ? (D + kTiles - 1) / kTiles : kTileRows;
    tiles<D, kRows>(size(), [&](int top, auto rows) {
      tiles<kVectors, kTileVectors>(vectors(), [&](int first, auto count) {
        constexpr int kHeight = rows, kWidth = count;
        Vec sums[kHeight][kWidth] = {};
        for (int k = 0; k < size(); ++k)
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

  // One stage of a transposition: swaps the off-diagonal halves of every 2 × 2 group at this distance.
  template <int Distance, int... Lanes>
  static CONJUGAX_INLINE void interleave(Vec& a, Vec& b, std::integer_sequence<int, Lanes...>) {
    const Vec low{(Lanes & Distance ? b : a)[Lanes & ~Distance]...};
    b = Vec{(Lanes & Distance ? b : a)[Lanes | Distance]...};
    a = low;
  }

  template <int Distance = 1>
  static CONJUGAX_INLINE void transpose(Vec* tile) {
    for (int i = 0; i < kLanes; ++i)
      if (!(i & Distance)) interleave<Distance>(tile[i], tile[i + Distance], std::make_integer_sequence<int, kLanes>());
    if constexpr (2 * Distance < kLanes) transpose<2 * Distance>(tile);
  }

  // Lane i of the result is the sum of the lanes of terms[i].
  template <int Distance = 1>
  static CONJUGAX_INLINE Vec sum_each(Vec* terms) {
    for (int i = 0; i < kLanes; i += 2 * Distance) {
      interleave<Distance>(terms[i], terms[i + Distance], std::make_integer_sequence<int, kLanes>());
      terms[i] += terms[i + Distance];
    }
    if constexpr (2 * Distance < kLanes) return sum_each<2 * Distance>(terms);
    return terms[0];
  }

  CONJUGAX_INLINE void load_transposed(Vec* tile, const double* a, int u, int v) const {
    for (int lane = 0; lane < kLanes; ++lane) tile[lane] = u * kLanes + lane < size() ? at(a, u * kLanes + lane, v) : Vec{};
    transpose(tile);
  }

  template <class T>
  CONJUGAX_INLINE void load_rows(double* out, const T* from, int rows) const {
    for (int i = 0; i < rows; ++i, from += size())
      for (int v = 0; v < vectors(); ++v)
        at(out, i, v) = widen(simd::load_first<T>(from + v * kLanes, std::min(kLanes, size() - v * kLanes), 0));
  }

  template <class T>
  CONJUGAX_INLINE void store_rows(T* to, const double* a, int rows) const {
    for (int i = 0; i < rows; ++i, to += size())
      for (int v = 0; v < vectors(); ++v)
        simd::store_first<T>(to + v * kLanes, std::min(kLanes, size() - v * kLanes), narrow<T>(at(a, i, v)));
  }

  // Floats occupy the first half of their vector.
  typedef float Half __attribute__((vector_size(sizeof(Vec) / 2)));

  static Vec widen(Vec v) { return v; }
  static Vec widen(simd::Vec<float> v) {
    Half half;
    std::memcpy(&half, &v, sizeof half);
    return __builtin_convertvector(half, Vec);
  }

  template <class T>
  static simd::Vec<T> narrow(Vec v) {
    if constexpr (std::is_same_v<T, double>) return v;
    else return pad(__builtin_convertvector(v, Half), std::make_integer_sequence<int, kLanes>());
  }

  template <int... Lanes>
  static simd::Vec<float> pad(Half half, std::integer_sequence<int, Lanes...>) {
    return simd::Vec<float>{half[Lanes]...};
  }
};

}  // namespace conjugax::gaussian
