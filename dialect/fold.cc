#include "dialect/fold.h"

#include "dialect/dialect.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace smalti {
namespace {

using MaybeInt = std::optional<APInt>;

// The value of a scalar constant, or of every element of a splat.
Attribute uniformValue(Value value) {
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  if (!constant) return nullptr;
  auto dense = dyn_cast<DenseElementsAttr>(constant.getValue());
  if (!dense) return constant.getValue();
  return dense.isSplat() ? dense.getSplatValue<Attribute>() : nullptr;
}

MaybeInt uniformInt(Value value) {
  if (auto number = dyn_cast_or_null<IntegerAttr>(uniformValue(value))) return number.getValue();
  return std::nullopt;
}

Attribute filledWith(Attribute element, Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? DenseElementsAttr::get(vector, element) : element;
}

Attribute filledWith(const APInt& element, Type type) {
  return filledWith(IntegerAttr::get(getElementTypeOrSelf(type), element), type);
}

// Gives nothing where the result is unspecified.
MaybeInt evaluate(Operation* op, const APInt& a, const APInt& b) {
  const bool divides = !b.isZero() && !(a.isMinSignedValue() && b.isAllOnes());
  const bool shifts = b.ult(a.getBitWidth());
  return TypeSwitch<Operation*, MaybeInt>(op)
      .Case([&](arith::AddIOp) { return a + b; })
      .Case([&](arith::SubIOp) { return a - b; })
      .Case([&](arith::MulIOp) { return a * b; })
      .Case([&](arith::AndIOp) { return a & b; })
      .Case([&](arith::OrIOp) { return a | b; })
      .Case([&](arith::XOrIOp) { return a ^ b; })
      .Case([&](arith::MaxSIOp) { return llvm::APIntOps::smax(a, b); })
      .Case([&](arith::MinSIOp) { return llvm::APIntOps::smin(a, b); })
      .Case([&](arith::MaxUIOp) { return llvm::APIntOps::umax(a, b); })
      .Case([&](arith::MinUIOp) { return llvm::APIntOps::umin(a, b); })
      .Case([&](arith::DivSIOp) { return divides ? a.sdiv(b) : MaybeInt(); })
      .Case([&](arith::RemSIOp) { return divides ? a.srem(b) : MaybeInt(); })
      .Case([&](arith::DivUIOp) { return b.isZero() ? MaybeInt() : a.udiv(b); })
      .Case([&](arith::RemUIOp) { return b.isZero() ? MaybeInt() : a.urem(b); })
      .Case([&](arith::ShLIOp) { return shifts ? a.shl(b) : MaybeInt(); })
      .Case([&](arith::ShRSIOp) { return shifts ? a.ashr(b) : MaybeInt(); })
      .Case([&](arith::ShRUIOp) { return shifts ? a.lshr(b) : MaybeInt(); })
      .Case([&](arith::CmpIOp compare) {
        return APInt(1, arith::applyCmpPredicate(compare.getPredicate(), a, b));
      })
      .Default(std::nullopt);
}

bool isRightIdentity(Operation* op, const APInt& value) {
  if (isa<arith::MulIOp, arith::DivSIOp, arith::DivUIOp>(op)) return value.isOne();
  if (isa<arith::AndIOp>(op)) return value.isAllOnes();
  return value.isZero() && isa<arith::AddIOp, arith::SubIOp, arith::OrIOp, arith::XOrIOp,
                               arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(op);
}

// JAX widens every branch's condition to i32 and compares that with zero.
Value unwidenedCondition(Operation* op, const APInt& rhs) {
  auto compare = dyn_cast<arith::CmpIOp>(op);
  if (!compare || compare.getPredicate() != arith::CmpIPredicate::ne || !rhs.isZero()) return {};
  auto widen = compare.getLhs().getDefiningOp<arith::ExtUIOp>();
  return widen && widen.getIn().getType() == compare.getType() ? widen.getIn() : nullptr;
}

OpFoldResult foldBinary(Operation* op) {
  if (op->getNumOperands() != 2 || !isa<arith::ArithDialect>(op->getDialect())) return {};
  const MaybeInt lhs = uniformInt(op->getOperand(0));
  const MaybeInt rhs = uniformInt(op->getOperand(1));
  if (lhs && rhs) {
    const MaybeInt result = evaluate(op, *lhs, *rhs);
    return result ? filledWith(*result, op->getResult(0).getType()) : OpFoldResult();
  }
  if (lhs && op->hasTrait<OpTrait::IsCommutative>() && isRightIdentity(op, *lhs)) {
    return op->getOperand(1);
  }
  if (!rhs) return {};
  return isRightIdentity(op, *rhs) ? op->getOperand(0) : unwidenedCondition(op, *rhs);
}

OpFoldResult foldIntegerCast(Operation* op) {
  const MaybeInt value = uniformInt(op->getOperand(0));
  if (!value) return {};
  const Type type = op->getResult(0).getType();
  const unsigned width = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  return filledWith(isa<arith::ExtSIOp>(op) ? value->sext(width) : value->zextOrTrunc(width), type);
}

// For ops that only rearrange elements.
OpFoldResult foldMovedSplat(Operation* op) {
  const Attribute element = uniformValue(op->getOperand(0));
  return element ? filledWith(element, op->getResult(0).getType()) : OpFoldResult();
}

// For ops that do nothing unless the type changes.
OpFoldResult foldSameType(Operation* op) {
  const Value source = op->getOperand(0);
  return source.getType() == op->getResult(0).getType() ? source : OpFoldResult();
}

OpFoldResult foldReshaping(Operation* op) {
  if (const OpFoldResult same = foldSameType(op)) return same;
  auto inner = op->getOperand(0).getDefiningOp<vector::ShapeCastOp>();
  if (inner && isa<vector::ShapeCastOp>(op) &&
      inner.getSource().getType() == op->getResult(0).getType()) {
    return Value(inner.getSource());
  }
  return foldMovedSplat(op);
}

OpFoldResult foldSelect(arith::SelectOp select) {
  const MaybeInt condition = uniformInt(select.getCondition());
  if (!condition) return {};
  return condition->isZero() ? select.getFalseValue() : select.getTrueValue();
}

OpFoldResult foldSlice(SliceOp slice) {
  auto isZero = [](Value offset) { return uniformInt(offset).value_or(APInt(1, 1)).isZero(); };
  if (!slice.getDynamicSizes().empty() || !llvm::all_of(slice.getOffsets(), isZero)) return {};
  return foldSameType(slice);
}

OpFoldResult foldGridSize(GridSizeOp op) {
  const int64_t size = op->getParentOfType<KernelOp>().getGrid()[op.getAxis()];
  return ShapedType::isDynamic(size) ? OpFoldResult() : IntegerAttr::get(op.getType(), size);
}

}  // namespace

OpFoldResult foldOp(Operation* op) {
  if (op->getNumResults() != 1) return {};
  return TypeSwitch<Operation*, OpFoldResult>(op)
      .Case<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(foldIntegerCast)
      .Case<vector::BroadcastOp, vector::ShapeCastOp, vector::ExtractStridedSliceOp>(foldReshaping)
      .Case<vector::TransposeOp, vector::ExtractOp>(foldMovedSplat)
      .Case<SqueezeOp, ReshapeOp, RefBitcastOp, BitcastOp, ConcatenateOp>(foldSameType)
      .Case<arith::SelectOp>(foldSelect)
      .Case<SliceOp>(foldSlice)
      .Case<GridSizeOp>(foldGridSize)
      .Default(foldBinary);
}

}  // namespace smalti
