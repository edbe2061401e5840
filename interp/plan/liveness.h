// Estimates which of a kernel's vectors the TPU compiler must hold at one time.
#ifndef SMALTI_INTERP_PLAN_LIVENESS_H_
#define SMALTI_INTERP_PLAN_LIVENESS_H_

#include "dialect/ops.h"
#include "interp/machine/live_values.h"
#include "interp/plan/builder.h"
#include "target/chips.h"

namespace smalti::interp {

// The kernel must have no dead code. Takes linear time.
LiveValues FindLiveValues(Builder& builder, KernelOp kernel, const Chip& chip);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_LIVENESS_H_
