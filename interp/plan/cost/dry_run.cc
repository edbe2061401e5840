#include "interp/plan/cost/dry_run.h"

#include "dialect/dialect.h"
#include "dialect/effects.h"
#include "interp/plan/cost/segments.h"
#include "llvm/ADT/TypeSwitch.h"

namespace smalti::interp {

namespace {

namespace scf = mlir::scf;
using mlir::Operation;
using mlir::OpOperand;
using mlir::Value;

constexpr llvm::StringLiteral kShapeOnlyAttrName = "smalti.shape_only";

bool IsRef(Value value) { return mlir::isa<RefType>(value.getType()); }

// State in a core that is in no ref. If any op's result needs it, all ops on it are kept.
constexpr Effects kHiddenState = {Effect::kSeedRandom, Effect::kDrawRandom, Effect::kMatrixUnits};

// Whether the op is to be erased unless the slice needs it. Ops without effects are left to the
// optimiser.
bool IsErasable(Operation* op) {
  using enum Effect;
  Effects untimed = {kRead, kWrite, kSend, kPrint, kAssert, kHint};
  untimed |= kHiddenState;
  const Effects effects = effectsOf(op);
  return !effects.empty() && effects.hasOnly(untimed) && !SegmentEndedBy(op);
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
      aliases_[input.getRef()] = output.getRef();
      aliases_[output.getRef()] = input.getRef();
    }
    kernel.walk([&](Operation* op) { NeedWhatDecides(op); });
    while (!pending_.empty()) Follow(pending_.pop_back_val());
  }

  void Strip() {
    llvm::SmallVector<Operation*> unneeded;
    kernel_.walk([&](Operation* op) {
      if (mlir::isa<DeclarationOpInterface, AllocOp>(op) && !HasContents(op->getResult(0)))
        op->setAttr(kShapeOnlyAttrName, mlir::UnitAttr::get(op->getContext()));
      if (IsErasable(op) && !kept_.contains(op)) unneeded.push_back(op);
      for (OpOperand& operand : op->getOpOperands()) {
        if (!IsRef(operand.get()) && !needed_.contains(&operand) && !IsConstant(operand.get()))
          operand.set(Zero(operand.get().getType()));
      }
    });
    for (Operation* op : unneeded) op->erase();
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
    return mlir::cast<RefType>(root.getType()).holdsSemaphores() || needed_buffers_.contains(root);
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
        // A DMA's addresses do not change its time: here the rows, and below a slice's offsets.
        .Case([](IndirectDmaStartOp) {})
        .Case([&](SliceOp slice) {
          slice.getType().holdsSemaphores() ? Keep(op) : Need(slice.getDynamicSizesMutable());
        })
        .Case([&](YieldOp) {
          if (mlir::isa<WindowOpInterface>(op->getParentOp())) Keep(op);
        })
        .Default([&](Operation*) {
          const Effects effects = effectsOf(op);
          if (effects.hasAny({Effect::kSemaphore, Effect::kUnknown})) Keep(op);
          if (effects.has(Effect::kUnknown)) NeedContentsReadBy(op);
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
    NeedContentsReadBy(op);
    if (effectsOf(op).hasAny(kHiddenState) && !std::exchange(keeps_hidden_state_, true)) {
      kernel_.walk([&](Operation* other) {
        if (effectsOf(other).hasAny(kHiddenState)) Keep(other);
      });
    }
  }

  void NeedContents(Value ref) {
    const Value root = rootOf(ref);
    if (needed_buffers_.insert(root).second) pending_.push_back(root);
  }

  void NeedContentsReadBy(Operation* op) {
    for (OpOperand& operand : op->getOpOperands()) {
      if (effectsOn(operand).has(Effect::kRead)) NeedContents(operand.get());
    }
  }

  // Keeps every write to the buffer, and the views that give the writes their addresses.
  void FollowContents(Value root) {
    if (const Value alias = aliases_.lookup(root)) NeedContents(alias);
    forEachUse(root, [&](OpOperand& use) {
      Operation* user = use.getOwner();
      if (!mlir::isa<mlir::ViewLikeOpInterface>(user) && !effectsOn(use).has(Effect::kWrite))
        return;
      Keep(user);
      NeedContentsReadBy(user);
    });
  }

  KernelOp kernel_;
  llvm::DenseMap<Value, Value> aliases_;  // An output and the input that it aliases.
  llvm::SmallVector<Value> pending_;
  llvm::DenseSet<Value> followed_;
  llvm::DenseSet<Value> needed_buffers_;
  llvm::DenseSet<OpOperand*> needed_;
  llvm::DenseSet<Operation*> kept_;
  bool keeps_hidden_state_ = false;
  llvm::DenseMap<mlir::Type, Value> zeros_;
};

}  // namespace

void StripForDryRun(KernelOp kernel) { Slicer(kernel).Strip(); }

bool IsShapeOnly(Value ref) { return ref.getDefiningOp()->hasAttr(kShapeOnlyAttrName); }

}  // namespace smalti::interp
