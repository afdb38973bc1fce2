// Matrix notation over the block routines, with forward-mode differentiation built in.
//
// A Matrix or a Vector points at a value and, optionally, a tangent. Whatever is assigned to one that has a
// tangent is differentiated on the way, so each recursion is also its own Jacobian-vector product.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>

#include "common/memory.h"
#include "gaussian/blocks.h"

namespace conjugax::gaussian {

struct Dual {
  double *value, *tangent;
};
struct Transposed : Dual {};
struct Matrix : Dual {
  Transposed t() const { return {*this}; }
};
struct Row : Dual {};
struct Vector : Dual {
  Row t() const { return {*this}; }
};

// The expressions that `Algebra::set` evaluates: a * b and base - a * b.
template <class A, class B>
struct Product {
  A a;
  B b;
};
template <class A, class B>
struct Difference {
  Dual base;
  Product<A, B> product;
};
template <class A, class B, class = std::enable_if_t<std::is_base_of_v<Dual, A> && std::is_base_of_v<Dual, B>>>
Product<A, B> operator*(A a, B b) {
  return {a, b};
}
template <class A, class B>
Difference<A, B> operator-(Dual base, Product<A, B> product) {
  return {base, product};
}

// A place in the caller's arrays, which hold floats or doubles. A null part reads as zero and is not written.
struct Place {
  char *value = nullptr, *tangent = nullptr;
  int bytes = sizeof(double);

  Place operator+(int64_t count) const {
    return {value ? value + count * bytes : nullptr, tangent ? tangent + count * bytes : nullptr, bytes};
  }

  void prefetch(int64_t count) const {
    for (const char* part : {value, tangent})
      for (int64_t at = 0; part && at < count * bytes; at += 64) __builtin_prefetch(part + at, 0, 2);
    asm volatile("");  // GCC deletes a call of a function that only prefetches.
  }

  void clear(int64_t count) const {
    for (char* part : {value, tangent})
      if (part && count > 0) std::memset(part, 0, count * bytes);
  }
};

// An owned array of matrices or vectors.
template <class Element>
class Stack {
 public:
  Stack(int64_t count, int64_t size, bool dual)
      : size_(size), stride_(size * (1 + dual)), count_(count), data_(count * stride_) {}

  Element operator[](int64_t index) const {
    double* value = &data_[index * stride_];
    return {{value, stride_ > size_ ? value + size_ : nullptr}};
  }

  Stack zeroed() && {
    std::fill_n(data_.data(), count_ * stride_, 0.0);
    return std::move(*this);
  }

 private:
  int64_t size_, stride_, count_;
  Scratch<double> data_;
};

// Holds working space, so each thread needs its own.
class Algebra {
 public:
  Algebra(const Blocks& blocks, bool dual) : blocks_(blocks), dual_(dual), space_(matrices(3).zeroed()) {}

  int dim() const { return blocks_.dim; }
  int64_t matrix_bytes() const { return int64_t(dim()) * blocks_.width * (1 + dual_) * sizeof(double); }
  double entry(Matrix a, int i, int j) const { return a.value[i * blocks_.width + j]; }

  Stack<Matrix> matrices(int64_t count) const { return {count, int64_t(dim()) * blocks_.width, dual_}; }
  Stack<Vector> vectors(int64_t count) const { return {count, blocks_.width, dual_}; }
  Dual zero() const { return space_[0]; }

  template <class Element>
  void load(Element out, Place from) const {
    load_part(out.value, from.value, from.bytes, rows(out));
    if (dual_) load_part(out.tangent, from.tangent, from.bytes, rows(out));
  }

  template <class Element>
  void store(Place to, Element a) const {
    if (to.value) store_part(to.value, to.bytes, a.value, rows(a));
    if (to.tangent) store_part(to.tangent, to.bytes, a.tangent, rows(a));
  }

  template <class A, class B>
  void set(Dual out, Product<A, B> product) const {
    add_product(out, zero(), 1, product.a, product.b);
  }

