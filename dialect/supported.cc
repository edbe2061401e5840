#include "dialect/supported.h"

#include "dialect/dialect.h"
#include "dialect/types.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace smalti {
namespace {

template <typename... Ops>
struct OpList {
  static constexpr std::array kNames = {Ops::getOperationName()...};
  static bool contains(Operation* op) { return isa<Ops...>(op); }
};

// op_reference.py reads this list.
// clang-format off
using UpstreamOps = OpList<
    arith::ConstantOp, arith::SelectOp, arith::CmpFOp, arith::CmpIOp,
    arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, arith::RemFOp, arith::NegFOp,
    arith::MaximumFOp, arith::MinimumFOp,
    arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::MulSIExtendedOp, arith::MulUIExtendedOp,
    arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
    arith::MaxSIOp, arith::MaxUIOp, arith::MinSIOp, arith::MinUIOp,
    arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp,
    arith::ExtFOp, arith::TruncFOp, arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp,
    arith::FPToSIOp, arith::FPToUIOp, arith::SIToFPOp, arith::UIToFPOp, arith::BitcastOp,
    math::AbsFOp, math::AbsIOp, math::CountLeadingZerosOp, math::CtPopOp, math::IsFiniteOp,
    math::CeilOp, math::FloorOp, math::RoundOp, math::RoundEvenOp, math::SqrtOp, math::RsqrtOp,
    math::ExpOp, math::Exp2Op, math::LogOp, math::Log2Op, math::Log1pOp, math::PowFOp,
    math::SinOp, math::CosOp, math::TanOp, math::Atan2Op, math::TanhOp, math::ErfOp,
    vector::BroadcastOp, vector::ShapeCastOp, vector::TransposeOp, vector::ExtractOp,
    vector::ExtractStridedSliceOp, vector::MultiDimReductionOp, vector::BitCastOp,
    scf::IfOp, scf::ForOp, scf::WhileOp, scf::ConditionOp, scf::YieldOp>;
// clang-format on

bool isSmaltiOp(Operation* op) { return isa_and_nonnull<SmaltiDialect>(op->getDialect()); }

LogicalResult verifyType(Operation* op, Type type) {
  if (isa<RefType>(type)) {
    if (isSmaltiOp(op)) return success();
    return op->emitOpError() << "cannot take or give a ref (C4)";
  }
  auto vector = dyn_cast<VectorType>(type);
  if (!isSupportedScalar(vector ? vector.getElementType() : type) ||
      (vector && (vector.getRank() == 0 || vector.isScalable()))) {
    return op->emitOpError() << "uses the type " << type << ", which is not supported (C3)";
  }
  if (!vector) return success();
  return verifyShape([&] { return op->emitOpError() << "uses " << type << ": "; },
                     vector.getShape(), kMaxVectorElements);
}

LogicalResult verifyOpAndTypes(Operation* op) {
  if (!isSmaltiOp(op) && !UpstreamOps::contains(op)) {
    return op->emitOpError() << "is not supported in a kernel (C3)";
  }
  // A misspelt attribute would otherwise be ignored. The dialect checks those with its prefix.
  for (const NamedAttribute attribute : op->getDiscardableAttrs()) {
    if (attribute.getName() != kUnrollAttrName && attribute.getName() != kIndependentAttrName) {
      return op->emitOpError() << "has the unknown attribute " << attribute.getName() << " (C3)";
    }
  }
  SmallVector<Type, 8> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (Region& region : op->getRegions()) llvm::append_range(types, region.getArgumentTypes());
  return success(llvm::all_of(types, [&](Type type) { return succeeded(verifyType(op, type)); }));
}

bool isSupportedReduction(vector::CombiningKind kind, bool isFloat) {
  using Kind = vector::CombiningKind;
  return kind == Kind::ADD || kind == (isFloat ? Kind::MAXIMUMF : Kind::MAXSI) ||
         kind == (isFloat ? Kind::MINIMUMF : Kind::MINSI);
}

// What Smalti requires of the op and the op does not meet, or null.
const char* unmetRequirement(vector::MultiDimReductionOp op) {
  const VectorType source = op.getSourceVectorType();
  llvm::SmallDenseSet<int64_t> seen;
  for (const int64_t axis : op.getReductionDims()) {
    if (axis < 0 || axis >= source.getRank() || !seen.insert(axis).second) {
      return "distinct axes of its source";
    }
  }
  if (source.getElementType().isInteger(1) ||
      !isSupportedReduction(op.getKind(), isa<FloatType>(source.getElementType()))) {
    return "add, maximumf or minimumf of floats, or add, maxsi or minsi of integers";
  }
  return nullptr;
}

const char* unmetRequirement(Operation* op) {
  auto need = [](bool isMet, const char* what) { return isMet ? nullptr : what; };
  if (auto flags = dyn_cast<arith::ArithFastMathInterface>(op)) {
    const arith::FastMathFlagsAttr value = flags.getFastMathFlagsAttr();
    if (value && value.getValue() != arith::FastMathFlags::none) return "no fastmath flags";
  }
  if (auto flags = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op)) {
    if (flags.hasNoSignedWrap() || flags.hasNoUnsignedWrap()) return "no overflow flags";
  }
  return TypeSwitch<Operation*, const char*>(op)
      .Case([&](arith::ConstantOp constant) {
        return need(isa<IntegerAttr, FloatAttr, DenseIntOrFPElementsAttr>(constant.getValue()),
                    "a number or dense elements");
      })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::ShRSIOp, arith::ShRUIOp>(
          [&](auto inexact) { return need(!inexact.getIsExact(), "no `exact` flag"); })
      .Case([&](arith::TruncFOp cast) { return need(!cast.getRoundingmode(), "no rounding mode"); })
      .Case([&](arith::CmpFOp compare) {
        using enum arith::CmpFPredicate;
        return need(llvm::is_contained({OEQ, UNE, OLT, OLE, OGT, OGE}, compare.getPredicate()),
                    "oeq, une, olt, ole, ogt or oge");
      })
      .Case([&](vector::ExtractOp extract) {
        return need(llvm::all_of(extract.getStaticPosition(), [](int64_t i) { return i >= 0; }) &&
                        extract.getDynamicPosition().empty(),
                    "a constant position inside its source");
      })
      .Case([&](vector::ExtractStridedSliceOp slice) {
        return need(std::ssize(slice.getOffsets()) == slice.getSourceVectorType().getRank(),
                    "an offset for each axis");
      })
      .Case([&](vector::BitCastOp cast) {
        return need(cast.getSourceVectorType().getElementTypeBitWidth() > 1 &&
                        cast.getResultVectorType().getElementTypeBitWidth() > 1,
                    "types other than masks");
      })
      .Case([](vector::MultiDimReductionOp reduction) { return unmetRequirement(reduction); })
      .Case([&](scf::ForOp loop) {
        return need(loop.getInductionVar().getType().isInteger(32) && !loop.getUnsignedCmp(),
                    "signed i32 bounds");
      })
      .Default(nullptr);
}

