// The caller's arrays, for one sequence or for a group of them side by side.
#pragma once

#include <cstdint>
#include <cstring>

#include "gaussian/blocks.h"

namespace conjugax::gaussian {

// Calls visit(lane) for each bit that is set.
template <class Visit>
CONJUGAX_INLINE void for_each_lane(unsigned lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

// Where each sequence's floats or doubles start. A null part reads as zero and is not written.
struct Array {
  char *value[kMostLanes], *tangent[kMostLanes];
  int bytes;
};

// A place in an array. A lane that is not `live` there reads as zero and is not written.
struct Place {
  const Array* array;
  unsigned live;
  int64_t offset = 0;  // in bytes

  Place operator+(int64_t count) const { return {array, live, offset + count * array->bytes}; }
  Place only(unsigned lanes) const { return {array, live & lanes, offset}; }

  bool has_value() const { return array->value[0]; }
  bool has_tangent() const { return array->tangent[0]; }

  // Calls visit(address) for each part of each live lane.
  template <class Visit>
  CONJUGAX_INLINE void for_each(Visit visit) const {
    if (has_value()) for_each_lane(live, [&](int lane) { visit(array->value[lane] + offset); });
    if (has_tangent()) for_each_lane(live, [&](int lane) { visit(array->tangent[lane] + offset); });
  }

  CONJUGAX_INLINE void prefetch(int64_t count) const {
    for_each([bytes = count * array->bytes](const char* part) {
      for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(part + at, 0, 2);
      asm volatile("");  // GCC deletes a call of a function that only prefetches.
    });
  }

  __attribute__((noinline)) void clear(int64_t count) const {
    if (count > 0) for_each([&](char* part) { std::memset(part, 0, count * array->bytes); });
  }
};

// How many steps each sequence has, longest first. A lane with no sequence has none.
struct Lengths {
  int64_t of[kMostLanes];
  int sequences;

  unsigned all() const { return (1u << sequences) - 1; }

  // A bit for each sequence that has this step of the longest.
  CONJUGAX_INLINE unsigned live(int64_t step) const {
    unsigned bits = 1;
    for (int lane = 1; lane < sequences; ++lane) bits |= unsigned{of[lane] > step} << lane;
    return bits;
  }
};

}  // namespace conjugax::gaussian
