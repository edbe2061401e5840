#include "dialect/optimize.h"

#include "dialect/dialect.h"
#include "dialect/effects.h"
#include "dialect/fold.h"
#include "llvm/ADT/ScopedHashTable.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

using namespace mlir;

namespace smalti {
namespace {

// Whether the op is a function of its operands alone.
bool isComputation(Operation* op) {
  return op->getNumRegions() == 0 && op->getNumResults() > 0 && isMemoryEffectFree(op);
}

// Whether the loop's body runs at all, if its bounds are constants.
std::optional<bool> runs(scf::ForOp loop) {
  APInt lower;
  APInt upper;
  if (!matchPattern(loop.getLowerBound(), m_ConstantInt(&lower)) ||
      !matchPattern(loop.getUpperBound(), m_ConstantInt(&upper))) {
    return std::nullopt;
  }
  return lower.slt(upper);
}

struct SameComputation : llvm::DenseMapInfo<Operation*> {
  static unsigned getHashValue(const Operation* op) {
    return OperationEquivalence::computeHash(
        const_cast<Operation*>(op), OperationEquivalence::directHashValue,
        OperationEquivalence::ignoreHashValue, OperationEquivalence::IgnoreLocations);
  }
  static bool isEqual(const Operation* left, const Operation* right) {
    auto* a = const_cast<Operation*>(left);
    auto* b = const_cast<Operation*>(right);
    if (a == b) return true;
    auto isOp = [](Operation* op) { return op != getEmptyKey() && op != getTombstoneKey(); };
    return isOp(a) && isOp(b) && a->getName() == b->getName() &&
           llvm::equal(a->getOperands(), b->getOperands()) &&
           OperationEquivalence::isEquivalentTo(a, b, OperationEquivalence::IgnoreLocations);
  }
};

// Folds, and eliminates common subexpressions. One pass is enough, since operands come first.
class Simplifier {
 public:
  void simplify(Block& block) {
    const Known::ScopeTy scope(known);
    for (Operation* op = block.empty() ? nullptr : &block.front(); op != nullptr;) {
      Operation* previous = op->getPrevNode();
      if (!replace(op)) {
        op = op->getNextNode();
      } else if (previous != nullptr) {
        op = previous->getNextNode();  // Visit the op's replacement too.
      } else {
        op = block.empty() ? nullptr : &block.front();
      }
    }
  }

 private:
  using Known = llvm::ScopedHashTable<Operation*, Operation*, SameComputation>;

  static bool replaceWith(Operation* op, ValueRange values) {
    op->replaceAllUsesWith(values);
    op->erase();
    return true;
  }

  static bool inlineConstantBranch(scf::IfOp branch) {
    APInt condition;
    if (!matchPattern(branch.getCondition(), m_ConstantInt(&condition))) return false;
    Region& taken = condition.isZero() ? branch.getElseRegion() : branch.getThenRegion();
    if (taken.empty()) return replaceWith(branch, {});
    // Inlining would extend the lifetime of an allocation.
    if (!taken.getOps<AllocOp>().empty()) return false;
    Block& body = taken.front();
    branch->getBlock()->getOperations().splice(branch->getIterator(), body.getOperations(),
                                               body.begin(), std::prev(body.end()));
    return replaceWith(branch, body.getTerminator()->getOperands());
  }

  bool replace(Operation* op) {
    if (auto branch = dyn_cast<scf::IfOp>(op); branch && inlineConstantBranch(branch)) return true;
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && runs(loop) == false) {
      return replaceWith(op, loop.getInitArgs());
    }
    for (Region& region : op->getRegions()) {
      for (Block& block : region) simplify(block);
    }
    if (!isComputation(op)) return false;
    if (const OpFoldResult folded = foldOp(op)) {
      if (auto value = dyn_cast<Value>(folded)) return replaceWith(op, value);
      OpBuilder builder(op);
      auto constant = cast<TypedAttr>(cast<Attribute>(folded));
      return replaceWith(op,
                         arith::ConstantOp::create(builder, op->getLoc(), constant)->getResults());
    }
    if (Operation* same = known.lookup(op)) return replaceWith(op, same->getResults());
    known.insert(op, op);
    return false;
  }

