#include "interp/plan/elementwise.h"

#include <algorithm>

#include "dialect/ops.h"
#include "interp/plan/builder.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace smalti::interp {

namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;
using Id = LaneWriter::Id;
using Ids = llvm::SmallVector<Id, 2>;
using enum LaneOp;

// The conversions that a narrow type needs around an op on 32-bit lanes.
enum Fixup : uint8_t {
  kAsIs = 0,
  kNarrowResult = 1,      // Round or wrap it to the result's type.
  kUnsignedOperands = 2,  // Zero-extend them.
};

// An op that is at most one lane op.
struct Direct {
  std::optional<LaneOp> op;  // Absent for a cast, which needs only the fixups.
  unsigned fixups;
};

using DirectOps = llvm::DenseMap<mlir::TypeID, Direct>;

template <typename Op>
DirectOps::value_type Row(std::optional<LaneOp> op, unsigned fixups) {
  return {mlir::TypeID::get<Op>(), {op, fixups}};
}

// Null for any other op.
const Direct* FindDirect(mlir::Operation* op) {
  constexpr unsigned kUnsigned = kUnsignedOperands | kNarrowResult;
  static const DirectOps rows = {
      Row<arith::AddFOp>(kAddF, kNarrowResult),
      Row<arith::SubFOp>(kSubF, kNarrowResult),
      Row<arith::MulFOp>(kMulF, kNarrowResult),
      Row<arith::DivFOp>(kDivF, kNarrowResult),
      Row<arith::RemFOp>(kRemF, kNarrowResult),
      Row<arith::NegFOp>(kNegF, kAsIs),
      Row<arith::MaximumFOp>(kMaximumF, kAsIs),
      Row<arith::MinimumFOp>(kMinimumF, kAsIs),
      Row<arith::AddIOp>(kAddI, kNarrowResult),
      Row<arith::SubIOp>(kSubI, kNarrowResult),
      Row<arith::MulIOp>(kMulI, kNarrowResult),
      Row<arith::DivSIOp>(kDivS, kNarrowResult),
      Row<arith::DivUIOp>(kDivU, kUnsigned),
      Row<arith::RemSIOp>(kRemS, kAsIs),
      Row<arith::RemUIOp>(kRemU, kUnsigned),
      Row<arith::MaxSIOp>(kMaxS, kAsIs),
      Row<arith::MinSIOp>(kMinS, kAsIs),
      Row<arith::MaxUIOp>(kMaxU, kAsIs),  // Sign extension keeps the unsigned order.
      Row<arith::MinUIOp>(kMinU, kAsIs),
      Row<arith::AndIOp>(kAnd, kAsIs),
      Row<arith::OrIOp>(kOr, kAsIs),
      Row<arith::XOrIOp>(kXor, kAsIs),
      Row<arith::ShLIOp>(kShl, kNarrowResult),
      Row<arith::ShRSIOp>(kShrS, kAsIs),
      Row<arith::ShRUIOp>(kShrU, kUnsigned),
      Row<arith::SelectOp>(kSelect, kAsIs),
      Row<arith::ExtFOp>(std::nullopt, kAsIs),
      Row<arith::ExtSIOp>(std::nullopt, kAsIs),
      Row<arith::ExtUIOp>(std::nullopt, kUnsignedOperands),
      Row<arith::TruncIOp>(std::nullopt, kNarrowResult),
      Row<arith::SIToFPOp>(kSToFloat, kNarrowResult),
      Row<arith::UIToFPOp>(kUToFloat, kUnsigned),
      Row<math::AbsFOp>(kAbsF, kAsIs),
      Row<math::AbsIOp>(kAbsI, kNarrowResult),
      Row<math::CtPopOp>(kPopCount, kUnsigned),
      Row<math::IsFiniteOp>(kIsFinite, kAsIs),
      Row<math::CeilOp>(kCeil, kAsIs),
      Row<math::FloorOp>(kFloor, kAsIs),
      Row<math::RoundOp>(kRound, kAsIs),
      Row<math::RoundEvenOp>(kRoundEven, kAsIs),
      Row<math::SqrtOp>(kSqrt, kNarrowResult),
      Row<math::RsqrtOp>(kRsqrt, kNarrowResult),
      Row<math::ExpOp>(kExp, kNarrowResult),
      Row<math::Exp2Op>(kExp2, kNarrowResult),
      Row<math::LogOp>(kLog, kNarrowResult),
      Row<math::Log2Op>(kLog2, kNarrowResult),
      Row<math::Log1pOp>(kLog1p, kNarrowResult),
      Row<math::PowFOp>(kPow, kNarrowResult),
      Row<math::SinOp>(kSin, kNarrowResult),
      Row<math::CosOp>(kCos, kNarrowResult),
      Row<math::TanOp>(kTan, kNarrowResult),
      Row<math::Atan2Op>(kAtan2, kNarrowResult),
      Row<math::TanhOp>(kTanh, kNarrowResult),
      Row<math::ErfOp>(kErf, kNarrowResult),
      Row<ReciprocalOp>(kReciprocal, kNarrowResult),
      Row<LogisticOp>(kLogistic, kNarrowResult),
  };
  const auto row = rows.find(op->getName().getTypeID());
  return row == rows.end() ? nullptr : &row->second;
}

