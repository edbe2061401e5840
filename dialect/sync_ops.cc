#include "dialect/ops.h"

using namespace mlir;

namespace smalti {
namespace {

// `semaphore` may be null.
LogicalResult verifyIsSingle(Operation* op, TypedValue<RefType> semaphore) {
  if (!semaphore || semaphore.getType().getRank() == 0) return success();
  return op->emitOpError() << "needs a single semaphore, not " << semaphore.getType() << " (C1)";
}

LogicalResult verifyIsSingleAndPlain(Operation* op, TypedValue<RefType> semaphore) {
  if (isa<SemaphoreType>(semaphore.getType().getElementType())) {
    return verifyIsSingle(op, semaphore);
  }
  return op->emitOpError() << "needs a plain semaphore, not " << semaphore.getType() << " (C1)";
}

}  // namespace

LogicalResult DmaStartOp::verify() {
  if (failed(verifyIsSingle(*this, getSourceSemaphore())) ||
      failed(verifyIsSingle(*this, getTargetSemaphore()))) {
    return failure();
  }
  const RefType source = getSource().getType();
  const RefType target = getTarget().getType();
  if (source.getShape() != target.getShape() ||
      source.getElementType() != target.getElementType()) {
    return emitOpError() << "cannot copy " << source << " to " << target << " (C2)";
  }
  if (!isRemote() && getSourceSemaphore() && source.getSpace() == MemorySpace::Vmem &&
      coreTypeOf(*this) == CoreType::VectorSubcore) {
    return success();
  }
  if (!getTargetSemaphore()) return emitOpError() << "needs a semaphore for its target (C3)";
  if (isRemote() != static_cast<bool>(getSourceSemaphore()) ||
      (isRemote() && getSourceSemaphore().getType() != getTargetSemaphore().getType())) {
    return emitOpError() << "needs a semaphore for its source, of the target's kind, exactly if it "
                            "names a device or a core (C4)";
  }
  return success();
}

LogicalResult DmaWaitOp::verify() {
  if (failed(verifyIsSingle(*this, getSourceSemaphore())) ||
      failed(verifyIsSingle(*this, getTargetSemaphore()))) {
    return failure();
  }
  if (getAwaitedSemaphore()) return success();
  return emitOpError() << "waits on its " << stringifyDmaSide(getSide())
                       << ", which has no semaphore (C2)";
}

LogicalResult SemaphoreSignalOp::verify() { return verifyIsSingleAndPlain(*this, getSemaphore()); }
LogicalResult SemaphoreWaitOp::verify() { return verifyIsSingleAndPlain(*this, getSemaphore()); }
LogicalResult SemaphoreReadOp::verify() { return verifyIsSingle(*this, getSemaphore()); }

LogicalResult BarrierSemaphoreOp::verify() {
  if (failed(verifyIsSingleAndPlain(*this, getRef()))) return failure();
  auto kernel = (*this)->getParentOfType<KernelOp>();
  if (kernel && kernel.getCollectiveId()) return success();
  return emitOpError() << "needs a kernel with a collective_id (C2)";
}

}  // namespace smalti
