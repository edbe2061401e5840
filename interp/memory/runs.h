// Any set of a buffer's elements, as dense runs.
#ifndef SMALTI_INTERP_MEMORY_RUNS_H_
#define SMALTI_INTERP_MEMORY_RUNS_H_

#include <cstdint>
#include <vector>

#include "interp/memory/region.h"

namespace smalti::interp {

struct DenseRun {
  int64_t offset = 0;
  int64_t count = 0;

  int64_t end() const { return offset + count; }
  bool operator==(const DenseRun&) const = default;
};

// In order, with gaps between them.
using DenseRuns = std::vector<DenseRun>;

DenseRuns RunsOf(const Region& region);
DenseRuns Intersection(const Region& a, const Region& b);
// Where a copy from `from` to `to`, which are of one size, puts `part` of `from`.
DenseRuns ImageOf(const DenseRuns& part, const Region& from, const Region& to);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_RUNS_H_
