// Moves elementwise ops to where they save a pass over memory.
#include "dialect/dialect.h"
#include "interp/plan/elementwise.h"
#include "interp/plan/emit.h"
#include "llvm/ADT/SetVector.h"

namespace smalti::interp {

namespace {

namespace vector = mlir::vector;

// Smaller vectors stay in the first-level cache.
constexpr int64_t kLeastElementsMoved = 4096;
// Bounds the search from each reduction.
constexpr size_t kMostOpsVisited = 32;

using OpSet = llvm::SmallSetVector<mlir::Operation*, 8>;

bool IsLargeElementwise(mlir::Operation* op) {
  if (op == nullptr || !IsElementwise(op)) return false;
  const auto type = mlir::dyn_cast<mlir::VectorType>(op->getResult(0).getType());
  return type && type.getNumElements() >= kLeastElementsMoved;
}

// A chain would have to transpose its input, but a matmul reads a transposed factor where it lies.
bool SinkTranspose(mlir::arith::TruncFOp narrowing) {
  auto transpose = narrowing.getIn().getDefiningOp<vector::TransposeOp>();
  if (!transpose || !IsLargeElementwise(narrowing)) return false;
  const auto type = mlir::cast<mlir::VectorType>(narrowing.getType());
  narrowing->setOperand(0, transpose.getVector());
  narrowing.getOut().setType(transpose.getSourceVectorType().clone(type.getElementType()));
  mlir::OpBuilder b(narrowing.getContext());
  b.setInsertionPointAfter(narrowing);
  auto later =
      vector::TransposeOp::create(b, transpose.getLoc(), narrowing, transpose.getPermutation());
  narrowing.getOut().replaceAllUsesExcept(later, later);
  return true;
}

// Adds, in order, what must move with `op` for it to come before `first`. False if it cannot.
bool CollectOperands(mlir::Operation* op, mlir::Operation* first, OpSet& moved, size_t& budget) {
  for (const mlir::Value operand : op->getOperands()) {
    mlir::Operation* from = operand.getDefiningOp();
    if (from == nullptr || from->getBlock() != first->getBlock() || from->isBeforeInBlock(first) ||
        moved.contains(from))
      continue;
    const bool may_move =
        IsElementwise(from) ||
        mlir::isa<vector::BroadcastOp, vector::ShapeCastOp, vector::ExtractStridedSliceOp>(from);
    if (!may_move || budget == 0) return false;
    --budget;
    if (!CollectOperands(from, first, moved, budget)) return false;
  }
  moved.insert(op);
  return true;
}

// A reduction ends its chain. So later ops that read the chain's values, and do not need the
// reduction, come before it; other reductions come directly before it.
void ExtendChain(vector::MultiDimReductionOp last) {
  OpSet chain;
  const auto add = [&](mlir::Operation* op) {
    if (IsLargeElementwise(op) && op->getBlock() == last->getBlock() &&
        chain.size() < kMostOpsVisited)
      chain.insert(op);
  };
  add(last.getSource().getDefiningOp());
  for (size_t visited = 0; visited < chain.size();) {  // It grows, here and below.
    for (const mlir::Value operand : chain[visited++]->getOperands()) add(operand.getDefiningOp());
  }
  mlir::Operation* first = last;
  for (size_t visited = 0; visited < chain.size();) {
    for (mlir::Operation* user : chain[visited++]->getUsers()) {
      const bool reduces = ReducesStrips(user);
      if (user->getBlock() != last->getBlock() || !last->isBeforeInBlock(user) ||
          !(reduces || IsElementwise(user)))
        continue;
      OpSet moved;
      size_t budget = kMostOpsVisited;
      if (!CollectOperands(user, first, moved, budget)) continue;
      for (mlir::Operation* op : moved) op->moveBefore(first);
      if (reduces) first = user;
      add(user);
    }
  }
}

}  // namespace

bool SinkTransposes(KernelOp kernel) {
  bool changed = false;
  kernel.walk([&](mlir::arith::TruncFOp op) { changed |= SinkTranspose(op); });
  return changed;
}

void ExtendChains(KernelOp kernel) {
  llvm::SmallVector<vector::MultiDimReductionOp> reductions;
  kernel.walk([&](vector::MultiDimReductionOp op) {
    if (ReducesStrips(op)) reductions.push_back(op);
  });
  llvm::for_each(reductions, ExtendChain);
}

}  // namespace smalti::interp
