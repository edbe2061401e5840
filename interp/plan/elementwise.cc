#include "interp/plan/elementwise.h"

#include <algorithm>

#include "dialect/ops.h"
#include "interp/plan/builder.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace smalti::interp {

namespace {

namespace arith = mlir::arith;
using Id = LaneWriter::Id;
using Ids = llvm::SmallVector<Id, 2>;
using enum LaneOp;

// What a narrow type needs around an op on 32-bit lanes.
enum Fix : uint8_t {
  kAsIs = 0,
  kNarrowResult = 1,      // Round or wrap it to the result's type.
  kUnsignedOperands = 2,  // Zero-extend them.
};

struct Direct {
  std::optional<LaneOp> op;  // Absent for a cast, which only the fixes carry out.
  unsigned fixes;
};

const llvm::StringMap<Direct>& DirectOps() {
  constexpr unsigned kUnsigned = kUnsignedOperands | kNarrowResult;
  static const llvm::StringMap<Direct> ops = {
      {"arith.addf", {kAddF, kNarrowResult}},
      {"arith.subf", {kSubF, kNarrowResult}},
      {"arith.mulf", {kMulF, kNarrowResult}},
      {"arith.divf", {kDivF, kNarrowResult}},
      {"arith.remf", {kRemF, kNarrowResult}},
      {"arith.negf", {kNegF, kAsIs}},
      {"arith.maximumf", {kMaximumF, kAsIs}},
      {"arith.minimumf", {kMinimumF, kAsIs}},
      {"arith.addi", {kAddI, kNarrowResult}},
      {"arith.subi", {kSubI, kNarrowResult}},
      {"arith.muli", {kMulI, kNarrowResult}},
      {"arith.divsi", {kDivS, kNarrowResult}},
      {"arith.divui", {kDivU, kUnsigned}},
      {"arith.remsi", {kRemS, kAsIs}},
      {"arith.remui", {kRemU, kUnsigned}},
      {"arith.maxsi", {kMaxS, kAsIs}},
      {"arith.minsi", {kMinS, kAsIs}},
      {"arith.maxui", {kMaxU, kAsIs}},  // Sign extension keeps the unsigned order.
      {"arith.minui", {kMinU, kAsIs}},
      {"arith.andi", {kAnd, kAsIs}},
      {"arith.ori", {kOr, kAsIs}},
      {"arith.xori", {kXor, kAsIs}},
      {"arith.shli", {kShl, kNarrowResult}},
      {"arith.shrsi", {kShrS, kAsIs}},
      {"arith.shrui", {kShrU, kUnsigned}},
      {"arith.select", {kSelect, kAsIs}},
      {"arith.extf", {std::nullopt, kAsIs}},
      {"arith.extsi", {std::nullopt, kAsIs}},
      {"arith.extui", {std::nullopt, kUnsignedOperands}},
      {"arith.truncf", {std::nullopt, kNarrowResult}},
      {"arith.trunci", {std::nullopt, kNarrowResult}},
      {"arith.sitofp", {kSToFloat, kNarrowResult}},
      {"arith.uitofp", {kUToFloat, kUnsigned}},
      {"math.absf", {kAbsF, kAsIs}},
      {"math.absi", {kAbsI, kNarrowResult}},
      {"math.ctpop", {kPopCount, kUnsigned}},
      {"math.isfinite", {kIsFinite, kAsIs}},
      {"math.ceil", {kCeil, kAsIs}},
      {"math.floor", {kFloor, kAsIs}},
      {"math.round", {kRound, kAsIs}},
      {"math.roundeven", {kRoundEven, kAsIs}},
      {"math.sqrt", {kSqrt, kNarrowResult}},
      {"math.rsqrt", {kRsqrt, kNarrowResult}},
      {"math.exp", {kExp, kNarrowResult}},
      {"math.exp2", {kExp2, kNarrowResult}},
      {"math.log", {kLog, kNarrowResult}},
      {"math.log2", {kLog2, kNarrowResult}},
      {"math.log1p", {kLog1p, kNarrowResult}},
      {"math.powf", {kPow, kNarrowResult}},
      {"math.sin", {kSin, kNarrowResult}},
      {"math.cos", {kCos, kNarrowResult}},
      {"math.tan", {kTan, kNarrowResult}},
      {"math.atan2", {kAtan2, kNarrowResult}},
      {"math.tanh", {kTanh, kNarrowResult}},
      {"math.erf", {kErf, kNarrowResult}},
      {"smalti.reciprocal", {kReciprocal, kNarrowResult}},
      {"smalti.logistic", {kLogistic, kNarrowResult}},
  };
  return ops;
}

bool IsCountLeadingZeros(mlir::Operation* op) {
  return op->getName().getStringRef() == "math.ctlz";
}

class Speller {
 public:
  Speller(mlir::Operation* op, llvm::ArrayRef<Id> operands, LaneWriter& writer)
      : in_(operands),
        from_(ElementTypeOf(op->getOperand(0).getType())),
        to_(ElementTypeOf(op->getResult(0).getType())),
        writer_(writer) {}

