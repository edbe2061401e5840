// Lets ops read past the op that made their operand, where that saves an instruction or a pass.
#include "dialect/dialect.h"
#include "dialect/effects.h"
#include "interp/plan/emit.h"

namespace smalti::interp {

namespace {

// JAX takes an element as a slice of size 1 and then that slice's element. On a SparseCore, that is
// how scalars are loaded.
bool Bypass(mlir::vector::ExtractOp extract) {
  auto slice = extract.getSource().getDefiningOp<mlir::vector::ExtractStridedSliceOp>();
  if (!slice || IsVector(extract) || extract.hasDynamicPosition()) return false;
  llvm::SmallVector<int64_t> position(extract.getStaticPosition());
  for (auto [index, offset] :
       llvm::zip(position, slice.getOffsets().getAsRange<mlir::IntegerAttr>()))
    index += offset.getInt();
  extract.setStaticPosition(position);
  extract->setOperand(0, slice->getOperand(0));
  return true;
}

// A product has the same bits whether bf16 or i4 arrives as it is or widened: see Matmul.
bool Bypass(MatmulOp matmul) {
  bool changed = false;
  if (auto widening = matmul.getRhs().getDefiningOp<mlir::arith::ExtSIOp>();
      widening && ElementTypeOf(widening.getIn().getType()) == ElementType::kI4) {
    matmul.getRhsMutable().set(widening.getIn());
    changed = true;
  }
  for (mlir::OpOperand* factor : {&matmul.getLhsMutable(), &matmul.getRhsMutable()}) {
    auto widening = factor->get().getDefiningOp<mlir::arith::ExtFOp>();
    if (!widening || ElementTypeOf(widening.getIn().getType()) != ElementType::kBf16) continue;
    factor->set(widening.getIn());
    changed = true;
  }
  return changed;
}

// A wait needs only the size of its refs, so the slices that they are need not be made.
bool BypassViews(mlir::Operation* wait, RefType awaited, mlir::OpOperand& source,
                 mlir::OpOperand& target) {
  int64_t bits = BitsOf(ElementTypeOf(awaited));
  for (const int64_t size : awaited.getShape()) {
    if (size < 0 || __builtin_mul_overflow(bits, size, &bits)) return false;
  }
  wait->setAttr(kAwaitedBitsAttrName, mlir::Builder(wait).getI64IntegerAttr(bits));
  // Other views stay: a buffer that is reinterpreted may have no other use.
  for (mlir::OpOperand* ref : {&source, &target}) {
    while (mlir::isa_and_present<SliceOp, SqueezeOp>(ref->get().getDefiningOp()))
      ref->set(viewSourceOf(ref->get()));
  }
  return true;
}

bool Bypass(DmaWaitOp wait) {
  return BypassViews(wait, wait.getAwaitedRef().getType(), wait.getSourceMutable(),
                     wait.getTargetMutable());
}

bool Bypass(IndirectDmaWaitOp wait) {
  const RefType near = (wait.isGather() ? wait.getTarget() : wait.getSource()).getType();
  return BypassViews(wait, near, wait.getSourceMutable(), wait.getTargetMutable());
}

}  // namespace

bool BypassOps(KernelOp kernel) {
  bool changed = false;
  kernel.walk([&](mlir::Operation* op) {
    Dispatch<mlir::vector::ExtractOp, MatmulOp, DmaWaitOp, IndirectDmaWaitOp>(
        op, [&](auto typed) { changed |= Bypass(typed); });
  });
  return changed;
}

}  // namespace smalti::interp
