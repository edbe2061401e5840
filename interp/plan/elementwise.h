// Lowers elementwise ops of any type to ops on 32-bit lanes, for scalars and for chains alike.
#ifndef SMALTI_INTERP_PLAN_ELEMENTWISE_H_
#define SMALTI_INTERP_PLAN_ELEMENTWISE_H_

#include <cstdint>

#include "interp/base/element_type.h"
#include "interp/simd/lane_op.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "mlir/IR/Operation.h"

namespace smalti::interp {

// Receives the lane ops. The ids of their results mean something only to the writer.
class LaneWriter {
 public:
  using Id = uint32_t;

  virtual ~LaneWriter() = default;
  virtual Id Constant(Lane bits) = 0;
  virtual Id Apply(LaneOp op, llvm::ArrayRef<Id> operands) = 0;
};

// A bitcast counts if it keeps the width.
bool IsElementwise(mlir::Operation* op);

llvm::SmallVector<LaneWriter::Id, 2> WriteElementwise(mlir::Operation* op,
                                                      llvm::ArrayRef<LaneWriter::Id> operands,
                                                      LaneWriter& writer);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_ELEMENTWISE_H_
