#include "dialect/types.h"

#include <limits>

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"

#define GET_TYPEDEF_CLASSES
#include "dialect/types.cc.inc"

using namespace mlir;

namespace smalti {

void SmaltiDialect::registerTypes() { addTypes<SemaphoreType, DmaSemaphoreType, RefType>(); }

bool isSupportedScalar(Type type) {
  if (type.isSignlessInteger()) {
    const unsigned width = type.getIntOrFloatBitWidth();
    return width <= 32 && llvm::isPowerOf2_32(width);
  }
  return isa<Float32Type, BFloat16Type, Float16Type, Float8E4M3FNType, Float8E4M3B11FNUZType,
             Float8E5M2Type, Float8E8M0FNUType, Float4E2M1FNType>(type);
}

LogicalResult verifyShape(function_ref<InFlightDiagnostic()> emitError, ArrayRef<int64_t> shape,
                          int64_t maxElements) {
  if (std::ssize(shape) > kMaxRank) {
    return emitError() << "rank " << shape.size() << " is over the limit of " << kMaxRank;
  }
  int64_t elements = 1;
  for (const int64_t size : shape) {
    if (ShapedType::isDynamic(size) || size == 0) continue;
    if (size < 0 || size > std::numeric_limits<int32_t>::max()) {
      return emitError() << "size " << size << " is not from 0 to 2^31 - 1";
    }
    if (size > maxElements / elements) {
      return emitError() << "the shape has more than " << maxElements << " elements";
    }
    elements *= size;
  }
  return success();
}

bool isRowBitcast(ArrayRef<int64_t> from, Type fromElement, ArrayRef<int64_t> to, Type toElement) {
  const int64_t fromBits = fromElement.getIntOrFloatBitWidth();
  const int64_t toBits = toElement.getIntOrFloatBitWidth();
  if (fromBits == toBits) return from == to;
  if (from.size() != to.size() || from.size() < 2) return false;
  const size_t rows = from.size() - 2;
  return from.drop_back(2) == to.drop_back(2) && from.back() == to.back() &&
         ShapedType::isStatic(from[rows]) && ShapedType::isStatic(to[rows]) &&
         from[rows] * fromBits == to[rows] * toBits;
}

Type maskTypeOf(Type type) {
  const Type i1 = IntegerType::get(type.getContext(), 1);
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(i1) : i1;
}

int64_t RefType::getNumDynamicDims() const {
  return llvm::count_if(getShape(), ShapedType::isDynamic);
}

int64_t RefType::getNumElements() const { return ShapedType::getNumElements(getShape()); }

LogicalResult RefType::verify(function_ref<InFlightDiagnostic()> emitError, ArrayRef<int64_t> shape,
                              Type elementType, MemorySpace space) {
  const bool isSemaphore = isa<SemaphoreType, DmaSemaphoreType>(elementType);
  if (!isSemaphore && (!isSupportedScalar(elementType) || elementType.isInteger(1))) {
    return emitError() << "a ref cannot hold " << elementType;
  }
  if (isSemaphore != (space == MemorySpace::Semaphore)) {
    return emitError() << "semaphores, and nothing else, live in the semaphore space";
  }
  return verifyShape(emitError, shape, kMaxRefElements);
}

Type RefType::parse(AsmParser& parser) {
  MLIRContext* context = parser.getContext();
  const SMLoc start = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  if (parser.parseLess() || parser.parseDimensionList(shape)) return {};
  Type element;
  std::optional<MemorySpace> space = MemorySpace::Semaphore;
  if (succeeded(parser.parseOptionalKeyword(SemaphoreType::getMnemonic()))) {
    element = SemaphoreType::get(context);
  } else if (succeeded(parser.parseOptionalKeyword(DmaSemaphoreType::getMnemonic()))) {
    element = DmaSemaphoreType::get(context);
  } else {
    if (parser.parseType(element) || parser.parseComma()) return {};
    const SMLoc at = parser.getCurrentLocation();
    StringRef keyword;
    if (parser.parseKeyword(&keyword)) return {};
    space = symbolizeMemorySpace(keyword);
    if (!space) {
      parser.emitError(at) << "`" << keyword
                           << "` is not one of hbm, any, host, vmem, smem, cmem, vmem_shared";
      return {};
    }
  }
  if (parser.parseGreater()) return {};
  return parser.getChecked<RefType>(start, context, shape, element, *space);
}

void RefType::print(AsmPrinter& printer) const {
  printer << '<';
  for (const int64_t size : getShape()) {
    printer << (ShapedType::isDynamic(size) ? "?" : std::to_string(size)) << 'x';
  }
  if (!holdsSemaphores()) {
    printer << getElementType() << ", " << stringifyMemorySpace(getSpace());
  } else if (isa<SemaphoreType>(getElementType())) {
    printer << SemaphoreType::getMnemonic();
  } else {
    printer << DmaSemaphoreType::getMnemonic();
  }
  printer << '>';
}

}  // namespace smalti