  template <class A, class B>
  void set(Dual out, Difference<A, B> difference) const {
    add_product(out, difference.base, -1, difference.product.a, difference.product.b);
  }

  void set(Matrix out, Transposed a) const { mix_with_transpose(out, 0, 1, a); }
  void set(Matrix out, Matrix a) const { add(out, zero(), a); }
  void set(Vector out, Vector a) const { add(out, zero(), a); }

  // out = base + scale · a.
  template <class Element>
  void add(Element out, Dual base, Element a, double scale = 1) const {
    blocks_.add(out.value, base.value, scale, a.value, rows(a));
    if (dual_) blocks_.add(out.tangent, base.tangent, scale, a.tangent, rows(a));
  }

  void symmetrize(Matrix a) const { mix_with_transpose(a, 0.5, 0.5, a); }

  // Copies the lower triangle over the upper.
  void mirror_lower(Matrix a) const {
    blocks_.lower_half(a.value);
    if (dual_) blocks_.lower_half(a.tangent);
    mix_with_transpose(a, 1, 1, a);
  }

  // Replaces a symmetric S with the lower triangular Z for which Z S Z' = I.
  void whiten(Matrix a) const {
    blocks_.whiten(a.value);
    if (!dual_) return;
    // dZ = −Φ(Z dS Z') Z, where Φ is `lower_half`.
    double *half = space_[1].value, *whole = space_[2].value;
    const double* nothing = zero().value;
    blocks_.add_product(half, nothing, 1, a.value, a.tangent);
    blocks_.mix_with_transpose(half, 0, 1, half);
    blocks_.add_product(whole, nothing, 1, a.value, half);
    blocks_.lower_half(whole);
    blocks_.add_product(a.tangent, nothing, -1, whole, a.value);
  }

  void poison(Matrix a) const {
    std::fill_n(a.value, dim() * blocks_.width, std::numeric_limits<double>::quiet_NaN());
  }

 private:
  int rows(Matrix) const { return dim(); }
  int rows(Vector) const { return 1; }

  static constexpr auto routine(Matrix, Matrix) { return &Blocks::add_product; }
  static constexpr auto routine(Transposed, Matrix) { return &Blocks::add_transposed_product; }
  static constexpr auto routine(Matrix, Vector) { return &Blocks::add_image; }
  static constexpr auto routine(Transposed, Vector) { return &Blocks::add_transposed_image; }
  static constexpr auto routine(Vector, Row) { return &Blocks::add_outer; }

  template <class A, class B>
  void add_product(Dual out, Dual base, double scale, A a, B b) const {
    constexpr auto update = routine(A{}, B{});
    (blocks_.*update)(out.value, base.value, scale, a.value, b.value);
    if (!dual_) return;
    (blocks_.*update)(out.tangent, base.tangent, scale, a.tangent, b.value);
    (blocks_.*update)(out.tangent, out.tangent, scale, a.value, b.tangent);
  }

  void mix_with_transpose(Dual out, double keep, double flip, Dual a) const {
    blocks_.mix_with_transpose(out.value, keep, flip, a.value);
    if (dual_) blocks_.mix_with_transpose(out.tangent, keep, flip, a.tangent);
  }

  void load_part(double* out, const char* from, int bytes, int rows) const {
    if (!from) std::fill_n(out, rows * blocks_.width, 0.0);
    else if (bytes == sizeof(float)) blocks_.load(out, reinterpret_cast<const float*>(from), rows);
    else blocks_.load(out, reinterpret_cast<const double*>(from), rows);
  }

  void store_part(char* to, int bytes, const double* a, int rows) const {
    if (bytes == sizeof(float)) blocks_.store(reinterpret_cast<float*>(to), a, rows);
    else blocks_.store(reinterpret_cast<double*>(to), a, rows);
  }

  const Blocks& blocks_;
  const bool dual_;
  const Stack<Matrix> space_;
};

}  // namespace conjugax::gaussian
