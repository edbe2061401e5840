// Estimates the work that each op gives each of a core's functional units.
#ifndef SMALTI_INTERP_PLAN_COST_OP_COST_H_
#define SMALTI_INTERP_PLAN_COST_OP_COST_H_

#include "interp/machine/segment.h"
#include "llvm/ADT/DenseMap.h"
#include "mlir/IR/Operation.h"
#include "target/figures.h"

namespace smalti::interp {

// It infers each vector's layout from its operands', so ops must be counted in order.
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

#endif  // SMALTI_INTERP_PLAN_COST_OP_COST_H_