  Known known;
};

// Whether running the op needlessly costs next to nothing and can cause no finding.
bool isCheapToSpeculate(Operation* op) {
  return isSpeculatable(op) && isa<IntegerType>(op->getResult(0).getType()) &&
         !isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op);
}

// Upstream's default would hoist float ops from a loop that never runs, where they can make a NaN.
bool hoistInvariants(LoopLikeOpInterface loop, bool hoistVectors) {
  auto counted = dyn_cast<scf::ForOp>(*loop);
  const bool surelyRuns = counted && runs(counted) == true;
  const auto shouldHoist = [&](Operation* op, Region*) {
    return isComputation(op) && !isa<AssumeMultipleOp>(op) &&
           (surelyRuns || isCheapToSpeculate(op)) &&
           (hoistVectors || !isa<VectorType>(op->getResult(0).getType()));
  };
  return moveLoopInvariantCode(
             loop.getLoopRegions(),
             [&](Value value, Region*) { return loop.isDefinedOutsideOfLoop(value); }, shouldHoist,
             [&](Operation* op, Region*) { loop.moveOutOfLoop(op); }) > 0;
}

// Whether nothing but its results shows that the op ran. An scf.while might never end.
bool isUnobservable(Operation* op) {
  return !isa<scf::WhileOp>(op) && effectsOf(op).hasOnly({Effect::kRead, Effect::kAllocate}) &&
         llvm::all_of(op->getRegions(), [](Region& region) {
           return llvm::all_of(llvm::make_pointer_range(region.getOps()), isUnobservable);
         });
}

void eraseDeadCode(Block& block) {
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (op.use_empty() && !op.hasTrait<OpTrait::IsTerminator>() && isUnobservable(&op)) {
      op.erase();
      continue;
    }
    for (Region& region : op.getRegions()) {
      for (Block& inner : region) eraseDeadCode(inner);
    }
    auto branch = dyn_cast<scf::IfOp>(op);
    if (branch && branch.getNumResults() == 0 && branch.elseBlock() != nullptr &&
        llvm::hasSingleElement(*branch.elseBlock())) {
      branch.elseBlock()->erase();
    }
  }
}

// They are sorted by first use, so that the result does not depend on where they were defined.
void gatherConstants(KernelOp kernel) {
  llvm::MapVector<Attribute, Operation*> kept;
  SmallVector<Operation*> all;
  kernel->walk<WalkOrder::PreOrder>([&](Operation* op) {
    if (isa<arith::ConstantOp>(op)) all.push_back(op);
    for (OpOperand& operand : op->getOpOperands()) {
      if (auto constant = operand.get().getDefiningOp<arith::ConstantOp>()) {
        operand.set(kept.try_emplace(constant.getValue(), constant).first->second->getResult(0));
      }
    }
  });
  for (Operation* constant : all) {
    if (constant->use_empty()) constant->erase();
  }
  for (auto [value, constant] : llvm::reverse(kept)) {
    constant->remove();
    kernel.getBody()->push_front(constant);
    constant->setLoc(kernel.getLoc());
  }
}

}  // namespace

void tidy(KernelOp kernel) {
  eraseDeadCode(*kernel.getBody());
  gatherConstants(kernel);
}

void optimize(KernelOp kernel, bool hoistVectors) {
  Simplifier().simplify(*kernel.getBody());
  tidy(kernel);
  bool hoisted = false;
  kernel->walk([&](LoopLikeOpInterface loop) { hoisted |= hoistInvariants(loop, hoistVectors); });
  if (!hoisted) return;
  Simplifier().simplify(*kernel.getBody());
  tidy(kernel);
}

}  // namespace smalti
