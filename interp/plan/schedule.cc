#include "interp/plan/schedule.h"

#include <algorithm>
#include <utility>

#include "dialect/ops.h"
#include "interp/plan/builder.h"
#include "interp/plan/elementwise.h"
#include "interp/plan/timed.h"

namespace smalti::interp {

namespace {

constexpr int kWaiting = -1;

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

bool IsAbsorbed(mlir::Operation* op) {
  if (op == nullptr || !op->hasOneUse()) return false;
  mlir::Operation* user = *op->user_begin();
  if (user->getBlock() != op->getBlock()) return false;
  if (mlir::isa<SliceOp>(op)) return mlir::isa<SqueezeOp>(user);
  auto store = mlir::dyn_cast<StoreOp>(user);
  return store && store.getValue() == op->getResult(0) &&
         op->getName().getStringRef() == "vector.shape_cast" &&
         DiffersInUnitAxes(op->getOperand(0), op->getResult(0));
}

mlir::Value ThroughAbsorbed(mlir::Value value) {
  return IsAbsorbed(value.getDefiningOp()) ? value.getDefiningOp()->getOperand(0) : value;
}

Schedule::Schedule(mlir::Block& block) : block_(block) {
  for (mlir::Operation& op : block) {
    if (!IsMadeOnDemand(&op) && !IsAbsorbed(&op) && (!op.hasTrait<Hint>() || SegmentEndedBy(&op)) &&
        !mlir::isa<DeclarationOpInterface>(op)) {
      Add(&op);
    }
  }
  FlushAll();
  for (mlir::Operation& op : block) {
    if (!positions_.contains(&op)) continue;
    for (const mlir::Value result : op.getResults())
      units_[LastUse(result)].last_used.push_back(result);
  }
}

void Schedule::Add(mlir::Operation* op) {
  // On its own, a bitcast is only another view of its operand.
  const bool chains = IsElementwise(op) && IsBlock(op->getResult(0)) &&
                      (!mlir::isa<BitcastOp>(op) || Waits(op->getOperand(0)));
  if (chains) {
    auto chain = llvm::find_if(waiting_, [&](const auto& ops) {
      return ShapeOf(ops[0]->getResult(0)) == ShapeOf(op->getResult(0));
    });
    if (chain == waiting_.end()) chain = waiting_.emplace(waiting_.end());
    chain->push_back(op);
    positions_[op] = kWaiting;
    return;
  }
  if (auto store = mlir::dyn_cast<StoreOp>(op); store && !store.getMask()) {
    const mlir::Value stored = ThroughAbsorbed(store.getValue());
    if (Waits(stored) && stored.hasOneUse()) return Flush(stored, op);
  }
  // A chain that waited past a write would make the loads that feed it copy their elements.
  if (op->getNumRegions() > 0 ||
      mlir::isa<StoreOp, IndexedStoreOp, DmaStartOp, IndirectDmaStartOp>(op) ||
      op->hasTrait<mlir::OpTrait::IsTerminator>())
    FlushAll();
  for (const mlir::Value operand : op->getOperands()) Flush(operand);
  Append({.chain = {}, .op = op, .last_used = {}});
}

void Schedule::Append(Unit unit) {
  const int position = static_cast<int>(units_.size());
  for (mlir::Operation* op : unit.chain) positions_[op] = position;
  if (unit.op != nullptr) positions_[unit.op] = position;
  units_.push_back(std::move(unit));
}

bool Schedule::Waits(mlir::Value value) const {
  const auto position = positions_.find(value.getDefiningOp());
  return position != positions_.end() && position->second == kWaiting;
}

void Schedule::Flush(mlir::Value value, mlir::Operation* store) {
  if (!Waits(value)) return;
  const auto found = llvm::find_if(
      waiting_, [&](const auto& ops) { return ShapeOf(ops[0]->getResult(0)) == ShapeOf(value); });
  Unit unit{.chain = std::move(*found), .op = store, .last_used = {}};
  waiting_.erase(found);
  if (store != nullptr) FlushAll();
  Append(std::move(unit));
}

void Schedule::FlushAll() {
  for (auto& chain : std::exchange(waiting_, {}))
    Append({.chain = std::move(chain), .op = nullptr, .last_used = {}});
}

int Schedule::LastUse(mlir::Value value) const {
  int last = positions_.lookup(value.getDefiningOp());
  // Scalars keep their slots.
  if (!IsBlock(value) && !mlir::isa<RefType>(value.getType())) return last;
  for (mlir::Operation* user : value.getUsers()) {
    if (IsAbsorbed(user)) user = *user->user_begin();
    last = std::max(last, positions_.lookup(block_.findAncestorOpInBlock(*user)));
  }
  return last;
}

bool Schedule::Escapes(mlir::Value value) const {
  return LastUse(value) != positions_.lookup(value.getDefiningOp());
}

}  // namespace smalti::interp