class LaneLowering {
 public:
  LaneLowering(mlir::Operation* op, llvm::ArrayRef<Id> operands, LaneWriter& writer)
      : in_(operands),
        from_(ElementTypeOf(op->getOperand(0).getType())),
        to_(ElementTypeOf(op->getResult(0).getType())),
        writer_(writer) {}

  Id Lower(const Direct& direct) {
    llvm::SmallVector<Id, 3> operands(in_);
    if ((direct.fixups & kUnsignedOperands) != 0) {
      for (Id& operand : operands) operand = Bits(operand, from_);
    }
    const Id result = direct.op ? writer_.Apply(*direct.op, operands) : operands[0];
    return (direct.fixups & kNarrowResult) != 0 ? Narrowed(result) : result;
  }

  Id Lower(arith::CmpIOp op) {
    using enum arith::CmpIPredicate;
    const arith::CmpIPredicate is = op.getPredicate();
    if (is == eq || is == ne) return Compare(is == eq ? kEqI : kNeI, false);
    if (is == slt || is == sgt) return Compare(kLtS, is == sgt);
    if (is == sle || is == sge) return Compare(kLeS, is == sge);
    if (is == ult || is == ugt) return Compare(kLtU, is == ugt);
    return Compare(kLeU, is == uge);
  }

  Id Lower(arith::CmpFOp op) {
    using enum arith::CmpFPredicate;
    const arith::CmpFPredicate is = op.getPredicate();
    if (is == OLT || is == OGT) return Compare(kLtF, is == OGT);
    if (is == OLE || is == OGE) return Compare(kLeF, is == OGE);
    const Id equal = Compare(kEqF, false);
    return is == OEQ ? equal : With(kXor, equal, ~Lane{0});
  }

  Id Lower(arith::TruncFOp) {
    return Narrowed(to_ == ElementType::kBf16 ? in_[0] : BeforeNarrowing(in_[0], to_));
  }

  Id Lower(arith::FPToSIOp) {
    const Id wide = writer_.Apply(kFloatToS, in_);
    if (BitsOf(to_) == 32) return wide;
    const Lane greatest = MaskOf(to_) >> 1;
    return With(kMaxS, With(kMinS, wide, greatest), ~greatest);
  }

  Id Lower(arith::FPToUIOp) {
    const Id wide = writer_.Apply(kFloatToU, in_);
    return BitsOf(to_) == 32 ? wide : Narrowed(With(kMinU, wide, MaskOf(to_)));
  }

  Id Lower(ReducePrecisionOp op) {
    const Id exponent = writer_.Constant(std::min<int64_t>(op.getExponentBits(), 8));
    const Id mantissa = writer_.Constant(std::min<int64_t>(op.getMantissaBits(), 23));
    return Narrowed(writer_.Apply(kReducePrecision, {in_[0], exponent, mantissa}));
  }

  Id Lower(PackOp op) {
    const ElementType packed = ElementTypeOf(op.getPackedType());
    const auto part = [&](size_t i) { return Bits(BeforeNarrowing(in_[i], packed), packed); };
    Id word = part(0);
    for (size_t i = 1; i < in_.size(); ++i) {
      word = writer_.Apply(kOr, {word, With(kShl, part(i), i * BitsOf(packed))});
    }
    return Narrowed(word);
  }

  Id Lower(UnpackOp op) {
    const ElementType packed = ElementTypeOf(op.getPackedType());
    return FromBits(With(kShrU, in_[0], op.getIndex() * BitsOf(packed)), packed);
  }

