#include "interp/memory/runs.h"

#include <algorithm>

#include "absl/functional/function_ref.h"

namespace smalti::interp {

namespace {

// Calls `visit(common, index)` for what each run of `a` shares with `b`.
void ForEachCommonRun(const DenseRuns& a, const DenseRuns& b,
                      absl::FunctionRef<void(DenseRun, size_t)> visit) {
  for (size_t i = 0, j = 0; i < a.size() && j < b.size(); ++(a[i].end() < b[j].end() ? i : j)) {
    const int64_t begin = std::max(a[i].offset, b[j].offset);
    const int64_t end = std::min(a[i].end(), b[j].end());
    if (begin < end) visit({.offset = begin, .count = end - begin}, i);
  }
}

// The same runs, counted by their elements' places in the set.
DenseRuns Packed(DenseRuns runs) {
  int64_t before = 0;
  for (DenseRun& run : runs) {
    run.offset = before;
    before += run.count;
  }
  return runs;
}

// Moves what `part` shares with each run of `from` to that run's place in `to`.
DenseRuns Moved(const DenseRuns& part, const DenseRuns& from, const DenseRuns& to) {
  DenseRuns moved;
  ForEachCommonRun(from, part, [&](DenseRun run, size_t i) {
    AppendRun(moved, {.offset = run.offset - from[i].offset + to[i].offset, .count = run.count});
  });
  return moved;
}

}  // namespace

void AppendRun(DenseRuns& runs, DenseRun run) {
  if (!runs.empty() && runs.back().end() == run.offset) {
    runs.back().count += run.count;
  } else {
    runs.push_back(run);
  }
}

DenseRuns RunsOf(const Region& region) {
  DenseRuns runs;
  ForEachRun(region, [&](int64_t offset, int64_t count) { AppendRun(runs, {offset, count}); });
  return runs;
}

DenseRuns Intersection(const Region& a, const Region& b) {
  DenseRuns both;
  ForEachCommonRun(RunsOf(a), RunsOf(b), [&](DenseRun run, size_t) { AppendRun(both, run); });
  return both;
}

DenseRuns ImageOf(const DenseRuns& part, const Region& from, const Region& to) {
  const DenseRuns source = RunsOf(from);
  const DenseRuns target = RunsOf(to);
  return Moved(Moved(part, source, Packed(source)), Packed(target), target);
}

}  // namespace smalti::interp