  Id Spell(const Direct& direct) {
    llvm::SmallVector<Id, 3> operands(in_);
    if ((direct.fixes & kUnsignedOperands) != 0) {
      for (Id& operand : operands) operand = Bits(operand, from_);
    }
    const Id result = direct.op ? writer_.Apply(*direct.op, operands) : operands[0];
    return (direct.fixes & kNarrowResult) != 0 ? Narrowed(result) : result;
  }

  Id Spell(arith::CmpIOp op) {
    using enum arith::CmpIPredicate;
    const arith::CmpIPredicate is = op.getPredicate();
    if (is == eq || is == ne) return Compare(is == eq ? kEqI : kNeI, false);
    if (is == slt || is == sgt) return Compare(kLtS, is == sgt);
    if (is == sle || is == sge) return Compare(kLeS, is == sge);
    if (is == ult || is == ugt) return Compare(kLtU, is == ugt);
    return Compare(kLeU, is == uge);
  }

  Id Spell(arith::CmpFOp op) {
    using enum arith::CmpFPredicate;
    const arith::CmpFPredicate is = op.getPredicate();
    if (is == OLT || is == OGT) return Compare(kLtF, is == OGT);
    if (is == OLE || is == OGE) return Compare(kLeF, is == OGE);
    const Id equal = Compare(kEqF, false);
    return is == OEQ ? equal : With(kXor, equal, ~Lane{0});
  }

  Id Spell(arith::FPToSIOp) {
    const Id wide = writer_.Apply(kFloatToS, in_);
    if (BitsOf(to_) == 32) return wide;
    const Lane greatest = MaskOf(to_) >> 1;
    return With(kMaxS, With(kMinS, wide, greatest), ~greatest);
  }

  Id Spell(arith::FPToUIOp) {
    const Id wide = writer_.Apply(kFloatToU, in_);
    return BitsOf(to_) == 32 ? wide : Narrowed(With(kMinU, wide, MaskOf(to_)));
  }

  Id Spell(ReducePrecisionOp op) {
    const Id exponent = writer_.Constant(std::min<int64_t>(op.getExponentBits(), 8));
    const Id mantissa = writer_.Constant(std::min<int64_t>(op.getMantissaBits(), 23));
    return Narrowed(writer_.Apply(kReducePrecision, {in_[0], exponent, mantissa}));
  }

  Id Spell(PackOp op) {
    const ElementType packed = ElementTypeOf(op.getPackedType());
    Id word = Bits(in_[0], packed);
    for (size_t i = 1; i < in_.size(); ++i) {
      word = writer_.Apply(kOr, {word, With(kShl, Bits(in_[i], packed), i * BitsOf(packed))});
    }
    return Narrowed(word);
  }

  Id Spell(UnpackOp op) {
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
    const Id product = Spell(Direct{kMulI, is_signed ? kAsIs : kUnsignedOperands});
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
  return DirectOps().contains(op->getName().getStringRef()) || IsCountLeadingZeros(op) ||
         mlir::isa<arith::CmpIOp, arith::CmpFOp, arith::FPToSIOp, arith::FPToUIOp, arith::BitcastOp,
                   arith::MulSIExtendedOp, arith::MulUIExtendedOp, ReducePrecisionOp, PackOp,
                   UnpackOp>(op);
}

Ids WriteElementwise(mlir::Operation* op, llvm::ArrayRef<Id> operands, LaneWriter& writer) {
  Speller speller(op, operands, writer);
  if (const auto direct = DirectOps().find(op->getName().getStringRef());
      direct != DirectOps().end()) {
    return {speller.Spell(direct->second)};
  }
  if (IsCountLeadingZeros(op)) return {speller.CountLeadingZeros()};
  return llvm::TypeSwitch<mlir::Operation*, Ids>(op)
      .Case<arith::CmpIOp, arith::CmpFOp, arith::FPToSIOp, arith::FPToUIOp, ReducePrecisionOp,
            PackOp, UnpackOp>([&](auto typed) { return Ids{speller.Spell(typed)}; })
      .Case([&](arith::MulSIExtendedOp) { return speller.MultiplyExtended(true); })
      .Case([&](arith::MulUIExtendedOp) { return speller.MultiplyExtended(false); })
      .Default([&](mlir::Operation*) { return Ids{speller.Bitcast()}; });
}

}  // namespace smalti::interp
