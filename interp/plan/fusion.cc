#include "interp/plan/fusion.h"

#include <algorithm>
#include <utility>

#include "dialect/effects.h"
#include "interp/ops/chain.h"
#include "interp/plan/builder.h"
#include "interp/plan/cost/segments.h"
#include "interp/plan/coverage.h"
#include "interp/plan/elementwise.h"
#include "interp/plan/refusals.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

namespace smalti::interp {

namespace {

constexpr int kPending = -1;
constexpr llvm::StringLiteral kRepeatsAttrName = "smalti.repeats";

llvm::ArrayRef<int64_t> ShapeOf(mlir::Value value) {
  return mlir::cast<mlir::VectorType>(value.getType()).getShape();
}

bool DiffersInUnitAxes(mlir::Value a, mlir::Value b) {
  const auto long_axes = [](mlir::Value value) {
    return llvm::make_filter_range(ShapeOf(value), [](int64_t size) { return size != 1; });
  };
  return llvm::equal(long_axes(a), long_axes(b));
}

}  // namespace

bool ReducesStrips(mlir::Operation* op) {
  auto reduction = mlir::dyn_cast_if_present<mlir::vector::MultiDimReductionOp>(op);
  if (!reduction) return false;
  const llvm::ArrayRef<int64_t> shape = ShapeOf(reduction.getSource());
  return IsVector(reduction) && reduction.isReducedDim(std::ssize(shape) - 1) && shape.back() > 1 &&
         shape.back() <= ops::kStripLanes;
}

void MarkRepeats(mlir::Operation* kernel) {
  kernel->walk([](ConcatenateOp op) {
    if (!op->hasOneUse() || !llvm::all_equal(op.getSources()) ||
        static_cast<size_t>(op.getAxis()) + 1 != ShapeOf(op).size())
      return;
    mlir::Operation* user = *op->user_begin();
    if (IsElementwise(user) && !mlir::isa<BitcastOp>(user))
      op->setAttr(kRepeatsAttrName, mlir::UnitAttr::get(op.getContext()));
  });
}

bool IsIgnoredHint(mlir::Operation* op) {
  return op->hasTrait<Hint>() && !mlir::isa<PipelineStepOp>(op) && !SegmentEndedBy(op) &&
         !RefusalWatchedBy(op) && !BlockCountedBy(op);
}

bool IsFusedIntoUser(mlir::Operation* op) {
  if (op == nullptr || !op->hasOneUse()) return false;
  mlir::Operation* user = *op->user_begin();
  if (user->getBlock() != op->getBlock()) return false;
  if (mlir::isa<SliceOp>(op)) return mlir::isa<SqueezeOp>(user);
  if (mlir::isa<ConcatenateOp>(op)) return op->hasAttr(kRepeatsAttrName);
  auto store = mlir::dyn_cast<StoreOp>(user);
  return store && store.getValue() == op->getResult(0) &&
         mlir::isa<mlir::vector::ShapeCastOp>(op) &&
         DiffersInUnitAxes(op->getOperand(0), op->getResult(0));
}

mlir::Value SkipFusedOp(mlir::Value value) {
  return IsFusedIntoUser(value.getDefiningOp()) ? value.getDefiningOp()->getOperand(0) : value;
}

FusedBlock::FusedBlock(mlir::Block& block, bool fuse) : block_(block) {
  for (mlir::Operation& op : block) {
    if (!IsRematerialized(&op) && !IsFusedIntoUser(&op) && !IsIgnoredHint(&op) &&
        !mlir::isa<DeclarationOpInterface>(op) && !positions_.contains(&op)) {
      Add(&op);
      if (!fuse) FlushAll();
    }
  }
  FlushAll();
  for (mlir::Operation& op : block) {
    if (!positions_.contains(&op)) continue;
    for (const mlir::Value result : op.getResults())
      groups_[LastUse(result)].last_used.push_back(result);
  }
}

void FusedBlock::Add(mlir::Operation* op) {
  // On its own, a bitcast is only another view of its operand.
  const bool chains = IsElementwise(op) && IsVector(op->getResult(0)) &&
                      (!mlir::isa<BitcastOp>(op) || IsPending(op->getOperand(0)));
  if (chains) {
    for (const mlir::Value operand : op->getOperands()) {
      if (const mlir::Value repeated = SkipFusedOp(operand); repeated != operand) Flush(repeated);
    }
    auto chain = llvm::find_if(pending_, [&](const auto& ops) {
      return ShapeOf(ops[0]->getResult(0)) == ShapeOf(op->getResult(0));
    });
    if (chain == pending_.end()) chain = pending_.emplace(pending_.end());
    chain->push_back(op);
    positions_[op] = kPending;
    return;
  }
  if (auto store = mlir::dyn_cast<StoreOp>(op); store && !store.getMask()) {
    const mlir::Value stored = SkipFusedOp(store.getValue());
    if (IsPending(stored) && stored.hasOneUse()) return Flush(stored, op);
  }
  if (ReducesPending(op)) {
    FusionGroup group = TakePending(op->getOperand(0));
    for (mlir::Operation* next = op;
         ReducesPending(next) && ShapeOf(next->getOperand(0)) == ShapeOf(op->getOperand(0));
         next = next->getNextNode())
      group.reductions.push_back(next);
    return Append(std::move(group));
  }
  // A chain that is delayed past a write would force the loads that feed it to copy their elements.
  if (op->getNumRegions() > 0 || op->hasTrait<mlir::OpTrait::IsTerminator>() ||
      effectsOf(op).has(Effect::kWrite))
    FlushAll();
  for (const mlir::Value operand : op->getOperands()) Flush(operand);
  Append({.chain = {}, .op = op, .last_used = {}});
}

void FusedBlock::Append(FusionGroup group) {
  const int position = static_cast<int>(groups_.size());
  for (mlir::Operation* op : group.chain) positions_[op] = position;
  for (mlir::Operation* op : group.reductions) positions_[op] = position;
  if (group.op != nullptr) positions_[group.op] = position;
  groups_.push_back(std::move(group));
}

// A reduction that starts from a constant needs nothing but the chain.
bool FusedBlock::ReducesPending(mlir::Operation* op) const {
  return ReducesStrips(op) && IsPending(op->getOperand(0)) &&
         mlir::matchPattern(op->getOperand(1), mlir::m_Constant());
}

bool FusedBlock::IsPending(mlir::Value value) const {
  const auto position = positions_.find(value.getDefiningOp());
  return position != positions_.end() && position->second == kPending;
}

FusionGroup FusedBlock::TakePending(mlir::Value value) {
  const auto found = llvm::find_if(
      pending_, [&](const auto& ops) { return ShapeOf(ops[0]->getResult(0)) == ShapeOf(value); });
  FusionGroup group{.chain = std::move(*found), .op = nullptr, .last_used = {}};
  pending_.erase(found);
  return group;
}

void FusedBlock::Flush(mlir::Value value, mlir::Operation* store) {
  if (!IsPending(value)) return;
  FusionGroup group = TakePending(value);
  group.op = store;
  if (store != nullptr) FlushAll();
  Append(std::move(group));
}

void FusedBlock::FlushAll() {
  for (auto& chain : std::exchange(pending_, {}))
    Append({.chain = std::move(chain), .op = nullptr, .last_used = {}});
}

int FusedBlock::LastUse(mlir::Value value) const {
  int last = positions_.lookup(value.getDefiningOp());
  // Scalars keep their slots.
  if (!IsVector(value) && !mlir::isa<RefType>(value.getType())) return last;
  for (mlir::Operation* user : value.getUsers()) {
    if (IsFusedIntoUser(user)) user = *user->user_begin();
    last = std::max(last, positions_.lookup(block_.findAncestorOpInBlock(*user)));
  }
  return last;
}

bool FusedBlock::Escapes(mlir::Value value) const {
  return LastUse(value) != positions_.lookup(value.getDefiningOp());
}

}  // namespace smalti::interp
