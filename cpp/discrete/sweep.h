// A chain as seen from one of its ends.
//
// Read backwards with its transitions transposed, a chain is another chain. So every query runs the same
// code from both ends to the middle frame, on two threads, decides that frame, and works back out. The
// split depends on the length alone, so no result depends on the number of threads or on the batch.
#pragma once

#include "discrete/states.h"

namespace conjugax::discrete {

// Linear weights are held times 2^kHeadroom, so that products of two use the upper half of the exponents too.
template <class T>
inline constexpr int kHeadroom = sizeof(T) == 4 ? 52 : 480;

// How many frames ahead of their use rows are prefetched.
inline constexpr int kLookAhead = 20;

// One sequence's log potentials, as XLA holds them.
template <class T>
struct Chain {
  const T *initial, *transition, *evidence;
  int64_t length;
  bool varying;  // whether there is a transition matrix for each step
};

// A matrix of potentials with one column for each state, relative to its largest entry.
template <class T>
class Table {
 public:
  using S = States<T>;

  __attribute__((noinline)) Table(S states, int rows)
      : log(states, rows), linear(states, rows), states_(states), rows_(rows) {}

  // Takes log potentials from `source`, unless it holds them already.
  CONJUGAX_INLINE const Table& read(const T* source, bool transposed) {
    if (source != source_) prepare(source_ = source, transposed);
    return *this;
  }

  Rows<T> log, linear;
  T shift = 0;   // the largest entry, or NaN if any is invalid
  T lowest = 0;  // the smallest entry of `log`

 private:
  __attribute__((noinline)) void prepare(const T* source, bool transposed) {
    const S states = states_;
    log.read(source, rows_, transposed, -kInfinity<T>);
    Vec<T> largest = splat(-kInfinity<T>), negated = largest;
    unsigned invalid = 0;
    for (int r = 0; r < rows_; ++r) {
      for (int v = 0; v < states.vectors(); ++v) {
        invalid |= invalid_lanes<T>(log[r][v]);
        largest = simd::max(log[r][v], largest);
        negated = simd::max(-states.load(source + int64_t{r} * states.count(), v, kInfinity<T>), negated);
      }
    }
    largest = finite_or_zero<T>(simd::max_across(largest));
    for (int r = 0; r < rows_; ++r)
      for (int v = 0; v < states.vectors(); ++v) linear[r][v] = simd::exp<T>(log[r][v] -= largest, kHeadroom<T>);
    shift = invalid ? kNaN<T> : largest[0];
    lowest = -simd::max_across(negated)[0] - largest[0];
  }

  S states_;
  int rows_;
  const T* source_ = nullptr;
};

// The frames from one end of a chain to the frame `steps` further in. Step s leads from position s to s + 1.
template <class T>
class Sweep {
 public:
  using S = States<T>;

  Sweep(S states, const Chain<T>& chain, bool reversed, int64_t steps)
      : states(states), chain(chain), reversed(reversed), steps(steps),
        onward_(states, states.count()), return_(states, states.count()) {}

  int64_t frame(int64_t position) const { return reversed ? chain.length - 1 - position : position; }

  // A position's row in an array of (frames, states).
  template <class U>
  U* row(U* array, int64_t position) const {
    return array + frame(position) * states.count();
  }

  // Starts to load a position's row, if the sweep has one. Long rows outrun the processor's own prefetching,
  // above all on the way back.
  template <class Sized>
  CONJUGAX_INLINE void prefetch(Sized states, const T* array, int64_t position) const {
    if (Sized::kVectors > 0 || position < 0 || position > steps) return;
    for (int k = 0; k < states.count(); k += 64 / sizeof(T)) __builtin_prefetch(row(array, position) + k, 0, 2);
  }

  // A step's matrix in an array shaped like the transitions.
  template <class U>
  U* matrix(U* array, int64_t step) const {
    return chain.varying ? array + (frame(step) - reversed) * states.count() * states.count() : array;
  }

  // The step's potentials, with a row for each state before it, or for each state after it.
  const Table<T>& from(int64_t step) { return onward_.read(matrix(chain.transition, step), reversed); }
  const Table<T>& into(int64_t step) { return return_.read(matrix(chain.transition, step), !reversed); }

  // Writes the log weights before any evidence, less the shift that it returns.
  __attribute__((noinline)) T start(Vec<T>* out) const {
    unsigned invalid = 0;
    const Vec<T> shift = finite_or_zero<T>(states.max([&](int v) {
      out[v] = reversed ? Vec<T>{} : states.load(chain.initial, v, -kInfinity<T>);
      invalid |= invalid_lanes<T>(out[v]);
      return out[v];
    }));
    for (int v = 0; v < states.vectors(); ++v) out[v] -= shift;
    return invalid ? kNaN<T> : shift[0];
  }

  const S states;
  const Chain<T> chain;
  const bool reversed;
  const int64_t steps;

 private:
  Table<T> onward_, return_;
};

}  // namespace conjugax::discrete
