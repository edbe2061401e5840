#include <limits>

#include "dialect/effects.h"
#include "dialect/ops.h"
#include "dialect/types.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace smalti {
namespace {

bool haveSameElementsAndSpace(RefType a, RefType b) {
  return a.getElementType() == b.getElementType() && a.getSpace() == b.getSpace();
}

LogicalResult refuseView(Operation* op, StringRef reason) {
  return op->emitOpError() << "cannot view " << op->getOperand(0).getType() << " as "
                           << op->getResult(0).getType() << ": " << reason;
}

// The axes of `from` that make up `to`, if all the others have size 1.
std::optional<SmallVector<int64_t>> findKeptAxes(ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  SmallVector<int64_t> kept(to.size());
  size_t left = to.size();
  for (int64_t axis = std::ssize(from) - 1; axis >= 0; --axis) {
    if (left > 0 && from[axis] == to[left - 1]) {
      kept[--left] = axis;
    } else if (from[axis] != 1) {
      return std::nullopt;
    }
  }
  if (left > 0) return std::nullopt;
  return kept;
}

template <typename Op>
LogicalResult verifyAccess(Op op, Type value) {
  const RefType ref = op.getRef().getType();
  if (std::ssize(op.getIndices()) != ref.getRank()) {
    return op.emitOpError() << "has " << op.getIndices().size() << " indices for a ref of rank "
                            << ref.getRank() << " (C1)";
  }
  if (getElementTypeOrSelf(value) != ref.getElementType()) {
    return op.emitOpError() << "accesses " << ref << " as " << value << " (C2)";
  }
  const bool isOnSubcore = coreTypeOf(op) == CoreType::VectorSubcore;
  if (op.getCompressed() != (isOnSubcore && op.getMask()) ||
      (op.getCompressed() && op.getStrides())) {
    return op.emitOpError() << "must be compressed exactly if it has a mask on a vector subcore, "
                               "and then has no strides (C6)";
  }
  auto vector = dyn_cast<VectorType>(value);
  if (!vector) {
    if (ref.getSpace() == MemorySpace::Smem && !op.getStrides() && !op.getMask()) return success();
    return op.emitOpError() << "can access a scalar only in smem, with no strides or mask (C3)";
  }
  if ((ref.getSpace() != MemorySpace::Vmem && ref.getSpace() != MemorySpace::Cmem) ||
      vector.getRank() > ref.getRank() ||
      (vector.getRank() < ref.getRank() && (!isOnSubcore || op.getStrides()))) {
    return op.emitOpError() << "can access " << value << " only in a ref of rank "
                            << vector.getRank() << " in vmem or cmem, not in " << ref << " (C4)";
  }
  auto isStride = [](int64_t n) { return n >= 0 && n <= std::numeric_limits<int32_t>::max(); };
  if (const std::optional<ArrayRef<int64_t>> strides = op.getStrides();
      strides && (std::ssize(*strides) != ref.getRank() || !llvm::all_of(*strides, isStride))) {
    return op.emitOpError() << "needs " << ref.getRank() << " strides from 0 to 2^31 - 1 (C5)";
  }
  return success();
}

template <typename Op>
LogicalResult verifySameElements(Op op) {
  const RefType source = op.getSource().getType();
  if (!haveSameElementsAndSpace(source, op.getType())) {
    return refuseView(op, "the element type or space differs (C1)");
  }
  if (!source.hasStaticShape() || !op.getType().hasStaticShape() ||
      source.getNumElements() != op.getType().getNumElements()) {
    return refuseView(op, "the number of elements must be static and equal (C2)");
  }
  return success();
}

}  // namespace

bool isUntiled(Value ref) {
  for (; ref; ref = viewSourceOf(ref)) {
    if (ref.getDefiningOp<ReinterpretOp>()) return true;
  }
  return false;
}

std::optional<CoreType> ownerOf(Value ref) {
  Operation* root = rootOf(ref).getDefiningOp();
  const auto owner = root != nullptr ? root->getAttrOfType<StringAttr>("owner") : nullptr;
  return owner ? symbolizeCoreType(owner.getValue()) : std::nullopt;
}

void AllocOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResult(getRef(), getName(), setName);
}

LogicalResult AllocOp::verify() {
  if (getRef().getType().hasStaticShape()) return success();
  return emitOpError() << "needs a static shape, not " << getRef().getType() << " (C1)";
}

