// Estimates the work that each op gives each of a core's functional units.
#ifndef SMALTI_INTERP_PLAN_COST_OP_COST_H_
#define SMALTI_INTERP_PLAN_COST_OP_COST_H_

#include "dialect/ops.h"
#include "interp/machine/segment.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "mlir/IR/Operation.h"
#include "target/figures.h"

namespace smalti::interp {

// It infers each vector's layout from its operands', so ops must be counted in order.
class WorkCounter {
 public:
  WorkCounter(const Figures& figures, KernelOp kernel);

  // No later op starts before all the earlier ones have their results.
  void BeginStretch() { stretch_began_ = last_ready_; }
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
  llvm::DenseSet<int64_t> cut_sizes_;  // Those that windows have only where the grid cuts an array.
  // When each value would be ready, in cycles, if the units could issue any number of ops.
  llvm::DenseMap<mlir::Value, double> ready_;
  double stretch_began_ = 0;
  double last_ready_ = 0;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_COST_OP_COST_H_
