// The blocks of a group of sequences. Each entry is a vector with a lane for each sequence, so nothing is padded,
// and the group shares each call and each wait for a division.
#pragma once

#include <algorithm>
#include <utility>

#include "common/lanes.h"
#include "gaussian/blocks.h"

namespace conjugax::gaussian {

// D is known at compile time and is at most 5, or is 0 for any larger size.
template <int D>
class LaneBlocks final : public Blocks {
  using Vec = simd::Vec<double>;

 public:
  explicit LaneBlocks(int dim) : Blocks(dim, kMostLanes, dim * kMostLanes), tiles_(dim) {}

  void load(double* out, const float* const* from, int rows) const override { load_rows(out, from, rows); }
  void load(double* out, const double* const* from, int rows) const override { load_rows(out, from, rows); }
  void store(float* const* to, const double* a, int rows) const override { store_rows(to, a, rows); }
  void store(double* const* to, const double* a, int rows) const override { store_rows(to, a, rows); }

  void add_product(double* out, const double* base, double scale, const double* a, const double* b,
                   Triangles known) const override {
    product(entries(out), entries(base), scale, operand(a, false), entries(b), known);
  }

  void add_transposed_product(double* out, const double* base, double scale, const double* a, const double* b,
                              Triangles known) const override {
    product(entries(out), entries(base), scale, operand(a, true), entries(b), known);
  }

  void add_image(double* out, const double* base, double scale, const double* a, const double* b,
                 Triangles) const override {
    image(entries(out), entries(base), scale, operand(a, false), entries(b));
  }

  void add_transposed_image(double* out, const double* base, double scale, const double* a, const double* b,
                            Triangles) const override {
    image(entries(out), entries(base), scale, operand(a, true), entries(b));
  }

  void add_outer(double* out, const double* base, double scale, const double* a, const double* b,
                 Triangles) const override {
    for (int i = 0; i < size(); ++i) {
      const Vec left = scale * entries(a)[i];
      for (int j = 0; j < size(); ++j) at(out, i, j) = at(base, i, j) + left * entries(b)[j];
    }
  }

  void add(double* out, const double* base, double scale, const double* a, int rows) const override {
    const int count = rows * size();
    for (int n = 0; n < count; ++n) entries(out)[n] = entries(base)[n] + scale * entries(a)[n];
  }

  void mix_with_transpose(double* out, double keep, double flip, const double* a) const override {
    for (int i = 0; i < size(); ++i) {
      for (int j = 0; j <= i; ++j) {
        const Vec below = at(a, i, j), above = at(a, j, i);
        at(out, i, j) = keep * below + flip * above;
        at(out, j, i) = keep * above + flip * below;
      }
    }
  }

  void lower_half(double* a) const override {
    for (int i = 0; i < size(); ++i) {
      at(a, i, i) /= 2;
      for (int j = i + 1; j < size(); ++j) at(a, i, j) = Vec{};
    }
  }

  // Gauss–Jordan on [S | I] in one triangle: once a column of S is cleared, that of the inverse takes its place.
  // The cleared column waits in the pivot's row, above the diagonal.
  void whiten(double* a) const override {
    for (int k = 0; k < size(); ++k) {
      const Vec reciprocal = 1 / std::exchange(at(a, k, k), simd::splat(1.0));
      for (int i = k + 1; i < size(); ++i) {
        const Vec multiple = (at(a, k, i) = std::exchange(at(a, i, k), Vec{})) * reciprocal;
        for (int j = 0; j <= i; ++j) at(a, i, j) -= multiple * at(a, k, j);
      }
      const Vec scale = simd::sqrt(reciprocal);
      for (int j = 0; j < size(); ++j) at(a, k, j) = j <= k ? scale * at(a, k, j) : Vec{};
    }
  }

 private:
  // The left factor of a product: a block or its transpose.
  struct Operand {
    const Vec* entries;
    int64_t down, along;
    bool transposed;

