// Vectors as wide as the instruction set being compiled for, on the vector extensions of GCC and Clang.
// Arithmetic, comparisons, `mask ? a : b` and `v[lane]` are built in; this file adds the rest.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__AVX2__)
// GCC 12 takes the deliberately undefined operands inside its own intrinsics for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define CONJUGAX_INLINE inline __attribute__((always_inline))

namespace conjugax::simd {

#if defined(__AVX512F__)
inline constexpr int kBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kBytes = 32;
#else
inline constexpr int kBytes = 16;  // SSE2 or NEON
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

// Few x86 processors lack AVX2, so their kernels are not worth specialising much. On ARM, NEON is the only set.
#if defined(__x86_64__) && !defined(__AVX2__)
inline constexpr bool kLastResort = true;
#else
inline constexpr bool kLastResort = false;
#endif

template <class T, int Count = kBytes / sizeof(T)>
struct VectorOf {
  typedef T type __attribute__((vector_size(Count * sizeof(T))));
};

template <class T>
using Vec = typename VectorOf<T>::type;

// The type of a vector's lanes.
template <class V>
using Lane = std::decay_t<decltype(std::declval<V>()[0])>;

// Integers of the same width as T. Comparisons give these: −1 for true and 0 for false.
template <class T>
using Ints = decltype(Vec<T>{} < Vec<T>{});

template <class T>
inline constexpr int kLanes = kBytes / sizeof(T);

// A bit for each lane.
template <class T>
inline constexpr unsigned kAllLanes = (1u << kLanes<T>) - 1;

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

// How many vectors hold `count` numbers.
template <class T>
constexpr int vectors_for(int count) {
  return (count + kLanes<T> - 1) / kLanes<T>;
}

template <class T>
CONJUGAX_INLINE Vec<T> splat(T x) {
  return x - Vec<T>{};
}

template <class Body, int... Below>
CONJUGAX_INLINE void with_constant([[maybe_unused]] int count, [[maybe_unused]] Body body,
                                   std::integer_sequence<int, Below...>) {
  void(((count == Below + 1 && (body(std::integral_constant<int, Below + 1>()), true)) || ...));
}

// Calls body(count as a constant), for a count from 1 to Most, so that loops over it unroll into registers.
// Forcing a large `body` inline slows the build, as GCC optimises all its copies again at each level of the calls.
template <int Most, class Body>
CONJUGAX_INLINE void with_constant(int count, Body body) {
  with_constant(count, body, std::make_integer_sequence<int, Most>());
}

// 0, 1, 2, ...
template <class T>
CONJUGAX_INLINE Ints<T> lane_numbers() {
  Ints<T> numbers{};
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

// Loads and stores need no alignment.
template <class T>
CONJUGAX_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

// A vector of T from as many numbers of another type.
template <class T, class U>
CONJUGAX_INLINE Vec<T> load_as(const U* from) {
  // GCC 12 widens a vector in two halves, through the stack.
#if defined(__AVX512F__)
  if constexpr (sizeof(U) < sizeof(T)) return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif defined(__AVX2__)
  if constexpr (sizeof(U) < sizeof(T)) return _mm256_cvtps_pd(_mm_loadu_ps(from));
#endif
  typename VectorOf<U, kLanes<T>>::type v;
  std::memcpy(&v, from, sizeof v);
  return __builtin_convertvector(v, Vec<T>);
}

template <class T>
CONJUGAX_INLINE void store(T* to, Vec<T> v) {
  typedef T Unaligned __attribute__((vector_size(kBytes), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = v;
}

// The first `count` lanes from memory and `rest` in the others. No memory is touched beyond them.
template <class T>
CONJUGAX_INLINE Vec<T> load_first(const T* from, int count, T rest) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_mask_loadu_ps(splat(rest), (1u << count) - 1, from);
  else return _mm512_mask_loadu_pd(splat(rest), (1u << count) - 1, from);
#elif defined(__AVX2__)
  const Ints<T> mask = lane_numbers<T>() < count;
  if constexpr (sizeof(T) == 4) return mask ? Vec<T>(_mm256_maskload_ps(from, __m256i(mask))) : splat(rest);
  else return mask ? Vec<T>(_mm256_maskload_pd(from, __m256i(mask))) : splat(rest);
#else
  Vec<T> v{};
  for (int lane = 0; lane < kLanes<T>; ++lane) v[lane] = lane < count ? from[lane] : rest;
  return v;
#endif
}

template <class T>
CONJUGAX_INLINE void store_first(T* to, int count, Vec<T> v) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, (1u << count) - 1, v);
  else _mm512_mask_storeu_pd(to, (1u << count) - 1, v);
#elif defined(__AVX2__)
  // AMD's processors take some forty operations for a masked store.
  typedef T Half __attribute__((vector_size(16), aligned(sizeof(T))));
  if (count == kLanes<T>) return store(to, v);
  Half part = Half(_mm256_castsi256_si128(__m256i(v)));
  if (count & kLanes<T> / 2) {
    *reinterpret_cast<Half*>(to) = part;
    part = Half(_mm256_extracti128_si256(__m256i(v), 1)), to += kLanes<T> / 2;
  }
#pragma GCC unroll 4
  for (int lane = 0; lane < kLanes<T> / 2 - 1; ++lane)
    if (lane < (count & (kLanes<T> / 2 - 1))) to[lane] = part[lane];
#else
  for (int lane = 0; lane < kLanes<T>; ++lane)
    if (lane < count) to[lane] = v[lane];
#endif
}

// The same vector, loaded once. Left to itself, GCC reads it from memory again for each use.
template <class V>
CONJUGAX_INLINE V in_register(V v) {
#if defined(__x86_64__)
  asm("" : "+v"(v));
#elif defined(__aarch64__)
  asm("" : "+w"(v));
#endif
  return v;
}

// Adds each lane to a total kept in double.
template <class V>
CONJUGAX_INLINE void accumulate(double* totals, V v) {
  if constexpr (sizeof(Lane<V>) == sizeof(double)) {
    store(totals, load(totals) + v);
  } else {
    // In halves, since GCC sends anything wider than a register through the stack.
    typedef float Half __attribute__((vector_size(kBytes / 2)));
    Half halves[2];
    std::memcpy(halves, &v, sizeof v);
    for (int half = 0; half < 2; ++half, totals += kLanes<double>) {
#if defined(__AVX2__) && !defined(__AVX512F__)
      store(totals, load(totals) + _mm256_cvtps_pd(halves[half]));
#elif defined(__aarch64__)
      store(totals, load(totals) + Vec<double>(vcvt_f64_f32(float32x2_t(halves[half]))));
#else
      store(totals, load(totals) + __builtin_convertvector(halves[half], Vec<double>));
#endif
    }
  }
}

// The larger of each pair of lanes, or `b` where either is NaN.
template <class V>
CONJUGAX_INLINE V max(V a, V b) {
  // GCC spends two instructions on the portable form.
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm512_max_pd(a, b);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm256_max_pd(a, b);
#elif defined(__SSE2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm_max_pd(a, b);
#endif
  return a > b ? a : b;
}

CONJUGAX_INLINE Vec<double> sqrt(Vec<double> x) {
#if defined(__AVX512F__)
  return _mm512_sqrt_pd(x);
#elif defined(__AVX2__)
  return _mm256_sqrt_pd(x);
#else
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = __builtin_sqrt(x[lane]);
  return x;
#endif
}

// Bit i is set where lane i of `a` is at least that of `b`.
template <class V>
CONJUGAX_INLINE unsigned at_least(V a, V b) {
  [[maybe_unused]] constexpr bool kSingle = sizeof(Lane<V>) == 4;
#if defined(__AVX512F__)
  if constexpr (kSingle) return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
  else return _mm512_cmp_pd_mask(a, b, _CMP_GE_OQ);
#elif defined(__AVX2__)
  if constexpr (kSingle) return _mm256_movemask_ps(__m256(a >= b));
  else return _mm256_movemask_pd(__m256d(a >= b));
#elif defined(__SSE2__)
  if constexpr (kSingle) return _mm_movemask_ps(__m128(a >= b));
  else return _mm_movemask_pd(__m128d(a >= b));
#elif defined(__aarch64__)
  if constexpr (kSingle) return vaddvq_u32(uint32x4_t(a >= b) & uint32x4_t{1, 2, 4, 8});
  else return vaddvq_u64(uint64x2_t(a >= b) & uint64x2_t{1, 2});
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes<Lane<V>>; ++lane) bits |= unsigned(a[lane] >= b[lane]) << lane;
  return bits;
#endif
}

