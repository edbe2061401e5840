// Asks the built-in rules about a kernel that is being planned.
#ifndef SMALTI_INTERP_PLAN_REFUSALS_H_
#define SMALTI_INTERP_PLAN_REFUSALS_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "dialect/ops.h"
#include "interp/diagnostics/refusal.h"
#include "target/chips.h"

namespace smalti::interp {

// May optimise the kernel. Adds an op that watches each index that only lacks a promise.
std::vector<Refusal> FindRefusals(KernelOp kernel, const Chip& chip);

// For such an op, which of the refusals it is for.
std::optional<size_t> RefusalWatchedBy(mlir::Operation* op);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_REFUSALS_H_
