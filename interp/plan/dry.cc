// Slices a kernel back from whatever decides its time. A DMA's place in a buffer does not, unless
// the buffer's contents do.
#include "dialect/dialect.h"
#include "interp/plan/timed.h"
#include "llvm/ADT/TypeSwitch.h"

namespace smalti::interp {

namespace {

namespace scf = mlir::scf;
using mlir::Operation;
using mlir::OpOperand;
using mlir::Value;

constexpr llvm::StringLiteral kShapeOnlyAttrName = "smalti.hollow";

bool IsRef(Value value) { return mlir::isa<RefType>(value.getType()); }
bool HasHiddenState(Operation* op) {
  return mlir::isa<PrngSeedOp, PrngBitsOp, MxuPushOp, MxuMultiplyOp, MxuPopOp>(op);
}

// The operands from which a result of an op with regions, or an argument of one, gets its value.
llvm::SmallVector<OpOperand*> SourcesOf(Value value) {
  const auto argument = mlir::dyn_cast<mlir::BlockArgument>(value);
  Operation* op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  int64_t index =
      argument ? argument.getArgNumber() : mlir::cast<mlir::OpResult>(value).getResultNumber();
  const auto yielded = [&](mlir::Region& region, int64_t at) {
    return &region.front().getTerminator()->getOpOperand(at);
  };
  if (auto loop = mlir::dyn_cast<scf::ForOp>(op)) {
    if (argument && --index < 0) return {};
    return {&loop.getInitArgsMutable()[index], yielded(loop.getRegion(), index)};
  }
  if (auto loop = mlir::dyn_cast<scf::WhileOp>(op)) {
    if (!argument || argument.getOwner() == loop.getAfterBody())
      return {yielded(loop.getBefore(), index + 1)};
    return {&loop.getInitsMutable()[index], yielded(loop.getAfter(), index)};
  }
  llvm::SmallVector<OpOperand*> sources;
  for (mlir::Region& region : op->getRegions()) {
    if (!argument) sources.push_back(yielded(region, index));
  }
  return sources;
}

class Slicer {
 public:
  explicit Slicer(KernelOp kernel) : kernel_(kernel) {
    const std::vector<DeclarationOpInterface> declarations = kernel.getDeclarations();
    for (OutputOp output : kernel.getOutputs()) {
      if (!output.getAliases()) continue;
      DeclarationOpInterface input = declarations[*output.getAliases()];
      twins_[input.getRef()] = output.getRef();
      twins_[output.getRef()] = input.getRef();
    }
    kernel.walk([&](Operation* op) { NeedWhatDecides(op); });
    while (!pending_.empty()) Follow(pending_.pop_back_val());
  }

  void Strip() {
    llvm::SmallVector<Operation*> idle;
    kernel_.walk([&](Operation* op) {
      if (mlir::isa<DeclarationOpInterface, AllocOp>(op) && !HasContents(op->getResult(0)))
        op->setAttr(kShapeOnlyAttrName, mlir::UnitAttr::get(op->getContext()));
      // The others stay for their effect, or go once nothing uses them.
      const bool is_effect = mlir::isa<StoreOp, IndexedStoreOp, FetchAndAddOp, AssertOp, PrintOp,
                                       PrintRefOp, TraceValueOp, DelayOp>(op) ||
                             HasHiddenState(op);
      if (is_effect && !kept_.contains(op)) idle.push_back(op);
      for (OpOperand& operand : op->getOpOperands()) {
        if (!IsRef(operand.get()) && !needed_.contains(&operand) && !IsConstant(operand.get()))
          operand.set(Zero(operand.get().getType()));
      }
    });
    for (Operation* op : idle) op->erase();
  }

 private:
  static bool IsConstant(Value value) {
    return value.getDefiningOp() != nullptr &&
           value.getDefiningOp()->hasTrait<mlir::OpTrait::ConstantLike>();
  }

  Value Zero(mlir::Type type) {
    Value& zero = zeros_[type];
    auto builder = mlir::OpBuilder::atBlockBegin(kernel_.getBody());
    if (!zero)
      zero = mlir::arith::ConstantOp::create(builder, kernel_.getLoc(), builder.getZeroAttr(type));
    return zero;
  }