LogicalResult verifyEach(KernelOp kernel, function_ref<LogicalResult(Operation*)> verify) {
  const WalkResult result =
      kernel->walk<WalkOrder::PreOrder>([&](Operation* op) { return WalkResult(verify(op)); });
  return failure(result.wasInterrupted());
}

}  // namespace

LogicalResult SmaltiDialect::verifyOperationAttribute(Operation* op, NamedAttribute attribute) {
  const auto number = dyn_cast<IntegerAttr>(attribute.getValue());
  const bool isPositive = number && number.getType().isSignlessInteger(64) && number.getInt() > 0;
  if (attribute.getName() == kVersionAttrName && isa<ModuleOp>(op)) {
    if (isPositive && number.getInt() <= kFormatVersion) return success();
    return op->emitError() << "this kernel is in format version "
                           << (isPositive ? Twine(number.getInt()).str() : "?")
                           << ", and this Smalti reads versions up to " << kFormatVersion;
  }
  if (attribute.getName() == kUnrollAttrName && isa<scf::ForOp>(op)) {
    if (isPositive && number.getValue().isIntN(31)) return success();
    return op->emitOpError() << "needs a positive integer for " << attribute.getName();
  }
  if (attribute.getName() == kIndependentAttrName && isa<scf::ForOp>(op)) {
    if (isa<UnitAttr>(attribute.getValue()) && coreTypeOf(op) != CoreType::TensorCore)
      return success();
    return op->emitOpError() << "can have " << attribute.getName()
                             << " only on a SparseCore, and without a value";
  }
  return op->emitOpError() << "has the unknown attribute " << attribute.getName();
}

bool isSupportedUpstreamOp(StringRef name) {
  static const llvm::StringSet<> names(llvm::from_range, UpstreamOps::kNames);
  return names.contains(name);
}

LogicalResult verifySupportedOpsAndTypes(KernelOp kernel) {
  return verifyEach(kernel, verifyOpAndTypes);
}

LogicalResult verifySupportedForms(KernelOp kernel) {
  return verifyEach(kernel, [](Operation* op) -> LogicalResult {
    const char* need = isSmaltiOp(op) ? nullptr : unmetRequirement(op);
    if (need == nullptr) return success();
    return op->emitOpError() << "is supported only with " << need << " (C3)";
  });
}

}  // namespace smalti
