// Which sequences of a batch run side by side in the lanes. That ignores the number of threads, and so do the results.
#pragma once

#include <cstdint>
#include <vector>

namespace conjugax {

struct Candidate {
  int64_t index, length;
  int64_t kind;  // Only sequences of one kind may share a group. A negative kind runs alone.
};

// Sequences that run together, longest first.
struct Group {
  const Candidate* members;
  int size;
};

// Reorders `sequences`, and cuts them into groups of up to `lanes` that are of like length, and groups of one.
// A group occupies two threads at most, so with fewer than `fewest` sequences in groups, all run alone.
std::vector<Group> form_groups(std::vector<Candidate>& sequences, int lanes, int fewest);

}  // namespace conjugax
