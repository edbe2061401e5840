// Longer vectors for code on short ones. On a SparseCore's 8 or 16 lanes, an instruction's own cost
// is otherwise nearly all of its time.
#ifndef SMALTI_INTERP_PLAN_VECTORIZATION_H_
#define SMALTI_INTERP_PLAN_VECTORIZATION_H_

#include <cstdint>
#include <optional>

#include "dialect/dialect.h"
#include "interp/plan/builder.h"

namespace smalti::interp {

// Longer vectors repay their own instructions.
inline constexpr int64_t kMostElementsPerIteration = 1024;

// On the branch to a vectorized loop: a bit for each vectorized axis, counted from the last.
inline constexpr llvm::StringLiteral kVectorizedAttrName = "smalti.vectorized";
// On its loads and stores of which each iteration has its own part.
inline constexpr llvm::StringLiteral kAdvancesAttrName = "smalti.advances";

// Whether two refs may be views of one buffer, as those of aliased arrays are.
bool MayShareBuffer(mlir::Value a, mlir::Value b);

void RerollLoops(KernelOp kernel);
// No pass may come after it, since its branches have a further condition: the next.
void VectorizeLoops(KernelOp kernel);
// The whole condition of such a branch. Absent for any other.
std::optional<Slot> EmitIndependenceTest(Builder& builder, mlir::scf::IfOp branch);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_VECTORIZATION_H_
