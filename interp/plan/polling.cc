// Tells a loop that waits for a semaphore from one that reads it a bounded number of times.
#include "dialect/dialect.h"
#include "dialect/effects.h"
#include "interp/plan/emit.h"

namespace smalti::interp {
namespace {

// Finds the values that are invariant in a loop, apart from its reads of semaphores. One that
// depends on its own earlier value, as a counter does, is not, and so may end the loop.
class Invariance {
 public:
  explicit Invariance(mlir::scf::WhileOp loop)
      : loop_(loop), writes_(effectsWithin(loop).has(Effect::kWrite)) {}

  // Whether the value stops changing once the semaphores do.
  bool IsInvariant(mlir::Value value) {
    if (!loop_->isAncestor(value.getParentBlock()->getParentOp())) return true;
    if (const auto [known, is_new] = known_.try_emplace(value, false); !is_new)
      return known->second;
    const bool is_invariant = Derive(value);
    return known_[value] = is_invariant;
  }

 private:
  // What the loop passes to this argument of one of its blocks. Null for any other value.
  mlir::Value Previous(mlir::Value value) {
    const auto argument = mlir::dyn_cast<mlir::BlockArgument>(value);
    if (!argument || argument.getOwner()->getParentOp() != loop_) return nullptr;
    return argument.getOwner() == loop_.getBeforeBody()
               ? loop_.getYieldOp().getOperand(argument.getArgNumber())
               : loop_.getConditionOp().getArgs()[argument.getArgNumber()];
  }

  bool Derive(mlir::Value value) {
    if (const mlir::Value previous = Previous(value))
      return Previous(previous) == value || IsInvariant(previous);
    mlir::Operation* op = value.getDefiningOp();
    if (op == nullptr || mlir::isa<mlir::LoopLikeOpInterface>(op)) return false;
    const auto is_invariant = [&](mlir::Value operand) { return IsInvariant(operand); };
    for (mlir::Region& region : op->getRegions()) {
      if (!llvm::all_of(region.front().getTerminator()->getOperands(), is_invariant)) return false;
    }
    Effects repeatable = {Effect::kSemaphore, Effect::kDeviceBarrier};
    if (!writes_) repeatable |= {Effect::kRead};
    const bool repeats = effectsOf(op).hasOnly(repeatable);
    return repeats && llvm::all_of(op->getOperands(), is_invariant);
  }

  mlir::scf::WhileOp loop_;
  bool writes_;
  llvm::DenseMap<mlir::Value, bool> known_;
};

}  // namespace

bool IsInPollingLoop(mlir::Operation* op) {
  auto loop = op->getParentOfType<mlir::scf::WhileOp>();
  return loop && (Invariance(loop).IsInvariant(loop.getConditionOp().getCondition()) ||
                  IsInPollingLoop(loop));
}

}  // namespace smalti::interp
