#include "dialect/ops.h"
#include "dialect/types.h"

using namespace mlir;

namespace smalti {
namespace {

LogicalResult verifyAxis(Operation* op, int64_t axis, VectorType type) {
  if (axis < type.getRank()) return success();
  return op->emitOpError() << "names axis " << axis << ", which " << type << " lacks (C1)";
}

SmallVector<int64_t> shapeWithout(VectorType type, int64_t axis) {
  SmallVector<int64_t> shape(type.getShape());
  shape.erase(shape.begin() + axis);
  return shape;
}

bool matchApartFrom(int64_t axis, VectorType a, VectorType b) {
  return a.getRank() == b.getRank() && shapeWithout(a, axis) == shapeWithout(b, axis);
}

SmallVector<int64_t> sizesAlong(ArrayRef<int64_t> axes, VectorType type) {
  return llvm::map_to_vector(axes, [&](int64_t axis) { return type.getDimSize(axis); });
}

MatmulAxes axesOf(VectorType type, std::optional<ArrayRef<int64_t>> batch,
                  std::optional<ArrayRef<int64_t>> contracting, int64_t defaultContracting) {
  MatmulAxes axes;
  if (batch) axes.batch.assign(*batch);
  axes.contracting.assign(contracting.value_or(ArrayRef(defaultContracting)));
  for (int64_t axis = 0; axis < type.getRank(); ++axis) {
    if (!llvm::is_contained(axes.batch, axis) && !llvm::is_contained(axes.contracting, axis)) {
      axes.free.push_back(axis);
    }
  }
  return axes;
}

// An axis that is repeated or out of range leaves one free axis too many.
bool coverEachAxisOnce(const MatmulAxes& axes, VectorType type) {
  return std::ssize(axes.batch) + std::ssize(axes.contracting) + std::ssize(axes.free) ==
         type.getRank();
}

// How many `packed` values fill an element of `wide`.
FailureOr<int64_t> packingOf(Operation* op, Type packed, VectorType wide) {
  if (!isSupportedScalar(packed) || packed.isInteger(1) ||
      isa<FloatType>(packed) != isa<FloatType>(wide.getElementType()) ||
      packed.getIntOrFloatBitWidth() >= wide.getElementTypeBitWidth()) {
    return op->emitOpError() << "cannot pack " << wide.getElementType() << " as " << packed
                             << " (C1)";
  }
  return wide.getElementTypeBitWidth() / packed.getIntOrFloatBitWidth();
}

LogicalResult verifySameShapeAndWidth(Operation* op, VectorType source, VectorType result) {
  if (source.getShape() == result.getShape() &&
      source.getElementTypeBitWidth() == result.getElementTypeBitWidth()) {
    return success();
  }
  return op->emitOpError() << "needs a result with the shape and width of " << source << " (C3)";
}

}  // namespace

MatmulAxes MatmulOp::getLhsAxes() {
  return axesOf(getLhs().getType(), getLhsBatch(), getLhsContracting(), 1);
}

MatmulAxes MatmulOp::getRhsAxes() {
  return axesOf(getRhs().getType(), getRhsBatch(), getRhsContracting(), 0);
}

LogicalResult MatmulOp::verify() {
  const VectorType lhs = getLhs().getType();
  const VectorType rhs = getRhs().getType();
  const MatmulAxes left = getLhsAxes();
  const MatmulAxes right = getRhsAxes();
  if (!coverEachAxisOnce(left, lhs) || !coverEachAxisOnce(right, rhs)) {
    return emitOpError() << "has a contracting or batch axis that is repeated or missing (C1)";
  }
  if (getLhsContracting().has_value() != getRhsContracting().has_value() ||
      getLhsBatch().has_value() != getRhsBatch().has_value() ||
      sizesAlong(left.contracting, lhs) != sizesAlong(right.contracting, rhs) ||
      sizesAlong(left.batch, lhs) != sizesAlong(right.batch, rhs)) {
    return emitOpError() << "pairs axes of " << lhs << " and " << rhs << " that differ (C2)";
  }
  SmallVector<int64_t> shape = sizesAlong(left.batch, lhs);
  shape.append(sizesAlong(left.free, lhs));
  shape.append(sizesAlong(right.free, rhs));
  if (ArrayRef(shape) != getType().getShape()) {
    return emitOpError() << "gives the shape [" << shape << "], not " << getType() << " (C3)";
  }
  const Type sum = getType().getElementType();
  for (const Type element : {lhs.getElementType(), rhs.getElementType(), sum}) {
    if (element.isInteger(1) || (sum.isInteger() && !element.isInteger())) {
      return emitOpError() << "cannot sum products of " << element << " in " << sum << " (C4)";
    }
  }
  return success();
}

LogicalResult IotaOp::verify() { return verifyAxis(*this, getAxis(), getType()); }

LogicalResult ConcatenateOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getType()))) return failure();
  int64_t total = 0;
  for (const Type type : getSources().getTypes()) {
    auto source = cast<VectorType>(type);
    if (source.getElementType() != getType().getElementType() ||
        !matchApartFrom(getAxis(), source, getType())) {
      return emitOpError() << "cannot make " << source << " part of " << getType() << " (C2)";
    }
    total += source.getDimSize(getAxis());
  }
  if (total == getType().getDimSize(getAxis())) return success();
  return emitOpError() << "joins " << total << " elements along axis " << getAxis() << ", not "
                       << getType().getDimSize(getAxis()) << " (C3)";
}