  Id Bitcast() {
    return from_ == to_ ? in_[0] : FromBits(IsFloat(from_) ? Bits(in_[0], from_) : in_[0], to_);
  }

  Id CountLeadingZeros() {
    const Id zeros = writer_.Apply(kCountLeadingZeros, {Bits(in_[0], from_)});
    return BitsOf(to_) == 32 ? zeros : Narrowed(With(kSubI, zeros, 32 - BitsOf(to_)));
  }

  Ids MultiplyExtended(bool is_signed) {
    if (BitsOf(to_) == 32) {
      return {writer_.Apply(kMulI, in_), writer_.Apply(is_signed ? kMulHighS : kMulHighU, in_)};
    }
    const Id product = Lower(Direct{kMulI, is_signed ? kAsIs : kUnsignedOperands});
    return {Narrowed(product), Narrowed(With(kShrS, product, BitsOf(to_)))};
  }

 private:
  static Lane MaskOf(ElementType type) { return ~Lane{0} >> (32 - BitsOf(type)); }

  Id With(LaneOp op, Id operand, Lane constant) {
    return writer_.Apply(op, {operand, writer_.Constant(constant)});
  }
  Id Compare(LaneOp op, bool swapped) {
    return writer_.Apply(op, {in_[swapped ? 1 : 0], in_[swapped ? 0 : 1]});
  }

  // From lane form to stored bits, and back.
  Id Bits(Id value, ElementType type) {
    if (BitsOf(type) == 32) return value;
    return IsFloat(type) ? With(kEncodeFloat, value, static_cast<Lane>(type))
                         : With(kAnd, value, MaskOf(type));
  }
  Id FromBits(Id bits, ElementType type) {
    if (BitsOf(type) == 32) return bits;
    return IsFloat(type) ? With(kDecodeFloat, bits, static_cast<Lane>(type))
                         : With(kSignExtend, bits, BitsOf(type));
  }

  // f4E2M1FN has no NaN, and f8E8M0FNU no zero to flush to.
  Id BeforeNarrowing(Id value, ElementType type) {
    const bool applies = IsFloat(type) && BitsOf(type) >= 8 && type != ElementType::kF8E8M0Fnu;
    return applies ? writer_.Apply(kBeforeNarrowing, {value}) : value;
  }

  Id Narrowed(Id value) {
    if (to_ == ElementType::kBf16) return writer_.Apply(kRoundToBf16, {value});
    return FromBits(IsFloat(to_) ? Bits(value, to_) : value, to_);
  }

  llvm::ArrayRef<Id> in_;
  ElementType from_;
  ElementType to_;
  LaneWriter& writer_;
};

}  // namespace

bool IsElementwise(mlir::Operation* op) {
  if (auto bitcast = mlir::dyn_cast<BitcastOp>(op)) {
    return bitcast.getSource().getType().getElementTypeBitWidth() ==
           bitcast.getType().getElementTypeBitWidth();
  }
  return FindDirect(op) != nullptr ||
         mlir::isa<arith::CmpIOp, arith::CmpFOp, arith::FPToSIOp, arith::FPToUIOp, arith::TruncFOp,
                   arith::BitcastOp, arith::MulSIExtendedOp, arith::MulUIExtendedOp,
                   math::CountLeadingZerosOp, ReducePrecisionOp, PackOp, UnpackOp>(op);
}

Ids WriteElementwise(mlir::Operation* op, llvm::ArrayRef<Id> operands, LaneWriter& writer) {
  LaneLowering lowering(op, operands, writer);
  if (const Direct* direct = FindDirect(op)) return {lowering.Lower(*direct)};
  return llvm::TypeSwitch<mlir::Operation*, Ids>(op)
      .Case<arith::CmpIOp, arith::CmpFOp, arith::FPToSIOp, arith::FPToUIOp, arith::TruncFOp,
            ReducePrecisionOp, PackOp, UnpackOp>(
          [&](auto typed) { return Ids{lowering.Lower(typed)}; })
      .Case([&](math::CountLeadingZerosOp) { return Ids{lowering.CountLeadingZeros()}; })
      .Case([&](arith::MulSIExtendedOp) { return lowering.MultiplyExtended(true); })
      .Case([&](arith::MulUIExtendedOp) { return lowering.MultiplyExtended(false); })
      .Default([&](mlir::Operation*) { return Ids{lowering.Bitcast()}; });
}

}  // namespace smalti::interp
