// The forward pass: block Cholesky elimination of a banded precision J, one step at a time.
#pragma once

#include <limits>
#include <utility>

#include "gaussian/band.h"

namespace conjugax::gaussian {

// What integrating out step t leaves: Z⁻ᵀ x[t] + Σ V[l] x[t + l] − u is a standard normal, for l = 1 … reach.
struct Factor {
  const Stack<Matrix>& blocks;
  int64_t first;
  Vector u;
  int reach;

  Matrix Z() const { return blocks[first].triangular(); }
  Matrix V(int lag) const { return blocks[first + lag]; }
};

// What the steps already integrated out add to J and h on the next L steps. Only blocks with i ≤ j are kept.
// Index L stays zero: it is the step that enters the window next.
class Message {
 public:
  Message(const Algebra& algebra, int lags)
      : size_(lags + 1), precision_(algebra.matrices(size_ * size_).zeroed()), linear_(algebra.vectors(size_).zeroed()) {}

  Matrix precision(int i, int j) const { return precision_[i * size_ + j]; }
  Vector linear(int i) const { return linear_[i]; }

 private:
  int size_;
  Stack<Matrix> precision_;
  Stack<Vector> linear_;
};

// Integrates out the first `count` steps of a chain, and then replays their factors from last to first.
//
// A long chain's factors would take as much memory as J, and faulting that in is no faster than finding them
// again. So it keeps one segment of them, and the message at the start of every segment. Where the replay
// will write `results` in double, each factor waits there instead, in its own step's place: that is the shelf.
class Elimination {
 public:
  enum class Passes { kForward, kBoth };

  Elimination(const Blocks& blocks, const Band& chain, int64_t count, Passes passes = Passes::kBoth,
              const Band* results = nullptr)
      : algebra(blocks, chain.diagonals.has_tangent()),
        chain(chain),
        message(algebra, chain.lags),
        count_(count),
        shelf_(results && results->holds_doubles() && !keeps_all() ? results : nullptr),
        replays_(passes == Passes::kBoth && !shelf_),
        segment_(replays_ ? segment_length() : 1),
        blocks_(algebra.matrices(segment_ * (chain.lags + 1))),
        whitened_(algebra.vectors(segment_)),
        saved_precision_(algebra.matrices(saved_messages() * chain.lags * chain.lags)),
        saved_linear_(algebra.vectors(saved_messages() * chain.lags)),
        matrices_(algebra.matrices(2)),
        vectors_(algebra.vectors(1)),
        couplings_(algebra.matrices(chain.lags)),
        coupled_(chain.lags) {
    std::fill_n(coupled_.data(), chain.lags, 0);
  }

  const Algebra algebra;
  const Band chain;
  const Message message;

  // Calls visit(t, factor) after each step.
  template <class Visit>
  void forward(Visit visit) const {
    for (int64_t begin = 0; begin < count_; begin += segment_) {
      const int64_t end = std::min(begin + segment_, count_);
      if (replays_ && end < count_) for_saved(begin, [&](auto live, auto saved) { algebra.set(saved, live); });
      for (int64_t t = begin; t < end; ++t) visit(t, eliminate(t, factor(t, begin)));
      if (shelf_) {
        for_shelved(begin, [&](auto live, Place place) { algebra.store(place, live); });
        shelf_->prefetch(begin + 2);
      }
    }
  }

  template <class Visit>
  void backward(Visit visit) const {
    for (int64_t end = count_, begin; end > 0; end = begin) {
      begin = (end - 1) / segment_ * segment_;
      if (shelf_) {
        for_shelved(begin, [&](auto live, Place place) { algebra.load(live, place); });
      } else if (end < count_) {
        for_saved(begin, [&](auto live, auto saved) { algebra.set(live, saved); });
        for (int64_t t = begin; t < end; ++t) eliminate(t, factor(t, begin));
      }
      for (int64_t t = end - 1; t >= begin; --t) visit(t, factor(t, begin));
    }
  }

 private:
  // All the factors are kept if they fit in the first size; otherwise a segment fits in a core's own cache.
  static constexpr int64_t kKeepAllBytes = 4 << 20, kSegmentBytes = 128 << 10, kShortestSegment = 16;
  // As in chains/gaussian/elimination.py: a pivot within this many roundings of zero is noise.
  static constexpr double kNoiseFloor = 16 * std::numeric_limits<double>::epsilon();

  int64_t step_bytes() const { return algebra.matrix_bytes() * (chain.lags + 1); }
  bool keeps_all() const { return count_ * step_bytes() <= kKeepAllBytes; }

