// Tells a loop that waits for a semaphore from one that reads it a bounded number of times.
#include "dialect/dialect.h"
#include "interp/plan/emit.h"

namespace smalti::interp {
namespace {

// Follows a loop's condition back through its iterations. A value that depends on its own past, as
// a counter does, may yet end the loop.
class SteadyState {
 public:
  explicit SteadyState(mlir::scf::WhileOp loop) : loop_(loop) {
    loop.walk([&](mlir::Operation* op) {
      writes_ |=
          mlir::isa<StoreOp, IndexedStoreOp, FetchAndAddOp, DmaStartOp, IndirectDmaStartOp>(op);
    });
  }

  // Whether the value stops changing once the semaphores do.
  bool Holds(mlir::Value value) {
    if (!loop_->isAncestor(value.getParentBlock()->getParentOp())) return true;
    if (const auto [known, is_new] = holds_.try_emplace(value, false); !is_new)
      return known->second;
    const bool holds = Derive(value);
    return holds_[value] = holds;
  }

 private:
  // The value that a carried one had last, unless it is no argument of the loop.
  mlir::Value Previous(mlir::Value value) {
    const auto argument = mlir::dyn_cast<mlir::BlockArgument>(value);
    if (!argument || argument.getOwner()->getParentOp() != loop_) return nullptr;
    return argument.getOwner() == loop_.getBeforeBody()
               ? loop_.getYieldOp().getOperand(argument.getArgNumber())
               : loop_.getConditionOp().getArgs()[argument.getArgNumber()];
  }

  bool Derive(mlir::Value value) {
    if (const mlir::Value previous = Previous(value))
      return Previous(previous) == value || Holds(previous);
    mlir::Operation* op = value.getDefiningOp();
    if (op == nullptr || mlir::isa<mlir::LoopLikeOpInterface>(op)) return false;
    const auto holds = [&](mlir::Value operand) { return Holds(operand); };
    for (mlir::Region& region : op->getRegions()) {
      if (!llvm::all_of(region.front().getTerminator()->getOperands(), holds)) return false;
    }
    const bool repeats = op->getNumRegions() > 0 || mlir::isMemoryEffectFree(op) ||
                         mlir::isa<SemaphoreReadOp, BarrierSemaphoreOp>(op) ||
                         (mlir::isa<LoadOp>(op) && !writes_);
    return repeats && llvm::all_of(op->getOperands(), holds);
  }

  mlir::scf::WhileOp loop_;
  bool writes_ = false;
  llvm::DenseMap<mlir::Value, bool> holds_;
};

}  // namespace

bool IsInPollingLoop(mlir::Operation* op) {
  auto loop = op->getParentOfType<mlir::scf::WhileOp>();
  return loop &&
         (SteadyState(loop).Holds(loop.getConditionOp().getCondition()) || IsInPollingLoop(loop));
}

}  // namespace smalti::interp
