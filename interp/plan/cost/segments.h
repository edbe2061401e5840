// Cuts a kernel into segments: runs of ops whose time depends only on their own work.
#ifndef SMALTI_INTERP_PLAN_COST_SEGMENTS_H_
#define SMALTI_INTERP_PLAN_COST_SEGMENTS_H_

#include <optional>
#include <vector>

#include "dialect/ops.h"
#include "interp/machine/segment.h"
#include "target/figures.h"

namespace smalti::interp {

// Also marks the end of each segment with an op.
std::vector<Segment> CutIntoSegments(KernelOp kernel, const Figures& figures,
                                     llvm::function_ref<SiteId(mlir::Location)> site_of);
// The segment's number, if the op is such a marker.
std::optional<int64_t> SegmentEndedBy(mlir::Operation* op);

// Replaces each op's location with its segment's number as the line, and its stretch's as the
// column, both counting from 1.
void LocateBySegment(KernelOp kernel);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_COST_SEGMENTS_H_
