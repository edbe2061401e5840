// Partitions the ops of one MLIR block into groups, each of which becomes one instruction or one
// piece of control flow. Elementwise ops are delayed until an op needs their results, so that they
// fuse into long chains.
#ifndef SMALTI_INTERP_PLAN_FUSION_H_
#define SMALTI_INTERP_PLAN_FUSION_H_

#include <vector>

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SmallVector.h"
#include "mlir/IR/Block.h"

namespace smalti::interp {

struct FusionGroup {
  std::vector<mlir::Operation*> chain;  // Elementwise ops of one shape.
  // Without a chain, the op. With one, null or the store of one of its results.
  mlir::Operation* op = nullptr;
  // Of the chain's results, if it has no store.
  llvm::SmallVector<mlir::Operation*, 1> reductions{};
  llvm::SmallVector<mlir::Value, 2> last_used;  // Values of this block that are dead afterwards.
};

class FusedBlock {
 public:
  // Without `fuse`, each group has one op.
  FusedBlock(mlir::Block& block, bool fuse);

  const std::vector<FusionGroup>& groups() const { return groups_; }
  // Whether a group other than its own uses the value.
  bool Escapes(mlir::Value value) const;

 private:
  void Add(mlir::Operation* op);
  void Append(FusionGroup group);
  FusionGroup TakePending(mlir::Value value);
  // Appends the pending chain that `value` is a result of, if there is one.
  void Flush(mlir::Value value, mlir::Operation* store = nullptr);
  void FlushAll();
  bool ReducesPending(mlir::Operation* op) const;
  bool IsPending(mlir::Value value) const;
  int LastUse(mlir::Value value) const;

  mlir::Block& block_;
  std::vector<FusionGroup> groups_;
  std::vector<std::vector<mlir::Operation*>> pending_;
  llvm::DenseMap<mlir::Operation*, int> positions_;
};

// Whether it is a reduction that a chain can do for each of its strips.
bool ReducesStrips(mlir::Operation* op);
// Finds each vector that is concatenated with itself, along the last axis, for one op of a chain.
void MarkRepeats(mlir::Operation* kernel);
// Whether the op is a hint that becomes no instruction.
bool IsIgnoredHint(mlir::Operation* op);
// Whether the instruction of the op's one user does its work too: a slice that is squeezed, a
// reshape before a store that only adds or drops axes of size 1, or one that MarkRepeats has
// marked.
bool IsFusedIntoUser(mlir::Operation* op);
// If such an op defines `value`, its operand. Otherwise `value`.
mlir::Value SkipFusedOp(mlir::Value value);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_FUSION_H_
