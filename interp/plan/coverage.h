// Marks the start of each block, so that a run can count it. A block's ops all run as often as it
// does, so they may still be fused, hoisted and removed.
#ifndef SMALTI_INTERP_PLAN_COVERAGE_H_
#define SMALTI_INTERP_PLAN_COVERAGE_H_

#include <cstdint>
#include <optional>

#include "dialect/dialect.h"
#include "interp/plan/builder.h"

namespace smalti::interp {

// Fills the program's `counted_blocks`. It must come before any op is moved.
void MarkBlocks(Builder& builder, KernelOp kernel);

std::optional<int64_t> BlockCountedBy(mlir::Operation* op);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_COVERAGE_H_
