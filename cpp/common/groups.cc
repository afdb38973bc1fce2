#include "common/groups.h"

#include <algorithm>
#include <tuple>

namespace conjugax {
namespace {

// A group runs for as long as its longest sequence, and pays only if this share of that work is real.
constexpr double kLeastFilled = 0.6;

}  // namespace

std::vector<Group> form_groups(std::vector<Candidate>& sequences, int lanes, int fewest) {
  std::sort(sequences.begin(), sequences.end(), [](const Candidate& a, const Candidate& b) {
    return std::tie(b.kind, b.length, a.index) < std::tie(a.kind, a.length, b.index);
  });
  std::vector<Group> groups;
  int64_t grouped = 0;
  const Candidate* const end = sequences.data() + sequences.size();
  for (const Candidate* first = sequences.data(); first < end; first += groups.back().size) {
    int size = 0;
    int64_t frames = 0;
    while (size < lanes && first + size < end && first[size].kind == first->kind) frames += first[size++].length;
    const bool pays = first->kind >= 0 && frames > kLeastFilled * lanes * first->length;
    groups.push_back({first, pays ? size : 1});
    if (pays) grouped += size;
  }
  if (grouped >= fewest) return groups;
  groups.clear();
  for (const Candidate& sequence : sequences) groups.push_back({&sequence, 1});
  return groups;
}

}  // namespace conjugax
