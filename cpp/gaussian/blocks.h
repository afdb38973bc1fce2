// Arithmetic on D × D blocks of doubles, behind a virtual table, so that the recursions are compiled only once.
//
// `sized_blocks.h` spreads one sequence's rows over the vectors, and `lane_blocks.h` puts another sequence in each
// lane. A D-vector is one row of a block.
#pragma once

#include <memory>

#include "common/simd.h"

namespace conjugax::gaussian {

inline constexpr int kMostLanes = simd::kLanes<double>;

// Which factors of a product are zero above the diagonal, before any transposition. A routine may skip those zeros.
using Triangles = unsigned;
inline constexpr Triangles kLowerA = 1, kLowerB = 2;

class Blocks {
 public:
  static std::unique_ptr<const Blocks> for_one(int dim);
  // Null if blocks of this size gain nothing from running side by side.
  static std::unique_ptr<const Blocks> for_group(int dim);
  virtual ~Blocks() = default;

  // Entry (i, j) of a sequence is at i · width + j · lanes + its lane.
  const int dim, lanes, width;

  // Between `rows` rows and a caller's own, with one address for each lane.
  virtual void load(double* out, const float* const* from, int rows) const = 0;
  virtual void load(double* out, const double* const* from, int rows) const = 0;
  virtual void store(float* const* to, const double* a, int rows) const = 0;
  virtual void store(double* const* to, const double* a, int rows) const = 0;

  // out = base + scale · (something). `out` may be `base`, but no other operand.
  using Update = void(double* out, const double* base, double scale, const double* a, const double* b, Triangles) const;
  virtual Update add_product = 0;             // AB
  virtual Update add_transposed_product = 0;  // A'B
  virtual Update add_image = 0;               // Ab
  virtual Update add_transposed_image = 0;    // A'b
  virtual Update add_outer = 0;               // ab'
  virtual void add(double* out, const double* base, double scale, const double* a, int rows) const = 0;

  // out = keep · A + flip · A'. `out` may be `a`.
  virtual void mix_with_transpose(double* out, double keep, double flip, const double* a) const = 0;
  // Zeroes what is above the diagonal, and halves the diagonal.
  virtual void lower_half(double* a) const = 0;
  // Replaces a symmetric S with the inverse of its lower Cholesky factor. A negative pivot gives NaN.
  virtual void whiten(double* a) const = 0;

 protected:
  Blocks(int dim, int lanes, int width) : dim(dim), lanes(lanes), width(width) {}
};

}  // namespace conjugax::gaussian
