// Each frame's squared whitened residual under each state. Frames lie across the lanes, so no size needs padding,
// and the residuals never leave the registers.
#pragma once

#include <algorithm>

#include "common/memory.h"
#include "common/simd.h"

namespace conjugax::regression {

using simd::kLanes;
using simd::Vec;

// Of shape (states, outputs, size). In the last `outputs` columns, each state's matrix is upper triangular.
template <class T>
struct Projector {
  const T* entries;
  int states, outputs, size;
};

template <class T>
class Distances {
 public:
  static constexpr int kVectors = 3, kFrames = kVectors * kLanes<T>;

  explicit Distances(Projector<T> projector) : projector_(projector), columns_(projector.size * kVectors) {}

  // out[t, k] = |projector[k] · rows[t]|², for up to kFrames rows.
  void operator()(const T* rows, int frames, T* out) {
    const auto [entries, states, outputs, size] = projector_;
    T* const columns = reinterpret_cast<T*>(columns_.data());
    for (int t = 0; t < kFrames; ++t)
      for (int j = 0; j < size; ++j) columns[j * kFrames + t] = t < frames ? rows[t * size + j] : 0;

    // Tiles of nearly equal height, since a low one cannot keep the multipliers busy.
    const int tiles = (outputs + kTallest - 1) / kTallest, height = outputs / tiles, taller = outputs % tiles;
    for (int k = 0; k < states; ++k) {
      Vec<T> squares[kVectors] = {};
      for (int tile = 0, first = 0; tile < tiles; first += height + (tile++ < taller))
        simd::with_constant<kTallest>(height + (tile < taller), [&](auto rows) __attribute__((always_inline)) {
          add_squares<decltype(rows)::value>(k, first, squares);
        });
      T lanes[kFrames];
      for (int v = 0; v < kVectors; ++v) simd::store(lanes + v * kLanes<T>, squares[v]);
      for (int t = 0; t < frames; ++t) out[int64_t{t} * states + k] = lanes[t];
    }
  }

 private:
  static constexpr int kTallest = simd::kRegisters / 4;

  template <int Height>
  CONJUGAX_INLINE void add_squares(int state, int first, Vec<T>* squares) const {
    const int size = projector_.size, regressors = size - projector_.outputs;
    const T* const entries = projector_.entries + (int64_t{state} * projector_.outputs + first) * size;
    Vec<T> residuals[Height][kVectors] = {};
    const auto add = [&](int j) __attribute__((always_inline)) {
      Vec<T> column[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) column[v] = simd::in_register(columns_[j * kVectors + v]);
#pragma GCC unroll 8
      for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) residuals[i][v] += column[v] * entries[int64_t{i} * size + j];
      }
    };
    for (int j = 0; j < regressors; ++j) add(j);
    for (int j = regressors + first; j < size; ++j) add(j);
#pragma GCC unroll 8
    for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) squares[v] += residuals[i][v] * residuals[i][v];
    }
  }

  const Projector<T> projector_;
  Scratch<Vec<T>> columns_;
};

}  // namespace conjugax::regression
