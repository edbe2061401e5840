// The planner's steps, and an emitter for each family of ops, which is false for any other op.
#ifndef SMALTI_INTERP_PLAN_EMIT_H_
#define SMALTI_INTERP_PLAN_EMIT_H_

#include "dialect/ops.h"
#include "interp/ops/access.h"
#include "interp/ops/reduce.h"
#include "interp/plan/builder.h"
#include "interp/plan/fusion.h"
#include "llvm/ADT/TypeSwitch.h"

namespace smalti::interp {

// Rewrites the ops that the interpreter runs as several others. The kernel may then not verify.
void Expand(KernelOp kernel);
// These return whether they have left ops that nothing uses.
bool SinkBroadcasts(KernelOp kernel);
bool SinkTransposes(KernelOp kernel);
bool BypassOps(KernelOp kernel);
// Only changes the order of ops.
void ExtendChains(KernelOp kernel);

// On a wait for a DMA whose slices BypassOps has dropped.
inline constexpr llvm::StringLiteral kAwaitedBitsAttrName = "smalti.awaited_bits";
void EmitDmaWait(Builder& builder, mlir::Operation* wait, mlir::Value semaphore,
                 mlir::Value awaited);

// The grid, arrays, windows and scratch, and the code of the index maps.
void PlanDeclarations(Builder& builder, KernelOp kernel);
// A buffer that is not an operand's. Returns its index among the program's locals.
int PlanLocal(Builder& builder, mlir::Value ref, llvm::StringRef name, Role role);

// Sets the fields of `spec` that say how the kernel uses the buffer that `root` declares.
void AnalyzeUses(const Program& program, mlir::Value root, BufferSpec& spec);
// Before the passes that give loads and stores other addresses than a TPU's compiler sees.
void NoteAddressing(KernelOp kernel);
// Before `Expand`, which turns an adding store into a load and a store.
void NotePromises(Builder& builder, KernelOp kernel);

// The terminator's operands go to `results`.
void EmitBlock(Builder& builder, mlir::Block& block, llvm::ArrayRef<Slot> results);

void EmitChain(Builder& builder, const FusedBlock& fused, const FusionGroup& group);
bool EmitScalarOp(Builder& builder, mlir::Operation* op);
bool EmitMemoryOp(Builder& builder, mlir::Operation* op);
bool EmitVectorOp(Builder& builder, mlir::Operation* op);
bool EmitMatrixUnitOp(Builder& builder, mlir::Operation* op);
bool EmitSparseOp(Builder& builder, mlir::Operation* op);

// For a traced program.
void EmitFlowBefore(Builder& builder, mlir::Operation* op);
void EmitFlowAfter(Builder& builder, mlir::Operation* op);

// If the op is one of `Ops`, calls `emit` with it as that type.
template <typename... Ops, typename Emit>
bool Dispatch(mlir::Operation* op, Emit emit) {
  return llvm::TypeSwitch<mlir::Operation*, bool>(op)
      .template Case<Ops...>([&](auto typed) {
        emit(typed);
        return true;
      })
      .Default(false);
}

// The first line of the map itself, if it has any.
SiteId IndexSite(Builder& builder, WindowOpInterface op);
ops::Address PlanLoad(Builder& builder, LoadOp load);
// Without its value and mask.
ops::Store PlanStore(Builder& builder, StoreOp store);
// Without its source. A scalar result is left in a temporary vector.
ops::Reduce PlanReduce(Builder& builder, mlir::Operation* reduction);
// Whether a TPU stores the ref in row-major order.
bool IsLinear(RefType type);
// Whether a ref is used only by smalti.reinterpret, and can be kept in the order that it needs.
bool IsOnlyReinterpreted(mlir::Value ref);
// Whether the op is in a loop whose condition only a semaphore can change.
bool IsInPollingLoop(mlir::Operation* op);

CoreKind KindOf(CoreType type);
// The kind of core that a ref's declaration gives it to, if it does.
std::optional<CoreKind> OwnerOf(mlir::Value ref);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_EMIT_H_
