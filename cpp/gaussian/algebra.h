// Matrix notation over the block routines, with forward-mode differentiation built in.
//
// A Matrix or a Vector points at a value and, optionally, a tangent. Whatever is assigned to one that has a
// tangent is differentiated on the way, so each recursion is also its own Jacobian-vector product.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/memory.h"
#include "gaussian/place.h"

namespace conjugax::gaussian {

struct Dual {
  double *value, *tangent;
  bool lower = false;  // whether it is known to be zero above the diagonal
};
struct Transposed : Dual {};
struct Matrix : Dual {
  Transposed t() const { return {*this}; }
  Matrix triangular() const { return {{value, tangent, true}}; }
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
  int lanes() const { return blocks_.lanes; }
  double& diagonal(Matrix a, int i, int lane) const { return a.value[i * (blocks_.width + lanes()) + lane]; }
  double entry(Vector a, int i, int lane) const { return a.value[i * lanes() + lane]; }

  Stack<Matrix> matrices(int64_t count) const { return {count, int64_t(dim()) * blocks_.width, dual_}; }
  Stack<Vector> vectors(int64_t count) const { return {count, blocks_.width, dual_}; }
  Dual zero() const { return space_[0]; }

  template <class Element>
  CONJUGAX_INLINE void load(Element out, Place from) const {
    load_part(out.value, from, from.array->value, rows(out));
    if (dual_) load_part(out.tangent, from, from.array->tangent, rows(out));
  }

  template <class Element>
  CONJUGAX_INLINE void store(Place to, Element a) const {
    if (to.has_value()) store_part(to, to.array->value, a.value, rows(a));
    if (to.has_tangent()) store_part(to, to.array->tangent, a.tangent, rows(a));
  }

  template <class A, class B>
  CONJUGAX_INLINE void set(Dual out, Product<A, B> product) const {
    add_product(out, zero(), 1, product);
  }

  template <class A, class B>
  CONJUGAX_INLINE void set(Dual out, Difference<A, B> difference) const {
    add_product(out, difference.base, -1, difference.product);
  }

  CONJUGAX_INLINE void set(Matrix out, Transposed a) const { mix_with_transpose(out, 0, 1, a); }
  CONJUGAX_INLINE void set(Matrix out, Matrix a) const { add(out, zero(), a); }
  CONJUGAX_INLINE void set(Vector out, Vector a) const { add(out, zero(), a); }

  // out = base + scale · a.
  template <class Element>
  CONJUGAX_INLINE void add(Element out, Dual base, Element a, double scale = 1) const {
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
    blocks_.add_product(half, nothing, 1, a.value, a.tangent, kLowerA);
    blocks_.mix_with_transpose(half, 0, 1, half);
    blocks_.add_product(whole, nothing, 1, a.value, half, kLowerA);
    blocks_.lower_half(whole);
    blocks_.add_product(a.tangent, nothing, -1, whole, a.value, kLowerA | kLowerB);
  }

  void poison(Matrix a, int lane) const {
    for (int n = lane; n < dim() * blocks_.width; n += lanes()) a.value[n] = __builtin_nan("");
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
  CONJUGAX_INLINE void add_product(Dual out, Dual base, double scale, Product<A, B> product) const {
    constexpr auto update = routine(A{}, B{});
    const Dual a = product.a, b = product.b;
    const Triangles known = (a.lower ? kLowerA : 0) | (b.lower ? kLowerB : 0);
    (blocks_.*update)(out.value, base.value, scale, a.value, b.value, known);
    if (!dual_) return;
    (blocks_.*update)(out.tangent, base.tangent, scale, a.tangent, b.value, known);
    (blocks_.*update)(out.tangent, out.tangent, scale, a.value, b.tangent, known);
  }

  void mix_with_transpose(Dual out, double keep, double flip, Dual a) const {
    blocks_.mix_with_transpose(out.value, keep, flip, a.value);
    if (dual_) blocks_.mix_with_transpose(out.tangent, keep, flip, a.tangent);
  }

  // Calls use(each lane's address), in the array's own type. A lane that is not live gets `spare`.
  template <class Use>
  CONJUGAX_INLINE void with_addresses(Place place, char* const* part, double* spare, Use use) const {
    const auto as = [&](auto zero) __attribute__((always_inline)) {
      using T = decltype(zero);
      T* addresses[kMostLanes];
      addresses[0] = reinterpret_cast<T*>(part[0] + place.offset);  // The longest sequence is always live.
      for (int lane = 1; lane < lanes(); ++lane) {
        const bool live = place.live >> lane & 1;
        addresses[lane] = live ? reinterpret_cast<T*>(part[lane] + place.offset) : reinterpret_cast<T*>(spare);
      }
      use(addresses);
    };
    place.array->bytes == sizeof(float) ? as(float{}) : as(double{});
  }

  CONJUGAX_INLINE void load_part(double* out, Place place, char* const* part, int rows) const {
    if (!part[0]) std::fill_n(out, rows * blocks_.width, 0.0);
    else with_addresses(place, part, zero().value, [&](auto from) { blocks_.load(out, from, rows); });
  }

  CONJUGAX_INLINE void store_part(Place to, char* const* part, const double* a, int rows) const {
    with_addresses(to, part, space_[1].value, [&](auto addresses) { blocks_.store(addresses, a, rows); });
  }

  const Blocks& blocks_;
  const bool dual_;
  const Stack<Matrix> space_;
};

}  // namespace conjugax::gaussian
