// Takes the backward slice of a kernel from whatever decides its time.
#ifndef SMALTI_INTERP_PLAN_COST_DRY_RUN_H_
#define SMALTI_INTERP_PLAN_COST_DRY_RUN_H_

#include "dialect/ops.h"

namespace smalti::interp {

// Erases whatever decides no branch, loop, block index, size of a DMA, or semaphore.
void StripForDryRun(KernelOp kernel);
// Whether the stripped kernel does not need the contents of this declared or allocated ref.
bool IsShapeOnly(mlir::Value ref);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_COST_DRY_RUN_H_
