// exp and log on vectors, good to about one unit in the last place.
#pragma once

#include <array>

#include "common/simd.h"

namespace conjugax::simd {

template <class T>
inline constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;

template <class T>
inline constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;

inline constexpr double kLog2 = 0.693147180559945309417;

template <class T>
constexpr T power_of_two(int exponent) {
  T power = 1;
  for (; exponent > 0; --exponent) power *= 2;
  for (; exponent < 0; ++exponent) power /= 2;
  return power;
}

// The exponent field of positive numbers, bias included.
template <class T>
CONJUGAX_INLINE Ints<T> exponent_field(Vec<T> x) {
  return Ints<T>(x) >> kFractionBits<T>;
}

// Adding this rounds a number to an integer, and leaves that integer in the low bits.
template <class T>
inline constexpr T kRounder = 3 * power_of_two<T>(kFractionBits<T> - 1);

// Small integers as floats. Most instruction sets have no such conversion for 64 bits.
template <class T>
CONJUGAX_INLINE Vec<T> to_float(Ints<T> n) {
  return Vec<T>(n + Ints<T>(splat(kRounder<T>))) - kRounder<T>;
}

// 1 / k!
template <class T>
inline constexpr auto kTaylor = [] {
  std::array<T, 14> terms{};
  double factorial = 1;
  for (int k = 0; k < 14; factorial *= ++k) terms[k] = 1 / factorial;
  return terms;
}();

// mantissa · 2^exponent, for positive numbers beyond the range of T.
template <class T>
struct Wide {
  Vec<T> mantissa;
  Ints<T> exponent;

  // The exponent field that the number would have, were the field unbounded.
  CONJUGAX_INLINE Ints<T> magnitude() const { return exponent_field<T>(mantissa) + exponent; }

  // The number times 2^shift, or zero if that underflows. It must not overflow.
  CONJUGAX_INLINE Vec<T> narrow(Ints<T> shift) const {
    const Vec<T> scaled = Vec<T>(Ints<T>(mantissa) + ((exponent + shift) << kFractionBits<T>));
    return magnitude() + shift > 0 ? scaled : Vec<T>{};
  }
};

// exp x, down to a Power of the smallest T. Anything lower, −inf and NaN included, gives that floor.
template <class T, int Power = 4>
CONJUGAX_INLINE Wide<T> wide_exp(Vec<T> x) {
  // log 2 in two parts, the first so short that its products with n are exact.
  constexpr T kHigh = 0.693359375, kLow = -2.121944400546905827679e-4;
  x = max(x, splat(T(-Power * kExponentBias<T> * kLog2)));
  const Vec<T> rounded = x * T(1 / kLog2) + kRounder<T>, n = rounded - kRounder<T>;
  const Vec<T> r = x - n * kHigh - n * kLow;

  // The Taylor series on |r| ≤ log(2) / 2, two terms at a time, which halves the wait for each result.
  constexpr int kDegree = sizeof(T) == 4 ? 7 : 13;
  const Vec<T> square = r * r;
  const auto pair = [&](int k) { return r * kTaylor<T>[k + 1] + kTaylor<T>[k]; };
  Vec<T> sum = pair(kDegree - 1);
#pragma GCC unroll 8
  for (int k = kDegree - 3; k > 0; k -= 2) sum = sum * square + pair(k);
  sum = (sum * square + r) + 1;
  return {sum, Ints<T>(rounded) - Ints<T>(splat(kRounder<T>))};
}

// exp x for x ≤ 0, or zero where that underflows: fewer instructions than `exp`.
template <class T>
CONJUGAX_INLINE Vec<T> exp_of_negative(Vec<T> x) {
  const Wide<T> power = wide_exp<T, 1>(x);
  return power.mantissa * Vec<T>((power.exponent + kExponentBias<T>) << kFractionBits<T>);
}

// exp(x) · 2^shift, which must not overflow. NaN gives zero.
template <class T>
CONJUGAX_INLINE Vec<T> exp(Vec<T> x, int shift = 0) {
  return wide_exp<T>(x).narrow(Ints<T>{} + shift);
}

// log(x · 2^shift) for finite x ≥ 0.
template <class T>
inline Vec<T> log(Vec<T> x, int shift = 0) {
  // x = m · 2^n, with m between √½ and √2.
  const Ints<T> n = (Ints<T>(x) - Ints<T>(splat(T(0.70710678118654752)))) >> kFractionBits<T>;
  const Vec<T> m = Vec<T>(Ints<T>(x) - (n << kFractionBits<T>));
  const Vec<T> exponent = to_float<T>(n + shift);

  // log m = 2 atanh(s), by its series.
  constexpr int kDegree = sizeof(T) == 4 ? 9 : 21;
  const Vec<T> s = (m - 1) / (m + 1), square = s * s;
  Vec<T> sum = splat(T(2.0 / kDegree));
#pragma GCC unroll 16
  for (int k = kDegree - 2; k > 0; k -= 2) sum = sum * square + T(2.0 / k);
  return x > 0 ? exponent * T(kLog2) + s * sum : splat(-kInfinity<T>);
}

}  // namespace conjugax::simd
