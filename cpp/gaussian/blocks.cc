// Instantiates the block routines.

#include "gaussian/lane_blocks.h"
#include "gaussian/sized_blocks.h"

namespace conjugax::gaussian {
namespace {

// Beyond this the loops are long enough to need no help.
constexpr int kLargestSized = simd::kLastResort ? 4 : 16;
// Blocks up to this size gain from the lanes of any vectors.
constexpr int kLargestInLanes = simd::kLastResort ? 0 : 5;

// Kind<dim>, or null if dim is above Largest.
template <template <int> class Kind, int Largest>
std::unique_ptr<const Blocks> specialise(int dim) {
  const Blocks* blocks = nullptr;
  simd::with_constant<Largest>(dim, [&](auto size) { blocks = new Kind<decltype(size)::value>(dim); });
  return std::unique_ptr<const Blocks>(blocks);
}

}  // namespace

std::unique_ptr<const Blocks> Blocks::for_one(int dim) {
  if (dim > kLargestSized) return std::unique_ptr<const Blocks>(new SizedBlocks<0>(dim));
  return specialise<SizedBlocks, kLargestSized>(dim);
}

std::unique_ptr<const Blocks> Blocks::for_group(int dim) {
  // Eight lanes also pay where one sequence's rows would be much padded, until a group's blocks crowd the cache.
  if constexpr (kMostLanes == 8)
    if (dim == 6 || dim == 9 || dim == 10) return std::unique_ptr<const Blocks>(new LaneBlocks<0>(dim));
  return specialise<LaneBlocks, kLargestInLanes>(dim);
}

}  // namespace conjugax::gaussian
