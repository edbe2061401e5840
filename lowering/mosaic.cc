#include "lowering/mosaic.h"

#include "llvm/ADT/StringExtras.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

template <typename Base>
struct TextStorage : Base {
  using KeyTy = StringRef;
  explicit TextStorage(StringRef text) : text(text) {}
  bool operator==(const KeyTy& key) const { return key == text; }
  static TextStorage* construct(StorageUniquer::StorageAllocator& allocator, const KeyTy& key) {
    return new (allocator.allocate<TextStorage>()) TextStorage(allocator.copyInto(key));
  }
  StringRef text;
};

// MLIR's opaque attributes and types would do, but a memref refuses them.
struct TpuAttr : Attribute::AttrBase<TpuAttr, Attribute, TextStorage<AttributeStorage>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TpuAttr)
  using Base::Base;
  static constexpr StringLiteral name = "tpu.attribute";
  StringRef text() const { return getImpl()->text; }
};

// A memref tells its layout from its memory space by this interface.
struct TpuLayout : Attribute::AttrBase<TpuLayout, Attribute, TextStorage<AttributeStorage>,
                                       MemRefLayoutAttrInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TpuLayout)
  using Base::Base;
  static constexpr StringLiteral name = "tpu.layout";
  StringRef text() const { return getImpl()->text; }
  AffineMap getAffineMap() const { return AffineMap::get(getContext()); }
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): that is how traits are overridden.
  static bool isIdentity() { return false; }
  static LogicalResult verifyLayout(ArrayRef<int64_t> /*shape*/,
                                    function_ref<InFlightDiagnostic()> /*emitError*/) {
    return success();
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

struct TpuType
    : Type::TypeBase<TpuType, Type, TextStorage<TypeStorage>, MemRefElementTypeInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TpuType)
  using Base::Base;
  static constexpr StringLiteral name = "tpu.type";
  StringRef text() const { return getImpl()->text; }
};

struct TpuDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TpuDialect)
  explicit TpuDialect(MLIRContext* context)
      : Dialect(getDialectNamespace(), context, TypeID::get<TpuDialect>()) {
    addAttributes<TpuAttr, TpuLayout>();
    addTypes<TpuType>();
  }
  static StringRef getDialectNamespace() { return "tpu"; }

  Attribute parseAttribute(DialectAsmParser& parser, Type /*type*/) const override {
    const StringRef text = parser.getFullSymbolSpec();
    if (text.starts_with("tiled<")) return TpuLayout::get(getContext(), text);
    return TpuAttr::get(getContext(), text);
  }
  Type parseType(DialectAsmParser& parser) const override {
    return TpuType::get(getContext(), parser.getFullSymbolSpec());
  }
  void printAttribute(Attribute attribute, DialectAsmPrinter& printer) const override {
    auto layout = dyn_cast<TpuLayout>(attribute);
    printer << (layout ? layout.text() : cast<TpuAttr>(attribute).text());
  }
  void printType(Type type, DialectAsmPrinter& printer) const override {
    printer << cast<TpuType>(type).text();
  }
};

Type importElement(Type element) {
  auto tpu = dyn_cast<TpuType>(element);
  if (tpu && tpu.text() == "semaphore") return SemaphoreType::get(element.getContext());
  if (tpu && tpu.text() == "dma_semaphore") return DmaSemaphoreType::get(element.getContext());
  return element;
}

// In the order of CoreType.
constexpr auto kCoreTypes =
    std::to_array<StringRef>({"tc", "sc_scalar_subcore", "sc_vector_subcore"});

std::optional<CoreType> coreTypeNamed(StringRef name) {
  return symbolizeCoreType(llvm::find(kCoreTypes, name) - kCoreTypes.begin());
}

// Of a view that has no tiles.
SmallVector<int64_t> stridesOfView(Value ref) {
  Operation* view = ref.getDefiningOp();
  if (isa<ReinterpretOp, ReshapeOp, RefBitcastOp>(view))
    return computeStrides(cast<RefType>(ref.getType()).getShape());
  SmallVector<int64_t> strides = stridesOfView(view->getOperand(0));
  auto squeeze = dyn_cast<SqueezeOp>(view);
  if (!squeeze) return strides;
  return llvm::map_to_vector(squeeze.getKeptAxes(), [&](int64_t axis) { return strides[axis]; });
}

// The space's name, and its owner's, which may be empty.
std::pair<StringRef, StringRef> partsOfSpace(Attribute space) {
  return bodyOf(space, "memory_space").value_or("").split(", ");
}

}  // namespace

void prepareContext(MLIRContext* context) {
  context->allowUnregisteredDialects();
  context->loadDialect<TpuDialect>();
}

Attribute makeAttr(MLIRContext* context, StringRef name, const Twine& body) {
  return TpuAttr::get(context, (name + "<" + body + ">").str());
}

std::optional<StringRef> bodyOf(Attribute attribute, StringRef name) {
  auto tpu = dyn_cast_or_null<TpuAttr>(attribute);
  StringRef text = tpu ? tpu.text() : "";
  if (text.consume_front(name) && text.consume_front("<") && text.consume_back(">")) return text;
  return std::nullopt;
}

