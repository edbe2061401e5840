// Lets ops read past the op that made their operand, where that saves an instruction or a pass.
#include "dialect/dialect.h"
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

// A product has the same bits whether bf16 arrives as it is or widened: see Matmul.
bool Bypass(MatmulOp matmul) {
  bool changed = false;
  for (mlir::OpOperand* factor : {&matmul.getLhsMutable(), &matmul.getRhsMutable()}) {
    auto widening = factor->get().getDefiningOp<mlir::arith::ExtFOp>();
    if (!widening || ElementTypeOf(widening.getIn().getType()) != ElementType::kBf16) continue;
    factor->set(widening.getIn());
    changed = true;
  }
  return changed;
}

}  // namespace

bool BypassOps(KernelOp kernel) {
  bool changed = false;
  kernel.walk([&](mlir::Operation* op) {
    Dispatch<mlir::vector::ExtractOp, MatmulOp>(op, [&](auto typed) { changed |= Bypass(typed); });
  });
  return changed;
}

}  // namespace smalti::interp