  bool HasContents(Value root) const {
    return mlir::cast<RefType>(root.getType()).holdsSemaphores() || filled_.contains(root);
  }

  void Need(OpOperand& operand) {
    if (IsRef(operand.get())) return;
    needed_.insert(&operand);
    if (followed_.insert(operand.get()).second) pending_.push_back(operand.get());
  }
  void Need(mlir::MutableArrayRef<OpOperand> operands) {
    for (OpOperand& operand : operands) Need(operand);
  }
  void Keep(Operation* op) {
    kept_.insert(op);
    Need(op->getOpOperands());
  }

  void NeedWhatDecides(Operation* op) {
    llvm::TypeSwitch<Operation*>(op)
        .Case<scf::IfOp, scf::ConditionOp>([&](auto) { Need(op->getOpOperand(0)); })
        .Case([&](scf::ForOp loop) {
          Need(op->getOpOperands().take_front(loop.getNumControlOperands()));
        })
        .Case<DmaStartOp, DmaWaitOp, SemaphoreSignalOp, SemaphoreWaitOp>([&](auto) { Keep(op); })
        .Case([&](SliceOp slice) {
          slice.getType().holdsSemaphores() ? Keep(op) : Need(slice.getDynamicSizesMutable());
        })
        .Case([&](YieldOp) {
          if (mlir::isa<WindowOpInterface>(op->getParentOp())) Keep(op);
        });
  }

  void Follow(Value value) {
    if (IsRef(value)) return FollowContents(value);
    Operation* op = value.getDefiningOp();
    if (op == nullptr || op->getNumRegions() > 0) {
      for (OpOperand* source : SourcesOf(value)) Need(*source);
      return;
    }
    Keep(op);
    if (mlir::isa<LoadOp, IndexedLoadOp, FetchAndAddOp>(op)) NeedContents(op->getOperand(0));
    if (HasHiddenState(op) && !std::exchange(keeps_hidden_state_, true)) {
      kernel_.walk([&](Operation* other) {
        if (HasHiddenState(other)) Keep(other);
      });
    }
  }

  void NeedContents(Value ref) {
    const Value root = rootOf(ref);
    if (filled_.insert(root).second) pending_.push_back(root);
  }

  // `ref` is a root or a view of one.
  void FollowContents(Value ref) {
    if (const Value twin = twins_.lookup(ref)) NeedContents(twin);
    for (Operation* user : ref.getUsers()) {
      if (auto dma = mlir::dyn_cast<DmaStartOp>(user)) {
        if (dma.getTarget() == ref) NeedContents(dma.getSource());
      } else if (auto indirect = mlir::dyn_cast<IndirectDmaStartOp>(user)) {
        if (indirect.getTarget() != ref) continue;
        Keep(user);
        NeedContents(indirect.getSource());
        if (IsRef(indirect.getOffsets())) NeedContents(indirect.getOffsets());
      } else if (mlir::isa<StoreOp, IndexedStoreOp, FetchAndAddOp>(user)) {
        Keep(user);
      } else if (user->getNumResults() == 1 && IsRef(user->getResult(0))) {
        Keep(user);
        pending_.push_back(user->getResult(0));
      }
    }
  }

  KernelOp kernel_;
  llvm::DenseMap<Value, Value> twins_;  // An output and the input that it aliases.
  llvm::SmallVector<Value> pending_;
  llvm::DenseSet<Value> followed_;
  llvm::DenseSet<Value> filled_;
  llvm::DenseSet<OpOperand*> needed_;
  llvm::DenseSet<Operation*> kept_;
  bool keeps_hidden_state_ = false;
  llvm::DenseMap<mlir::Type, Value> zeros_;
};

}  // namespace

void StripForDryRun(KernelOp kernel) { Slicer(kernel).Strip(); }

bool IsShapeOnly(Value ref) { return ref.getDefiningOp()->hasAttr(kShapeOnlyAttrName); }

}  // namespace smalti::interp