    CONJUGAX_INLINE Vec operator()(int64_t i, int64_t k) const { return entries[i * down + k * along]; }
  };

  // A product's sums stay in registers, a tile at a time. With few registers, a tile is one row.
  static constexpr int kLargestTile = 5;
  static constexpr bool kByRows = D * (D + 1) >= simd::kRegisters;

  int size() const { return D ? D : dim; }
  static Vec* entries(double* a) { return reinterpret_cast<Vec*>(a); }
  static const Vec* entries(const double* a) { return reinterpret_cast<const Vec*>(a); }
  Vec& at(double* a, int64_t i, int64_t j) const { return entries(a)[i * size() + j]; }
  Vec at(const double* a, int64_t i, int64_t j) const { return entries(a)[i * size() + j]; }

  Operand operand(const double* a, bool transposed) const {
    return {entries(a), transposed ? 1 : size(), transposed ? size() : 1, transposed};
  }

  template <class T>
  void load_rows(double* out, const T* const* from, int rows) const {
    simd::interlace<double, T>(entries(out), from, rows * size());
  }

  template <class T>
  void store_rows(T* const* to, const double* a, int rows) const {
    simd::unlace<double, T>(to, entries(a), rows * size());
  }

  // Calls body(first row or column, how many as a constant) for each tile.
  template <bool Singly = false, class Body>
  CONJUGAX_INLINE void for_each_tile(Body body) const {
    if constexpr (Singly) for (int i = 0; i < D; ++i) body(i, std::integral_constant<int, 1>());
    else if constexpr (D > 0) body(0, std::integral_constant<int, D>());
    else tiles_.template for_each<(kLargestTile + 1) / 2>(body);
  }

  // out = base + scale · AB.
  CONJUGAX_INLINE void product(Vec* out, const Vec* base, double scale, Operand a, const Vec* b,
                               [[maybe_unused]] Triangles known) const {
    for_each_tile<kByRows>([&](int top, auto height) __attribute__((always_inline)) {
      for_each_tile([&](int first, auto width) __attribute__((always_inline)) {
        int begin = 0, end = size();
        if constexpr (D == 0) {
          if (known & kLowerA) a.transposed ? begin = top : end = top + height;
          if (known & kLowerB) begin = std::max(begin, first);
        }
        const int corner = top * size() + first;
        tile<decltype(height)::value, decltype(width)::value>(out + corner, base + corner, scale, a, top, b + first,
                                                              size(), begin, end);
      });
    });
  }

  CONJUGAX_INLINE void image(Vec* out, const Vec* base, double scale, Operand a, const Vec* b) const {
    for_each_tile([&](int top, auto height) __attribute__((always_inline)) {
      tile<decltype(height)::value, 1>(out + top, base + top, scale, a, top, b, 1, 0, size());
    });
  }

  // A tile of a product, from A's row `top` on, whose terms run from `begin` to `end`.
  template <int Height, int Width>
  static CONJUGAX_INLINE void tile(Vec* out, const Vec* base, double scale, Operand a, int top, const Vec* b,
                                   int64_t stride, int begin, int end) {
    Vec sums[Height][Width] = {};
    for (int64_t k = begin; k < end; ++k) {
      Vec right[Width];
#pragma GCC unroll 5
      for (int j = 0; j < Width; ++j) right[j] = simd::in_register(b[k * stride + j]);
#pragma GCC unroll 5
      for (int i = 0; i < Height; ++i) {
        const Vec left = simd::in_register(a(top + i, k));
#pragma GCC unroll 5
        for (int j = 0; j < Width; ++j) sums[i][j] += left * right[j];
      }
    }
#pragma GCC unroll 5
    for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 5
      for (int j = 0; j < Width; ++j) out[i * stride + j] = base[i * stride + j] + scale * sums[i][j];
    }
  }

  const simd::Tiles<kLargestTile> tiles_;
};

}  // namespace conjugax::gaussian