  int64_t segment_length() const {
    return keeps_all() ? std::max<int64_t>(count_, 1) : std::max(kSegmentBytes / step_bytes(), kShortestSegment);
  }

  // Pairs each part of step t's factor with its place on the shelf. There, a segment is one step.
  template <class Copy>
  void for_shelved(int64_t t, Copy copy) const {
    const Factor f = factor(t, t);
    copy(f.u, shelf_->vector(t));
    copy(f.Z(), shelf_->diagonal(t));
    for (int lag = 1; lag <= f.reach; ++lag) copy(f.V(lag), shelf_->between(t, lag));
  }

  int64_t saved_messages() const { return replays_ && count_ > 0 ? (count_ - 1) / segment_ : 0; }

  template <class Copy>
  void for_saved(int64_t begin, Copy copy) const {
    const int64_t lags = chain.lags, first = begin / segment_ * lags;
    for (int i = 0; i < lags; ++i) {
      copy(message.linear(i), saved_linear_[first + i]);
      for (int j = i; j < lags; ++j) copy(message.precision(i, j), saved_precision_[(first + i) * lags + j]);
    }
  }

  Factor factor(int64_t t, int64_t begin) const {
    return {blocks_, (t - begin) * (chain.lags + 1), whitened_[t - begin], chain.reach(t)};
  }

  Factor eliminate(int64_t t, const Factor& f) const {
    const Algebra& a = algebra;
    const Matrix own = matrices_[0], joined = matrices_[1], Z = f.Z();
    const Vector linear = vectors_[0];

    a.load(own, chain.diagonal(t));
    a.symmetrize(own);
    // Past its end, a sequence in a group is standard normals, which are tied to nothing and add nothing.
    for_each_lane(~chain.live(t) & ((1u << a.lanes()) - 1), [&](int lane) {
      for (int i = 0; i < a.dim(); ++i) a.diagonal(own, i, lane) = 1;
    });
    a.add(Z, message.precision(0, 0), own);
    chain.prefetch(t + 2);
    a.whiten(Z);
    check_pivots(Z, own);

    for (int lag = 1; lag <= f.reach; ++lag) {
      const Matrix given = coupling(t, lag);
      if (lag < chain.lags) a.add(joined, message.precision(0, lag), given);
      a.set(f.V(lag), Z * (lag < chain.lags ? joined : given));
    }
    a.load(linear, chain.vector(t));
    a.add(linear, message.linear(0), linear);
    a.set(f.u, Z * linear);

    for (int i = 1; i <= f.reach; ++i) {
      for (int j = i; j <= f.reach; ++j)
        a.set(message.precision(i - 1, j - 1), message.precision(i, j) - f.V(i).t() * f.V(j));
      a.set(message.linear(i - 1), message.linear(i) - f.V(i).t() * f.u);
    }
    return f;
  }

  // J[t, t + lag]. Where the steps share it, it is read again only when a sequence of the group ends.
  CONJUGAX_INLINE Matrix coupling(int64_t t, int lag) const {
    const Matrix block = couplings_[lag - 1];
    const Place place = chain.between(t, lag);
    if (chain.shared && std::exchange(coupled_[lag - 1], place.live) == place.live) return block;
    algebra.load(block, place);
    if (chain.direction > 0) algebra.set(block, block.t());
    return block;
  }

  // Spoils a factor unless its pivots, the inverse squares of Z's diagonal, are positive. NaN fails the test too.
  void check_pivots(Matrix Z, Matrix own) const {
    for (int lane = 0; lane < algebra.lanes(); ++lane) {
      bool positive = true;
      for (int i = 0; i < algebra.dim(); ++i) {
        const double scale = algebra.diagonal(Z, i, lane);
        positive &= kNoiseFloor * algebra.diagonal(own, i, lane) * scale * scale < 1;
      }
      if (!positive) algebra.poison(Z, lane);
    }
  }

  const int64_t count_;
  const Band* const shelf_;
  const bool replays_;
  const int64_t segment_;
  const Stack<Matrix> blocks_;
  const Stack<Vector> whitened_;
  const Stack<Matrix> saved_precision_;
  const Stack<Vector> saved_linear_;
  const Stack<Matrix> matrices_;
  const Stack<Vector> vectors_;
  const Stack<Matrix> couplings_;
  const Scratch<unsigned> coupled_;  // the lanes that were live when each of those was read
};

}  // namespace conjugax::gaussian
