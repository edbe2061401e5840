// Simplifications that help both back ends. Each takes a verified kernel and leaves one.
#ifndef SMALTI_DIALECT_OPTIMIZE_H_
#define SMALTI_DIALECT_OPTIMIZE_H_

#include "dialect/ops.h"

namespace smalti {

// Folds, merges common subexpressions, hoists loop invariants, then does `tidy`. It changes no
// result and no finding: floats are never folded, and loads, stores and DMAs never merge or move.
// A vector that is hoisted stays live through the loop, which on a TPU costs VMEM.
void optimize(KernelOp kernel, bool hoistVectors = true);

// Erases dead code, unused loads included, and gathers one copy of each constant at the top of the
// kernel.
void tidy(KernelOp kernel);

}  // namespace smalti

#endif  // SMALTI_DIALECT_OPTIMIZE_H_