// Lanes of `a` and `b` by their number, in which those of `b` follow those of `a`.
template <int... Index, class V>
CONJUGAX_INLINE V shuffle(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Index...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Index...});
#endif
}

// Lane i trades places with lane i xor Distance.
template <int Distance, class V, int... Lanes>
CONJUGAX_INLINE V exchange(V v, std::integer_sequence<int, Lanes...>) {
  return shuffle<(Lanes ^ Distance)...>(v, v);
}

// One stage of a transposition. Within 16 bytes it zips the two vectors, and beyond that it swaps whole blocks:
// each is one quick instruction.
template <int Distance, class V, int... Lanes>
CONJUGAX_INLINE void interleave(V& a, V& b, std::integer_sequence<int, Lanes...>) {
  constexpr int kCount = sizeof...(Lanes), kNear = 16 / sizeof(Lane<V>);
  const V first = a;
  if constexpr (Distance < kNear) {
    a = shuffle<(Lanes / kNear * kNear + Lanes % kNear / 2 + Lanes % 2 * kCount)...>(first, b);
    b = shuffle<(Lanes / kNear * kNear + (Lanes % kNear + kNear) / 2 + Lanes % 2 * kCount)...>(first, b);
  } else {
    a = shuffle<(Lanes & Distance ? kCount + Lanes - Distance : Lanes)...>(first, b);
    b = shuffle<(Lanes & Distance ? kCount + Lanes : Lanes + Distance)...>(first, b);
  }
}

// Transposes as many vectors as each has lanes.
template <class V, int Distance = sizeof(V) / sizeof(Lane<V>) / 2>
CONJUGAX_INLINE void transpose(V* tile) {
  constexpr int kCount = sizeof(V) / sizeof(Lane<V>);
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i)
    if (!(i & Distance)) interleave<Distance>(tile[i], tile[i + Distance], std::make_integer_sequence<int, kCount>());
  if constexpr (Distance > 1) transpose<V, Distance / 2>(tile);
}

// The sum, and the maximum, of all lanes, in every lane.
template <class V, int Distance = kLanes<Lane<V>> / 2>
CONJUGAX_INLINE V sum_across(V v) {
  v += exchange<Distance>(v, std::make_integer_sequence<int, kLanes<Lane<V>>>());
  if constexpr (Distance > 1) return sum_across<V, Distance / 2>(v);
  return v;
}

template <class V, int Distance = kLanes<Lane<V>> / 2>
CONJUGAX_INLINE V max_across(V v) {
  v = max(v, exchange<Distance>(v, std::make_integer_sequence<int, kLanes<Lane<V>>>()));
  if constexpr (Distance > 1) return max_across<V, Distance / 2>(v);
  return v;
}

}  // namespace conjugax::simd
