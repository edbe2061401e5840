#include "dialect/ops.h"
#include "dialect/types.h"

using namespace mlir;

namespace smalti {
namespace {

template <typename Op>
LogicalResult verifyIndirectDma(Op op) {
  const RefType local = (op.isGather() ? op.getTarget() : op.getSource()).getType();
  const RefType indexed = (op.isGather() ? op.getSource() : op.getTarget()).getType();
  using enum MemorySpace;
  if (local.getSpace() != Vmem || !llvm::is_contained({Hbm, Any, VmemShared}, indexed.getSpace())) {
    return op.emitOpError() << "needs one side in vmem, and one in hbm, any or vmem_shared (C1)";
  }
  if (local.getElementType() != indexed.getElementType() || local.getRank() == 0 ||
      indexed.getRank() == 0 || local.getShape().drop_front() != indexed.getShape().drop_front()) {
    return op.emitOpError() << "cannot pair the rows of " << local << " and " << indexed << " (C2)";
  }
  const RefType semaphore = op.getSemaphore().getType();
  if (semaphore.getRank() == 0 && isa<DmaSemaphoreType>(semaphore.getElementType()))
    return success();
  return op.emitOpError() << "needs a single DMA semaphore, not " << semaphore << " (C3)";
}

template <typename Op>
LogicalResult verifyIndexed(Op op, VectorType value) {
  const RefType ref = op.getRef().getType();
  if (ref.getSpace() != MemorySpace::Vmem || ref.getElementType() != value.getElementType()) {
    return op.emitOpError() << "needs a ref of " << value.getElementType() << " in vmem, not "
                            << ref << " (C1)";
  }
  const auto fits = [&](Type type) {
    return cast<VectorType>(type).getShape() == value.getShape();
  };
  if (std::ssize(op.getIndices()) == ref.getRank() &&
      llvm::all_of(op.getIndices().getTypes(), fits))
    return success();
  return op.emitOpError() << "needs " << ref.getRank() << " vectors of indices with the shape of "
                          << value << " (C2)";
}

LogicalResult verifyTensorCore(SubcoresOp op) {
  KernelOp kernel = op.getParentOp();
  if (llvm::hasSingleElement(kernel.getOps<SubcoresOp>()))
    return op.emitOpError() << "needs another for scalar_subcore or vector_subcore (C1)";
  for (const BlockArgument position : kernel.getBody()->getArguments()) {
    const bool countsCores =
        llvm::is_contained({kernel.getPosition(AxisSemantics::CoreParallel),
                            kernel.getPosition(AxisSemantics::SubcoreParallel)},
                           position);
    if (!countsCores ||
        llvm::any_of(position.getUsers(), [&](Operation* user) { return op->isAncestor(user); }))
      return op.emitOpError() << "runs once, and has no position in the grid (C4)";
  }
  return success();
}

LogicalResult verifyLanes(Operation* op, VectorType wide, VectorType narrow) {
  const int64_t lanes = wide.getNumElements();
  if (wide.getRank() != 1 || (!llvm::equal(narrow.getShape(), std::array{2 * lanes}) &&
                              !llvm::equal(narrow.getShape(), std::array<int64_t, 2>{lanes, 2}))) {
    return op->emitOpError() << "cannot pair the lanes of " << wide << " and " << narrow << " (C1)";
  }
  if (wide.getElementTypeBitWidth() == 2 * narrow.getElementTypeBitWidth() &&
      isa<FloatType>(wide.getElementType()) == isa<FloatType>(narrow.getElementType())) {
    return success();
  }
  return op->emitOpError() << "needs a type of half the width and the same kind as "
                           << wide.getElementType() << ", not " << narrow.getElementType()
                           << " (C2)";
}

}  // namespace

CoreType coreTypeOf(Operation* op) {
  auto subcores = op->getParentOfType<SubcoresOp>();
  return subcores ? subcores.getKind() : CoreType::TensorCore;
}

LogicalResult verifyIsOnVectorSubcore(Operation* op, StringRef what) {
  if (coreTypeOf(op) == CoreType::VectorSubcore) return success();
  return op->emitOpError() << what << " only in `smalti.subcores vector_subcore`";
}

LogicalResult SubcoresOp::verify() {
  for (Operation& other : *(*this)->getBlock()) {
    auto sibling = dyn_cast<SubcoresOp>(other);
    if (sibling && sibling != *this && sibling.getKind() == getKind())
      return emitOpError() << "must be the only one for scalar_subcore or vector_subcore (C1)";
    if (!sibling && !isa<DeclarationOpInterface>(other) && !other.hasTrait<OpTrait::ConstantLike>())
      return other.emitOpError() << "must be inside `smalti.subcores`, as the kernel has one (C2)";
  }
  if (getKind() == CoreType::TensorCore) return verifyTensorCore(*this);
  const Value subcore = getParentOp().getPosition(AxisSemantics::SubcoreParallel);
  if (getKind() == CoreType::ScalarSubcore && subcore &&
      llvm::any_of(subcore.getUsers(),
                   [&](Operation* user) { return (*this)->isAncestor(user); })) {
    return emitOpError() << "has no position on the subcore_parallel axis (C3)";
  }
  return success();
}

LogicalResult OwnPartOp::verify() {
  const RefType all = getSource().getType();
  const RefType part = getType();
  if (all.getSpace() != MemorySpace::VmemShared || !all.hasStaticShape() ||
      part.getSpace() != MemorySpace::Vmem) {
    return emitOpError() << "views a static ref in vmem_shared as one in vmem (C1)";
  }
  if (all.getElementType() == part.getElementType() && all.getRank() > 0 && part.getRank() > 0 &&
      all.getShape().drop_back() == part.getShape().drop_back() && part.getShape().back() > 0 &&
      all.getShape().back() % part.getShape().back() == 0) {
    return success();
  }
  return emitOpError() << "cannot cut " << all << " into parts like " << part << " (C2)";
}

LogicalResult FetchAndAddOp::verify() {
  const RefType ref = getRef().getType();
  if (ref.getSpace() == MemorySpace::Smem && ref.getElementType().isInteger(32) &&
      std::ssize(getIndices()) == ref.getRank()) {
    return success();
  }
  return emitOpError() << "needs a ref of i32 in smem, and an index for each axis (C1)";
}

LogicalResult IndirectDmaStartOp::verify() {
  if (failed(verifyIndirectDma(*this))) return failure();
  const int64_t rows = (isGather() ? getTarget() : getSource()).getType().getShape()[0];
  const Type i32 = IntegerType::get(getContext(), 32);
  const Type given = getOffsets().getType();
  if (given == RefType::get(getContext(), rows, i32, MemorySpace::Vmem) ||
      (rows > 0 && given == VectorType::get(rows, i32))) {
    return success();
  }
  return emitOpError() << "needs an i32 offset for each row in vmem, not " << given << " (C4)";
}

LogicalResult IndirectDmaWaitOp::verify() { return verifyIndirectDma(*this); }
LogicalResult IndexedLoadOp::verify() { return verifyIndexed(*this, getType()); }
LogicalResult IndexedStoreOp::verify() { return verifyIndexed(*this, getValue().getType()); }

LogicalResult ScanOp::verify() {
  if (!getType().getElementType().isInteger(1)) return success();
  return emitOpError() << "cannot scan a mask (C1)";
}

LogicalResult MaskReduceOp::verify() {
  if (getMask().getType().getRank() == 1 && getType().getRank() == 1) return success();
  return emitOpError() << "needs a mask and a result of rank 1 (C1)";
}

LogicalResult PackLanesOp::verify() { return verifyLanes(*this, getFirst().getType(), getType()); }

LogicalResult UnpackLanesOp::verify() {
  if (getIndex() > 1) return emitOpError() << "has the index " << getIndex() << ", not 0 or 1 (C3)";
  return verifyLanes(*this, getType(), getSource().getType());
}

}  // namespace smalti
