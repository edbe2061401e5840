// `getEffects` of the ops whose effects depend on their attributes or optional operands.
#include "dialect/ops.h"

using namespace mlir;

namespace smalti {
namespace {

using EffectList = SmallVectorImpl<MemoryEffects::EffectInstance>;

// `operand` is left out for an effect that is on no particular ref.
template <typename Resource = SideEffects::DefaultResource, typename... Operand>
void addRead(EffectList& effects, Operand*... operand) {
  effects.emplace_back(MemoryEffects::Read::get(), operand..., Resource::get());
}

template <typename Resource = SideEffects::DefaultResource, typename... Operand>
void addWrite(EffectList& effects, Operand*... operand) {
  effects.emplace_back(MemoryEffects::Write::get(), operand..., Resource::get());
}

void addStore(EffectList& effects, OpOperand& ref, bool adds) {
  if (adds) addRead(effects, &ref);
  addWrite(effects, &ref);
}

template <typename Op>
bool namesPeer(Op op) {
  return op.getDevice() || op.getCore() || op.getSubcore();
}

template <typename Op>
void addSend(EffectList& effects, Op op, OpOperand& ref) {
  if (namesPeer(op)) addWrite<resource::OtherCores>(effects, &ref);
  if (op.getDevice()) addWrite<resource::OtherDevices>(effects, &ref);
}

}  // namespace

void StoreOp::getEffects(EffectList& effects) { addStore(effects, getRefMutable(), getAdd()); }

void IndexedStoreOp::getEffects(EffectList& effects) {
  addStore(effects, getRefMutable(), getAdd());
}

void DmaStartOp::getEffects(EffectList& effects) {
  addRead(effects, &getSourceMutable());
  addWrite(effects, &getTargetMutable());
  addWrite<resource::DmaEngine>(effects);
  for (const MutableOperandRange& side :
       {getSourceSemaphoreMutable(), getTargetSemaphoreMutable()}) {
    for (OpOperand& semaphore : side) addWrite<resource::Semaphores>(effects, &semaphore);
  }
  addSend(effects, *this, getTargetMutable());
}

// Its refs only give the amount to wait for, so it neither reads nor writes them.
void DmaWaitOp::getEffects(EffectList& effects) {
  const bool isOnTarget = getSide() == DmaSide::Target;
  for (OpOperand& semaphore :
       isOnTarget ? getTargetSemaphoreMutable() : getSourceSemaphoreMutable())
    addWrite<resource::Semaphores>(effects, &semaphore);
  if (!isOnTarget) return addRead<resource::DmaEngine>(effects);
  addRead<resource::DmaEngine>(effects, &getTargetMutable());
  if (namesPeer(*this)) addRead<resource::OtherCores>(effects, &getTargetMutable());
}

void SemaphoreSignalOp::getEffects(EffectList& effects) {
  addWrite<resource::Semaphores>(effects, &getSemaphoreMutable());
  addSend(effects, *this, getSemaphoreMutable());
}

void IndirectDmaStartOp::getEffects(EffectList& effects) {
  addRead(effects, &getSourceMutable());
  if (isa<RefType>(getOffsets().getType())) addRead(effects, &getOffsetsMutable());
  addStore(effects, getTargetMutable(), getAdd());
  addWrite<resource::DmaEngine>(effects);
  addWrite<resource::Semaphores>(effects, &getSemaphoreMutable());
}

}  // namespace smalti
