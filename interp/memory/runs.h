// Any set of a buffer's elements, as dense runs.
#ifndef SMALTI_INTERP_MEMORY_RUNS_H_
#define SMALTI_INTERP_MEMORY_RUNS_H_

#include <cstdint>
#include <vector>

#include "interp/memory/region.h"
#include "interp/memory/strided.h"

namespace smalti::interp {

struct DenseRun {
  int64_t offset = 0;
  int64_t count = 0;

  int64_t end() const { return offset + count; }
  bool operator==(const DenseRun&) const = default;
};

// In order, with gaps between them.
using DenseRuns = std::vector<DenseRun>;

// Calls `visit(offset, count)` for runs of adjacent elements that make up the region, in order.
template <typename Visit>
void ForEachRun(const Region& region, Visit visit) {
  ForEachRow(region.shape, region.strides, region.strides, [&](const RowPair& row) {
    if (row.a_step == 1) return visit(region.offset + row.a, row.count);
    for (int64_t i = 0; i < row.count; ++i) visit(region.offset + row.a + i * row.a_step, 1);
  });
}

DenseRuns RunsOf(const Region& region);
DenseRuns Intersection(const Region& a, const Region& b);
// Joins `run` to the last one if it continues that.
void AppendRun(DenseRuns& runs, DenseRun run);
// Where a copy from `from` to `to`, which are of one size, puts `part` of `from`.
DenseRuns ImageOf(const DenseRuns& part, const Region& from, const Region& to);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_RUNS_H_
