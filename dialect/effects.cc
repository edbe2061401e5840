#include "dialect/effects.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace smalti {
namespace {

constexpr Effects kUnknownEffects = {Effect::kUnknown, Effect::kRead, Effect::kWrite};

bool isRefType(Type type) { return isa<RefType>(type); }

Effects classify(const MemoryEffects::EffectInstance& instance) {
  using enum Effect;
  const MemoryEffects::Effect* kind = instance.getEffect();
  if (isa<MemoryEffects::Allocate>(kind) && instance.getEffectValue<OpResult>()) return {kAllocate};
  if (!isa<MemoryEffects::Read, MemoryEffects::Write>(kind)) return kUnknownEffects;
  const auto either = [&](Effect ifRead, Effect ifWritten) {
    return [=](auto*) { return Effects{isa<MemoryEffects::Read>(kind) ? ifRead : ifWritten}; };
  };
  const auto always = [&](Effect effect) { return either(effect, effect); };
  return TypeSwitch<SideEffects::Resource*, Effects>(instance.getResource())
      .Case<SideEffects::DefaultResource>(either(kRead, kWrite))
      .Case<resource::Assertions>(always(kAssert))
      .Case<resource::Console>(always(kPrint))
      .Case<resource::DeviceBarrier>(always(kDeviceBarrier))
      .Case<resource::DmaEngine>(either(kAwaitDma, kStartDma))
      .Case<resource::MatrixUnits>(always(kMatrixUnits))
      .Case<resource::OtherCores>(either(kReceive, kSend))
      .Case<resource::OtherDevices>(either(kReceive, kSendToDevice))
      .Case<resource::Placement>(always(kOverlay))
      .Case<resource::Profiler>(always(kHint))
      .Case<resource::RandomGenerator>(either(kDrawRandom, kSeedRandom))
      .Case<resource::Semaphores>(always(kSemaphore))
      .Default(kUnknownEffects);
}

// Accesses through the result of such an op could not be traced to their buffer.
bool hidesAView(Operation* op) {
  return llvm::any_of(op->getResultTypes(), isRefType) &&
         llvm::any_of(op->getOperandTypes(), isRefType) && !isa<ViewLikeOpInterface>(op);
}

// Those on `use`, or all if it is null.
Effects collectEffects(Operation* op, OpOperand* use) {
  if (hidesAView(op)) return kUnknownEffects;
  auto declared = dyn_cast<MemoryEffectOpInterface>(op);
  if (!declared) {
    if (isa<KernelOp, SubcoresOp, DeclarationOpInterface>(op)) return {Effect::kDeclare};
    const bool onlyHoldsOps = op->hasTrait<OpTrait::HasRecursiveMemoryEffects>() && use == nullptr;
    return onlyHoldsOps ? Effects() : kUnknownEffects;
  }
  SmallVector<MemoryEffects::EffectInstance, 8> instances;
  declared.getEffects(instances);
  Effects all;
  for (const MemoryEffects::EffectInstance& instance : instances) {
    const Effects effects = classify(instance);
    // An access that names no ref may be to any.
    const bool isOnAnyRef = !instance.getValue() && effects.hasAny(kUnknownEffects);
    if (use == nullptr || isOnAnyRef || instance.getEffectValue<OpOperand*>() == use)
      all |= effects;
  }
  return all;
}

bool isOnlyTargetOfDmas(DeclarationOpInterface declaration) {
  auto array = dyn_cast<WindowOpInterface>(*declaration);
  bool isTarget = array && array.isArrayItself() && !array.getRef().getType().holdsSemaphores();
  forEachUse(declaration.getRef(), [&](OpOperand& use) {
    const Effects effects = effectsOn(use);
    isTarget &= effectsOf(use.getOwner()).has(Effect::kStartDma)
                    ? effects.hasOnly({Effect::kWrite})
                    : effects.hasOnly({Effect::kAwaitDma});
  });
  return isTarget;
}

bool declarationsOrderSteps(KernelOp kernel) {
  const std::vector<DeclarationOpInterface> declarations = kernel.getDeclarations();
  SmallPtrSet<Operation*, 4> dmaTargets;
  for (OutputOp output : kernel.getOutputs()) {
    if (!output.getAliases() && !output.isArrayItself() && !output.getElementIndexed()) continue;
    const DeclarationOpInterface operand =
        output.getAliases() ? declarations[*output.getAliases()] : output;
    if (!isOnlyTargetOfDmas(output) || !isOnlyTargetOfDmas(operand)) return true;
    dmaTargets.insert(operand);
  }
  return llvm::any_of(declarations, [&](DeclarationOpInterface declaration) {
    if (isa<ScratchOp, OutputOp>(*declaration) || dmaTargets.contains(declaration)) return false;
    return declaration.getRef().getType().holdsSemaphores() ||
           effectsOnBuffer(declaration.getRef()).has(Effect::kWrite);
  });
}

// Whether its subcores have memory in common, or run different code.
bool subcoresCooperate(KernelOp kernel) {
  bool sharesMemory = false;
  kernel.walk([&](Operation* op) {
    for (const Type type : op->getResultTypes())
      sharesMemory |= isRefType(type) && cast<RefType>(type).getSpace() == MemorySpace::VmemShared;
  });
  return sharesMemory || !llvm::hasSingleElement(kernel.getOps<SubcoresOp>());
}

}  // namespace

Effects effectsOf(Operation* op) { return collectEffects(op, nullptr); }

Effects effectsWithin(Operation* op) {
  Effects all;
  op->walk([&](Operation* inner) { all |= effectsOf(inner); });
  return all;
}

Effects effectsOn(OpOperand& use) {
  return isRefType(use.get().getType()) ? collectEffects(use.getOwner(), &use) : Effects();
}

Value viewSourceOf(Value ref) {
  auto view = ref.getDefiningOp<ViewLikeOpInterface>();
  // The import asks before it verifies, when a view may lack its operand.
  return view && view->getNumOperands() > 0 ? view.getViewSource() : nullptr;
}

Value rootOf(Value ref) {
  while (const Value source = viewSourceOf(ref)) ref = source;
  return ref;
}

void forEachUse(Value ref, function_ref<void(OpOperand&)> visit) {
  SmallVector<Value> pending = {ref};
  while (!pending.empty()) {
    for (OpOperand& use : pending.pop_back_val().getUses()) {
      visit(use);
      auto view = dyn_cast<ViewLikeOpInterface>(use.getOwner());
      if (view && view.getViewSource() == use.get()) pending.push_back(view.getViewDest());
    }
  }
}

Effects effectsOnBuffer(Value ref) {
  Effects all;
  forEachUse(ref, [&](OpOperand& use) { all |= effectsOn(use); });
  return all;
}

bool stepsMustRunInOrder(KernelOp kernel) {
  using enum Effect;
  // Any effect that is not listed orders the steps. Those on refs depend on the ref's declaration.
  constexpr Effects kUnordered = {kRead,    kWrite,      kAllocate, kDeclare,
                                  kOverlay, kSemaphore,  kStartDma, kAwaitDma,
                                  kReceive, kSeedRandom, kAssert,   kHint};
  return kernel.getHasCommunication() || (kernel.runsOnSparseCore() && subcoresCooperate(kernel)) ||
         !effectsWithin(kernel).hasOnly(kUnordered) || declarationsOrderSteps(kernel);
}

}  // namespace smalti
