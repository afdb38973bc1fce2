// One number for each state, padded to whole vectors.
#pragma once

#include <algorithm>

#include "common/elementary.h"
#include "common/memory.h"
#include "common/simd.h"

namespace conjugax::discrete {

using simd::kInfinity;
using simd::kLanes;
using simd::splat;
using simd::Vec;

template <class T>
inline constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

// The most vectors of states that have code of their own. Each size adds a second or two to the build.
template <class T>
inline constexpr int kMostSized = simd::kLastResort ? 0 : simd::kBytes < 64 && sizeof(T) == 4 ? 4 : 3;

// The state space. With Vectors = 0, the number of vectors that it fills is known only at run time.
template <class T_, int Vectors = 0>
class States {
 public:
  using T = T_;
  static constexpr int kVectors = Vectors;

  explicit States(int count) : count_(count), vectors_(simd::vectors_for<T>(count)) {}

  // Calls body(states), with their size as a constant if they are few. Only the loops over frames are worth it.
  template <class Body>
  CONJUGAX_INLINE void sized(Body body) const {
    if (vectors_ > kMostSized<T>) return body(*this);
    simd::with_constant<kMostSized<T>>(vectors_, [&](auto size) { body(States<T, decltype(size)::value>(count_)); });
  }

  int count() const { return count_; }
  int vectors() const { return Vectors ? Vectors : vectors_; }

  // A bit for each lane of vector v that is a state and not padding.
  unsigned real_lanes(int v) const { return (1u << (v < vectors() - 1 ? kLanes<T> : tail())) - 1; }

  // Vector v of an unpadded row.
  CONJUGAX_INLINE Vec<T> load(const T* row, int v, T padding) const {
    row += v * kLanes<T>;
    return v < vectors() - 1 ? simd::load(row) : simd::load_first(row, tail(), padding);
  }

  CONJUGAX_INLINE void store(T* row, int v, Vec<T> values) const {
    row += v * kLanes<T>;
    v < vectors() - 1 ? simd::store(row, values) : simd::store_first(row, tail(), values);
  }

  // The maximum and the sum of term(v) over all lanes of all vectors, in every lane.
  template <class Term>
  CONJUGAX_INLINE auto max(Term term) const {
    auto result = term(0);
    for (int v = 1; v < vectors(); ++v) result = simd::max(result, term(v));
    return simd::max_across(result);
  }

  template <class Term>
  CONJUGAX_INLINE auto sum(Term term) const {
    auto result = term(0);
    for (int v = 1; v < vectors(); ++v) result += term(v);
    return simd::sum_across(result);
  }

  // Calls visit(state) for each state whose bit is set in lanes(v).
  template <class Lanes, class Visit>
  CONJUGAX_INLINE void for_each(Lanes lanes, Visit visit) const {
    for (int v = 0; v < vectors(); ++v)
      for (unsigned bits = lanes(v) & real_lanes(v); bits; bits &= bits - 1)
        visit(v * kLanes<T> + __builtin_ctz(bits));
  }

 private:
  int tail() const { return count_ - (vectors() - 1) * kLanes<T>; }

  int count_, vectors_;
};

template <class V>
CONJUGAX_INLINE auto* scalars(V* row) {
  return reinterpret_cast<std::conditional_t<std::is_const_v<V>, const simd::Lane<V>, simd::Lane<V>>*>(row);
}

// Uninitialised padded rows. `rows[r][v]` is a vector, and `scalars(rows[r])[k]` is state k's number.
template <class T>
class Rows {
 public:
  using S = States<T>;
  using V = Vec<T>;

  Rows(S states, int64_t count) : states_(states), data_(count * states.vectors()) {}

  V* operator[](int64_t row) const { return data_.data() + row * states_.vectors(); }

  // Fills the first rows from an array of (rows, states), or of (states, rows) if it is `transposed`.
  __attribute__((noinline)) void read(const T* source, int64_t rows, bool transposed, T padding) const {
    const S states = states_;
    for (int64_t r = 0; r < rows; ++r) {
      V* const row = (*this)[r];
      if (transposed) {
        row[states.vectors() - 1] = splat(padding);
        for (int k = 0; k < states.count(); ++k) scalars(row)[k] = source[k * rows + r];
      } else {
        for (int v = 0; v < states.vectors(); ++v) row[v] = states.load(source + r * states.count(), v, padding);
      }
    }
  }

 private:
  S states_;
  Scratch<V> data_;
};

// One padded row, which stands in for a pointer to its vectors. A short local one can stay in registers.
template <class S, int Vectors = S::kVectors>
class Row {
 public:
  explicit Row(S) {}

  operator Vec<typename S::T>*() const { return data_; }

 private:
  mutable Vec<typename S::T> data_[Vectors] = {};
};

template <class S>
class Row<S, 0> {
 public:
  using V = Vec<typename S::T>;

  explicit Row(S states) : data_(states.vectors()) { std::fill_n(data_.data(), states.vectors(), V{}); }

  operator V*() const { return data_.data(); }

 private:
  Scratch<V> data_;
};

template <class S>
CONJUGAX_INLINE typename S::T* scalars(const Row<S>& row) {
  return scalars(&row[0]);
}

// A bit for each lane that is NaN or +inf, which no log potential may be.
template <class T>
CONJUGAX_INLINE unsigned invalid_lanes(Vec<T> x) {
  return simd::at_least(splat(std::numeric_limits<T>::max()), x) ^ simd::kAllLanes<T>;
}

// What to subtract for a maximum, so that a row of −inf stays as it is.
template <class T>
CONJUGAX_INLINE Vec<T> finite_or_zero(Vec<T> x) {
  return x == -kInfinity<T> ? Vec<T>{} : x;
}

// probability · x, to which an impossible event adds nothing, even if its x is NaN.
template <class T>
CONJUGAX_INLINE Vec<T> weighted(Vec<T> probability, Vec<T> x) {
  return probability > 0 ? probability * x : Vec<T>{};
}

// Turns log weights into probabilities, in place, and returns the log of their total.
template <class T>
__attribute__((noinline)) T softmax(States<T> states, Vec<T>* row) {
  const Vec<T> peak = states.max([&](int v) { return row[v]; });
  const Vec<T> total = states.sum([&](int v) { return row[v] = simd::exp<T>(row[v] - peak); });
  const Vec<T> scale = 1 / simd::max(total, splat(T(1)));
  for (int v = 0; v < states.vectors(); ++v) row[v] *= scale;
  return (peak + simd::log<T>(total))[0];
}

// The index at which the running sum of weight(index) passes `target`. Should rounding leave the sum short
// of it, the heaviest index.
template <class T, class Weight>
int invert_cumulative(int count, T target, Weight weight) {
  for (int index = 0; index < count; ++index)
    if ((target -= weight(index)) < 0) return index;
  int heaviest = 0;
  for (int index = 1; index < count; ++index)
    if (weight(index) > weight(heaviest)) heaviest = index;
  return heaviest;
}

}  // namespace conjugax::discrete