LogicalResult UnionOp::verify() {
  const int64_t count = std::ssize(getRefs());
  const auto isSize = [&](int64_t size) { return size > 0 && size <= count; };
  if (count == 0 || !llvm::all_of(getGroups(), isSize) || llvm::sum_of(getGroups()) != count) {
    return emitOpError() << "needs groups that are not empty, of " << count << " refs in all (C1)";
  }
  const MemorySpace space = cast<RefType>(getRefs()[0].getType()).getSpace();
  for (Value ref : getRefs()) {
    if (!ref.getDefiningOp<AllocOp>() || ref.getParentBlock() != (*this)->getBlock() ||
        llvm::count(getRefs(), ref) > 1 || cast<RefType>(ref.getType()).getSpace() != space ||
        (space != MemorySpace::Vmem && space != MemorySpace::Smem)) {
      return emitOpError() << "needs distinct allocations of its block, in vmem or in smem (C2)";
    }
    for (Operation* user : ref.getUsers()) {
      Operation* peer = (*this)->getBlock()->findAncestorOpInBlock(*user);
      if (user != *this && (isa<UnionOp>(user) || peer == nullptr || peer->isBeforeInBlock(*this)))
        return user->emitOpError() << "uses a ref before its one union (C3)";
    }
  }
  return success();
}

LogicalResult SliceOp::verify() {
  const RefType source = getSource().getType();
  if (std::ssize(getOffsets()) != source.getRank()) {
    return emitOpError() << "has " << getOffsets().size() << " offsets for a ref of rank "
                         << source.getRank() << " (C1)";
  }
  if (source.getRank() != getType().getRank() || !haveSameElementsAndSpace(source, getType())) {
    return refuseView(*this, "the rank, element type or space differs (C2)");
  }
  if (std::ssize(getDynamicSizes()) != getType().getNumDynamicDims()) {
    return emitOpError() << "has " << getDynamicSizes().size() << " sizes for "
                         << getType().getNumDynamicDims() << " dynamic axes (C3)";
  }
  return success();
}

LogicalResult SqueezeOp::verify() {
  if (!haveSameElementsAndSpace(getSource().getType(), getType())) {
    return refuseView(*this, "the element type or space differs (C1)");
  }
  if (!findKeptAxes(getSource().getType().getShape(), getType().getShape())) {
    return refuseView(*this, "only axes of size 1 can go (C2)");
  }
  return success();
}

SmallVector<int64_t> SqueezeOp::getKeptAxes() {
  return *findKeptAxes(getSource().getType().getShape(), getType().getShape());
}

LogicalResult ReshapeOp::verify() { return verifySameElements(*this); }

LogicalResult ReinterpretOp::verify() { return verifySameElements(*this); }

LogicalResult RefBitcastOp::verify() {
  const RefType source = getSource().getType();
  if (source.getSpace() != getType().getSpace()) return refuseView(*this, "the space differs (C1)");
  if (!isRowBitcast(source.getShape(), source.getElementType(), getType().getShape(),
                    getType().getElementType())) {
    return refuseView(*this, "only the rows can change, and they must hold the same bits (C2)");
  }
  return success();
}

LogicalResult PadOp::verify() {
  if (!haveSameElementsAndSpace(getSource().getType(), getType())) {
    return refuseView(*this, "the element type or space differs (C1)");
  }
  auto grows = [](int64_t from, int64_t to) {
    return ShapedType::isDynamic(from) == ShapedType::isDynamic(to) && from <= to;
  };
  if (!std::ranges::equal(getSource().getType().getShape(), getType().getShape(), grows)) {
    return refuseView(*this, "each axis must stay or grow (C2)");
  }
  return success();
}

LogicalResult SpaceCastOp::verify() {
  const RefType source = getSource().getType();
  if (source.getShape() != getType().getShape() ||
      source.getElementType() != getType().getElementType()) {
    return refuseView(*this, "the shape or element type differs (C1)");
  }
  if (source.getSpace() != getType().getSpace() && source.getSpace() != MemorySpace::Any &&
      getType().getSpace() != MemorySpace::Any) {
    return refuseView(*this, "a ref cannot be in both spaces (C2)");
  }
  return success();
}

LogicalResult LoadOp::verify() { return verifyAccess(*this, getType()); }

LogicalResult StoreOp::verify() {
  if (failed(verifyAccess(*this, getValue().getType()))) return failure();
  if (getAdd() && (coreTypeOf(*this) != CoreType::VectorSubcore ||
                   !isa<VectorType>(getValue().getType()) || getStrides())) {
    return emitOpError() << "can add only a vector, on a vector subcore, with no strides (C8)";
  }
  if (!getStrides()) return success();
  const ArrayRef<int64_t> strides = *getStrides();
  for (auto [axis, size] : llvm::enumerate(cast<VectorType>(getValue().getType()).getShape())) {
    if (strides[axis] == 0 && size > 1) {
      return emitOpError() << "writes " << size << " elements to one place along axis " << axis
                           << " (C7)";
    }
  }
  return success();
}

}  // namespace smalti