LogicalResult BitcastOp::verify() {
  const VectorType source = getSource().getType();
  if (source.getElementType().isInteger(1) || getType().getElementType().isInteger(1)) {
    return emitOpError() << "cannot take or give a mask (C1)";
  }
  if (isRowBitcast(source.getShape(), source.getElementType(), getType().getShape(),
                   getType().getElementType())) {
    return success();
  }
  return emitOpError() << "cannot turn " << source << " into " << getType()
                       << ": only the rows can change, and they must hold the same bits (C2)";
}

LogicalResult RotateOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getType()))) return failure();
  const std::optional<int64_t> along = getStrideAxis();
  if (getStride().has_value() != along.has_value() ||
      (along && (*along >= getType().getRank() || *along == getAxis()))) {
    return emitOpError() << "needs its stride along another axis of " << getType() << " (C2)";
  }
  return success();
}

LogicalResult GatherOp::verify() {
  const VectorType source = getSource().getType();
  const VectorType indices = getIndices().getType();
  if (failed(verifyAxis(*this, getAxis(), source))) return failure();
  if (!matchApartFrom(getAxis(), source, indices)) {
    return emitOpError() << "cannot index " << source << " with " << indices << " (C2)";
  }
  const Type expected = VectorType::get(indices.getShape(), source.getElementType());
  if (getType() == expected) return success();
  return emitOpError() << "gives " << expected << ", not " << getType() << " (C3)";
}

LogicalResult ArgReduceOp::verify() {
  const VectorType source = getSource().getType();
  if (failed(verifyAxis(*this, getAxis(), source))) return failure();
  const SmallVector<int64_t> shape = shapeWithout(source, getAxis());
  if (ArrayRef(shape) != getType().getShape()) {
    return emitOpError() << "gives the shape [" << shape << "], not " << getType() << " (C2)";
  }
  if (!isa<Float32Type, BFloat16Type>(source.getElementType()) ||
      source.getElementTypeBitWidth() != getType().getElementTypeBitWidth()) {
    return emitOpError() << "takes f32 to i32, or bf16 to i16 (C3)";
  }
  return success();
}

LogicalResult ReducePrecisionOp::verify() {
  if (getExponentBits() > 0) return success();
  return emitOpError() << "needs at least one exponent bit (C1)";
}

LogicalResult PackOp::verify() {
  if (getSources().empty()) return emitOpError() << "has no sources (C2)";
  auto source = cast<VectorType>(getSources().front().getType());
  const FailureOr<int64_t> packing = packingOf(*this, getPackedType(), source);
  if (failed(packing)) return failure();
  if (std::ssize(getSources()) != *packing || !llvm::all_equal(getSources().getTypes())) {
    return emitOpError() << "needs " << *packing << " sources of one type (C2)";
  }
  return verifySameShapeAndWidth(*this, source, getType());
}

LogicalResult UnpackOp::verify() {
  const FailureOr<int64_t> packing = packingOf(*this, getPackedType(), getType());
  if (failed(packing)) return failure();
  if (getIndex() >= *packing) {
    return emitOpError() << "takes value " << getIndex() << " of " << *packing << " (C2)";
  }
  return verifySameShapeAndWidth(*this, getSource().getType(), getType());
}

LogicalResult StochasticRoundOp::verify() {
  if (getSource().getType().getShape() != getType().getShape() ||
      getBits().getType().getShape() != getType().getShape()) {
    return emitOpError() << "needs operands with the shape of " << getType() << " (C1)";
  }
  const unsigned width = getType().getElementTypeBitWidth();
  if (width > 1 && width < 32) return success();
  return emitOpError() << "cannot round to " << getType().getElementType() << " (C2)";
}

LogicalResult PrngSeedOp::verify() {
  if (!getSeeds().empty()) return success();
  return emitOpError() << "needs a seed (C1)";
}

}  // namespace smalti
