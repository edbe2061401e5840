#include "dialect/supported.h"

#include "dialect/dialect.h"
#include "dialect/types.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace smalti {
namespace {

// clang-format off
constexpr llvm::StringLiteral kUpstreamOps[] = {
    "arith.constant", "arith.select", "arith.cmpf", "arith.cmpi",
    "arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.remf", "arith.negf",
    "arith.maximumf", "arith.minimumf",
    "arith.addi", "arith.subi", "arith.muli", "arith.mulsi_extended", "arith.mului_extended",
    "arith.divsi", "arith.divui", "arith.remsi", "arith.remui",
    "arith.maxsi", "arith.maxui", "arith.minsi", "arith.minui",
    "arith.andi", "arith.ori", "arith.xori", "arith.shli", "arith.shrsi", "arith.shrui",
    "arith.extf", "arith.truncf", "arith.extsi", "arith.extui", "arith.trunci",
    "arith.fptosi", "arith.fptoui", "arith.sitofp", "arith.uitofp", "arith.bitcast",
    "math.absf", "math.absi", "math.ctlz", "math.ctpop", "math.isfinite",
    "math.ceil", "math.floor", "math.round", "math.roundeven", "math.sqrt", "math.rsqrt",
    "math.exp", "math.exp2", "math.log", "math.log2", "math.log1p", "math.powf",
    "math.sin", "math.cos", "math.tan", "math.atan2", "math.tanh", "math.erf",
    "vector.broadcast", "vector.shape_cast", "vector.transpose", "vector.extract",
    "vector.extract_strided_slice", "vector.multi_reduction", "vector.bitcast",
    "scf.if", "scf.for", "scf.while", "scf.condition", "scf.yield",
};
// clang-format on

bool isOurs(Operation* op) { return isa_and_nonnull<SmaltiDialect>(op->getDialect()); }

LogicalResult verifyType(Operation* op, Type type) {
  if (isa<RefType>(type)) {
    if (isOurs(op)) return success();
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
  if (!isOurs(op) && !isSupportedUpstreamOp(op->getName().getStringRef())) {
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

// What the op needs and lacks, or null.
const char* unmetNeed(vector::MultiDimReductionOp op) {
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

const char* unmetNeed(Operation* op) {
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
      .Case([](vector::MultiDimReductionOp reduction) { return unmetNeed(reduction); })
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

bool isSupportedUpstreamOp(StringRef name) {
  static const llvm::StringSet<> names(llvm::from_range, kUpstreamOps);
  return names.contains(name);
}

LogicalResult verifySupportedOpsAndTypes(KernelOp kernel) {
  return verifyEach(kernel, verifyOpAndTypes);
}

LogicalResult verifySupportedForms(KernelOp kernel) {
  return verifyEach(kernel, [](Operation* op) -> LogicalResult {
    const char* need = isOurs(op) ? nullptr : unmetNeed(op);
    if (need == nullptr) return success();
    return op->emitOpError() << "is supported only with " << need << " (C3)";
  });
}

}  // namespace smalti
