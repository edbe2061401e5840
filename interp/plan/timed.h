// The planner's steps for a kernel that is to be timed.
#ifndef SMALTI_INTERP_PLAN_TIMED_H_
#define SMALTI_INTERP_PLAN_TIMED_H_

#include <optional>

#include "dialect/ops.h"
#include "interp/machine/segment.h"
#include "interp/plan/builder.h"
#include "target/figures.h"

namespace smalti::interp {

// Cuts the body into the program's segments, and marks the end of each with an op.
void CutIntoSegments(Builder& builder, KernelOp kernel, const Figures& figures);
std::optional<int64_t> SegmentEndedBy(mlir::Operation* op);
// Replaces each op's location with its segment's number as the line, and its stretch's as the
// column, both counting from 1.
void LocateBySegment(KernelOp kernel);

// Erases whatever decides no branch, loop, block index, size of a DMA, or semaphore.
void StripForDryRun(KernelOp kernel);
// Whether that has left no use for the contents of a declared or allocated ref.
bool IsShapeOnly(mlir::Value ref);

// Counts what ops give a core to do. It must be shown them in order.
class WorkCounter {
 public:
  explicit WorkCounter(const Figures& figures) : figures_(figures) {}

  Work Count(mlir::Operation* op);

 private:
  // How a vector lies in registers.
  struct Layout {
    bool same_planes = false;  // One register serves all along the leading axes,
    bool same_rows = false;    // along the second-to-last axis,
    bool same_lanes = false;   // or along the last.
    bool is_column = false;    // Its last axis runs down the rows, as a row sum's does.
  };
  class Op;

  const Figures& figures_;
  llvm::DenseMap<mlir::Value, Layout> layouts_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_TIMED_H_