std::optional<IntegerLists> parseLists(std::optional<StringRef> body) {
  if (!body) return std::nullopt;
  StringRef text = *body;
  auto consume = [&](StringRef token) { return (text = text.ltrim()).consume_front(token); };
  IntegerLists lists;
  do {
    if (!consume("[")) return std::nullopt;
    SmallVector<int64_t>& list = lists.emplace_back();
    while (!consume("]")) {
      if (!list.empty() && !consume(",")) return std::nullopt;
      if ((text = text.ltrim()).consumeInteger(10, list.emplace_back())) return std::nullopt;
    }
  } while (consume(","));
  if (!text.empty()) return std::nullopt;
  return lists;
}

std::string printLists(const IntegerLists& lists) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::interleaveComma(lists, stream, [&](ArrayRef<int64_t> list) {
    llvm::interleaveComma(list, stream << '[');
    stream << ']';
  });
  return text;
}

IntegerLists dotDimensionNumbers(const MatmulAxes& lhs, const MatmulAxes& rhs) {
  SmallVector<int64_t> resultAxes;  // Pairs of an operand and one of its axes.
  for (const int64_t axis : lhs.batch) resultAxes.append({0, axis});
  for (const int64_t axis : lhs.free) resultAxes.append({0, axis});
  for (const int64_t axis : rhs.free) resultAxes.append({1, axis});
  return {lhs.contracting, rhs.contracting, lhs.free, rhs.free, resultAxes, lhs.batch, rhs.batch};
}

bool hasPackedRows(VectorType type) {
  return type && type.getRank() == 2 && type.getElementType().isIntOrFloat() &&
         type.getDimSize(0) > 1 && type.getDimSize(0) * type.getElementTypeBitWidth() == 32;
}

Attribute packFormatOf(VectorType narrow) {
  return makeAttr(narrow.getContext(), "pack_format",
                  narrow.getRank() == 1 ? "interleaved" : "compressed");
}

std::optional<CoreType> importCoreType(Attribute type) {
  return coreTypeNamed(bodyOf(type, "core_type").value_or(""));
}

Attribute exportCoreType(CoreType type, MLIRContext* context) {
  return makeAttr(context, "core_type", kCoreTypes[static_cast<size_t>(type)]);
}

std::optional<CoreType> importOwner(Type memref) {
  auto type = dyn_cast<MemRefType>(memref);
  return type ? coreTypeNamed(partsOfSpace(type.getMemorySpace()).second) : std::nullopt;
}

std::optional<MemorySpace> importSpace(Attribute space) {
  const auto [name, owner] = partsOfSpace(space);
  if (!owner.empty() && !coreTypeNamed(owner)) return std::nullopt;
  return name == "semaphore_mem" ? MemorySpace::Semaphore : symbolizeMemorySpace(name);
}

Attribute exportSpace(MemorySpace space, MLIRContext* context, std::optional<CoreType> owner) {
  std::string body =
      space == MemorySpace::Semaphore ? "semaphore_mem" : stringifyMemorySpace(space).str();
  if (owner) body += ", " + kCoreTypes[static_cast<size_t>(*owner)].str();
  return makeAttr(context, "memory_space", body);
}

std::optional<SmallVector<int64_t>> untiledStrides(Type memref) {
  auto type = dyn_cast<MemRefType>(memref);
  auto layout = type ? dyn_cast<TpuLayout>(Attribute(type.getLayout())) : nullptr;
  StringRef text = layout ? layout.text() : "";
  if (!text.consume_front("tiled<,") || !text.consume_back(">")) return std::nullopt;
  const std::optional<IntegerLists> lists = parseLists(text);
  return lists && lists->size() == 1 ? std::optional(lists->front()) : std::nullopt;
}

Type importType(Type type, Location location) {
  if (type.isIndex()) return IntegerType::get(type.getContext(), 32);
  auto memref = dyn_cast<MemRefType>(type);
  if (!memref) return type;
  auto refuse = [&] { return emitError(location) << "Smalti does not support " << type << ": "; };
  const std::optional<MemorySpace> space = importSpace(memref.getMemorySpace());
  if (!space || (!memref.getLayout().isIdentity() && !untiledStrides(type))) {
    refuse() << (space ? "it has a layout" : "its memory space is unknown");
    return nullptr;
  }
  const Type element = importElement(memref.getElementType());
  // The semaphores' memory holds scalar words, as SMEM does.
  const bool holdsWords = space == MemorySpace::Semaphore && element.isInteger(32);
  return RefType::getChecked(refuse, type.getContext(), memref.getShape(), element,
                             holdsWords ? MemorySpace::Smem : *space);
}

Type exportType(Value value, CoreType user) {
  const Type type = value.getType();
  auto ref = dyn_cast<RefType>(type);
  if (!ref) return type;
  Type element = ref.getElementType();
  if (ref.holdsSemaphores()) {
    const StringRef name = isa<SemaphoreType>(element) ? "semaphore" : "dma_semaphore";
    element = TpuType::get(type.getContext(), name);
  }
  const std::optional<CoreType> owner = ownerOf(value);
  const bool isForeign = owner != user && ref.getSpace() != MemorySpace::Any;
  MemRefLayoutAttrInterface layout;
  if (isUntiled(value))
    layout =
        TpuLayout::get(type.getContext(), "tiled<," + printLists({stridesOfView(value)}) + ">");
  return MemRefType::get(
      ref.getShape(), element, layout,
      exportSpace(ref.getSpace(), type.getContext(), isForeign ? owner : std::nullopt));
}

}  // namespace smalti::mosaic
