// Several sequences side by side, one in each lane of a vector. A recursion then reads as it would on plain numbers,
// with no padding and no sums across lanes, and the lanes never meet.
#pragma once

#include "common/simd.h"

namespace conjugax::simd {

// Nearly equal tiles, at most Most long, that cover `count` items. A short one would leave the multipliers idle.
template <int Most>
class Tiles {
 public:
  explicit Tiles(int count) : tiles_((count + Most - 1) / Most), size_(count / tiles_), longer_(count % tiles_) {}

  // Calls body(first item, size) on each.
  template <class Body>
  CONJUGAX_INLINE void for_each_size(Body body) const {
    for (int tile = 0, first = 0; tile < tiles_; first += size_ + (tile++ < longer_))
      body(first, size_ + (tile < longer_));
  }

  // The same, with the size as a constant. The caller knows that it is at least Least.
  template <int Least = 1, class Body>
  CONJUGAX_INLINE void for_each(Body body) const {
    for_each_size([&](int first, int size) {
      with_constant<Most>(size, [&](auto constant) {
        if constexpr (decltype(constant)::value >= Least) body(first, constant);
      });
    });
  }

 private:
  const int tiles_, size_, longer_;
};

// out[n][lane] = from[lane][n], for n below `count`.
template <class T, class U>
__attribute__((noinline)) void interlace(Vec<T>* out, const U* const* from, int count) {
  constexpr int kSide = kLanes<T>;
  if (count < kSide) {
    for (int n = 0; n < count; ++n) {
      Vec<T> numbers;
#pragma GCC unroll 16
      for (int lane = 0; lane < kSide; ++lane) numbers[lane] = from[lane][n];
      out[n] = numbers;
    }
    return;
  }
  for (int next = 0; next < count; next += kSide) {
    const int first = next + kSide < count ? next : count - kSide;  // The last tile overlaps the one before.
    Vec<T> tile[kSide];
#pragma GCC unroll 16
    for (int lane = 0; lane < kSide; ++lane) tile[lane] = load_as<T>(from[lane] + first);
    transpose(tile);
#pragma GCC unroll 16
    for (int n = 0; n < kSide; ++n) out[first + n] = tile[n];
  }
}

// to[lane][n] = from[n][lane], for n below `count`.
template <class T, class U>
__attribute__((noinline)) void unlace(U* const* to, const Vec<T>* from, int count) {
  constexpr int kSide = kLanes<T>;
  if (count < kSide) {
    for (int lane = 0; lane < kSide; ++lane)
      for (int n = 0; n < count; ++n) to[lane][n] = from[n][lane];
    return;
  }
  for (int next = 0; next < count; next += kSide) {
    const int first = next + kSide < count ? next : count - kSide;
    Vec<T> tile[kSide];
#pragma GCC unroll 16
    for (int n = 0; n < kSide; ++n) tile[n] = from[first + n];
    transpose(tile);
#pragma GCC unroll 16
    for (int lane = 0; lane < kSide; ++lane) {
      const auto numbers = __builtin_convertvector(tile[lane], typename VectorOf<U, kSide>::type);
      std::memcpy(to[lane] + first, &numbers, sizeof numbers);
    }
  }
}

}  // namespace conjugax::simd
