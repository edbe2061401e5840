#include "lowering/import.h"

#include "dialect/context.h"
#include "dialect/optimize.h"
#include "dialect/source.h"
#include "dialect/types.h"
#include "llvm/ADT/StringExtras.h"
#include "lowering/backend_config.h"
#include "lowering/export.h"
#include "lowering/mosaic.h"
#include "lowering/op_importer.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

bool isZero(Attribute value) {
  return isa_and_nonnull<IntegerAttr>(value) && cast<IntegerAttr>(value).getValue().isZero();
}

// Whether the function does nothing but return `rank` zeros.
bool returnsZeros(Block& body, int64_t rank) {
  auto isZeroConstant = [](Operation& op) {
    return op.getName().getStringRef() == "stable_mosaic.arith.constant" &&
           isZero(op.getAttr("value"));
  };
  return !body.empty() && llvm::all_of(llvm::drop_end(body), isZeroConstant) &&
         body.back().getNumOperands() == rank &&
         llvm::none_of(body.back().getOperands(), llvm::IsaPred<BlockArgument>);
}

class KernelImporter {
 public:
  KernelImporter(ModuleOp mosaic, const CustomCall& call, CallSettings settings, Location callSite)
      : mosaic(mosaic),
        call(call),
        settings(std::move(settings)),
        callSite(callSite),
        builder(callSite.getContext()),
        locations(mosaic),
        ops(locations) {}

  LogicalResult importInto(ModuleOp module) {
    builder.setInsertionPointToEnd(module.getBody());
    if (failed(checkVersion()) || failed(findFunctions())) return failure();
    OpImport main(mainFunction, callSite, builder);
    main.take("sym_name");
    main.take("function_type");
    if (importCoreType(main.attributes.get(kCoreTypeAttr))) main.take(kCoreTypeAttr);
    if (failed(buildKernel(main)) || failed(declareRefs(main)) ||
        failed(refuseAttributes(main.attributes, "kernel function", callSite))) {
      return failure();
    }
    if (usedFunctions.size() != functions.size()) return refuse("has more than one kernel");
    if (failed(importBody(mainFunction, arguments))) return failure();
    return success(llvm::all_of(otherFunctions, [&](Operation* function) {
      return succeeded(importOtherBody(cast<KernelOp>(main.built), function));
    }));
  }

 private:
  static CoreType coreTypeOfFunction(Operation* function) {
    return importCoreType(function->getAttr(kCoreTypeAttr)).value_or(CoreType::TensorCore);
  }

  LogicalResult importBody(Operation* function, ValueRange values) {
    const OpBuilder::InsertionGuard guard(builder);
    ops.context.core = coreTypeOfFunction(function);
    if (coreTypeOfFunction(mainFunction) != CoreType::TensorCore) {
      builder.createBlock(&SubcoresOp::create(builder, callSite, ops.context.core).getRegion());
    }
    const auto returned =
        ops.importFunction(function->getRegion(0).front(), values, builder, callSite);
    if (failed(returned)) return failure();
    return returned->empty() ? success() : refuse("has a kernel that returns values");
  }

  // The function takes the main function's refs. A scalar subcore also has its grid, less the
  // vector subcores' own axis, and a TensorCore has a grid of one point.
  LogicalResult importOtherBody(KernelOp kernel, Operation* function) {
    SmallVector<Value> values = arguments;
    SmallVector<int64_t> grid(kernel.getGrid());
    const auto mosaicGrid = function->getAttrOfType<DenseI64ArrayAttr>("iteration_bounds");
    if (coreTypeOfFunction(function) == CoreType::TensorCore) {
      values.erase(values.begin(), values.begin() + grid.size());
      grid.assign(mosaicGrid ? mosaicGrid.size() : 0, 1);
      values.insert(values.begin(), grid.size(),
                    arith::ConstantIntOp::create(builder, callSite, 0, 32));
    } else if (const Value subcore = kernel.getPosition(AxisSemantics::SubcoreParallel)) {
      grid.erase(grid.begin() + cast<BlockArgument>(subcore).getArgNumber());
      llvm::erase(values, subcore);
    }
    const auto hasSameType = [&](Value ours, Type theirs) {
      return ours.getType() == importType(theirs, callSite);
    };
    if (!llvm::equal(mosaicGrid ? mosaicGrid.asArrayRef() : ArrayRef<int64_t>(), grid) ||
        !std::ranges::equal(values, llvm::to_vector(function->getRegion(0).getArgumentTypes()),
                            hasSameType) ||
        llvm::any_of(kernel.getOps<WindowOpInterface>(),
                     [](WindowOpInterface op) { return !op.getIndexMap().empty(); })) {
      return refuse("has two kinds of subcore that do not share their cores and whole refs");
    }
    return importBody(function, values);
  }

  // Mosaic gives a ref's owner only in the functions of the other kinds of core.
  std::optional<CoreType> ownerOfArgument(BlockArgument argument) {
    std::optional<CoreType> owner = importOwner(argument.getType());
    if (otherFunctions.empty())
      return owner == coreTypeOfFunction(mainFunction) ? std::nullopt : owner;
    const size_t fromEnd = bodyOfMain()->getNumArguments() - argument.getArgNumber();
    for (Operation* function : otherFunctions) {
      const auto others = function->getRegion(0).getArguments();
      if (!owner && fromEnd <= others.size())
        owner = importOwner(others[others.size() - fromEnd].getType());
    }
    return owner;
  }

  InFlightDiagnostic refuse(const Twine& what) {
    return emitError(callSite) << "the Mosaic module " << what;
  }

  Block* bodyOfMain() { return &mainFunction->getRegion(0).front(); }

  LogicalResult checkVersion() {
    NamedAttrList attributes(mosaic->getDiscardableAttrDictionary());
    const auto version = dyn_cast_or_null<IntegerAttr>(attributes.erase(kVersionAttr));
    if (!version || !version.getType().isSignlessInteger(64)) return refuse("has no version");
    if (version.getInt() < kOldestImportVersion || version.getInt() > kNewestMosaicVersion) {
      return emitError(callSite) << "this JAX writes Mosaic version " << version.getInt()
                                 << ", and Smalti reads versions " << kOldestImportVersion << " to "
                                 << kNewestMosaicVersion;
    }
    ops.context.version = version.getInt();
    return refuseAttributes(attributes, "module", callSite);
  }

  // The main function is the vector subcores', else the scalar subcore's, else the TensorCore's. If
  // none has a kind, it is the first.
  LogicalResult findFunctions() {
    std::array<Operation*, getMaxEnumValForCoreType() + 1> byKind{};
    if (!mosaic->getRegion(0).hasOneBlock()) return refuse("is empty");
    for (Operation& op : *mosaic.getBody()) {
      const auto name = op.getAttrOfType<StringAttr>("sym_name");
      if (op.getName().getStringRef() != "stable_mosaic.func.func" || !name ||
          op.getNumRegions() != 1 || !op.getRegion(0).hasOneBlock() ||
          !functions.try_emplace(name, &op).second) {
        return refuse("holds a ") << op.getName() << " that is not a plain function";
      }
      Operation*& ofKind = byKind[static_cast<size_t>(coreTypeOfFunction(&op))];
      if (op.hasAttr(kCoreTypeAttr)) ofKind = &op;
    }
    if (functions.empty()) return refuse("is empty");
    llvm::copy_if(llvm::reverse(byKind), std::back_inserter(otherFunctions),
                  [](Operation* function) { return function != nullptr; });
    if (otherFunctions.empty()) otherFunctions.push_back(&mosaic.getBody()->front());
    usedFunctions.insert_range(otherFunctions);
    mainFunction = otherFunctions.front();
    otherFunctions.erase(otherFunctions.begin());
    return success();
  }

  LogicalResult buildKernel(OpImport& main) {
    const auto bounds = main.take<DenseI64ArrayAttr>("iteration_bounds");
    const ArrayRef<int64_t> grid = bounds ? bounds.asArrayRef() : ArrayRef<int64_t>();
    SmallVector<Attribute> semantics(grid.size(),
                                     builder.getAttr<AxisSemanticsAttr>(AxisSemantics::Arbitrary));
    if (const auto theirs = main.take<ArrayAttr>("dimension_semantics")) {
      semantics.clear();
      for (const Attribute axis : theirs) {
        const auto ours = symbolizeAxisSemantics(bodyOf(axis, "dimension_semantics").value_or(""));
        if (!ours) return emitError(callSite) << "Smalti does not support the grid axis " << axis;
        semantics.push_back(builder.getAttr<AxisSemanticsAttr>(*ours));
      }
    }
    NamedAttrList attributes = settings.kernelAttributes;
    const StringRef functionName = mainFunction->getAttrOfType<StringAttr>("sym_name");
    attributes.set("name",
                   builder.getStringAttr(call.kernelName.empty() ? functionName : call.kernelName));
    attributes.set("grid", builder.getDenseI64ArrayAttr(grid));
    attributes.set("semantics", builder.getArrayAttr(semantics));
    if (failed(main.build<KernelOp>({}, {}, attributes))) return failure();
    Block& body = main.built->getRegion(0).emplaceBlock();
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      arguments.push_back(body.addArgument(builder.getI32Type(), callSite));
    }
    builder.setInsertionPointToEnd(&body);
    dynamicBounds = llvm::count_if(grid, ShapedType::isDynamic);
    return success();
  }

  static int64_t takeCount(OpImport& main, StringRef key) {
    const auto count = main.take<IntegerAttr>(key);
    return count ? count.getValue().getLimitedValue(1 << 30) : 0;
  }

  LogicalResult checkCall(int64_t prefetches, int64_t scratches) {
    const int64_t refs = std::ssize(call.operands) - dynamicBounds + std::ssize(call.results);
    const int64_t wanted =
        int64_t{bodyOfMain()->getNumArguments()} - std::ssize(arguments) - scratches;
    if (refs != wanted || std::ssize(call.operands) < dynamicBounds + prefetches) {
      return refuse("takes ") << wanted << " arrays, of which it prefetches " << prefetches
                              << ", and " << dynamicBounds << " grid sizes; but the call has "
                              << call.operands.size() << " operands and " << call.results.size()
                              << " results";
    }
    for (const CallArray& bound : ArrayRef(call.operands).take_front(dynamicBounds)) {
      if (llvm::any_of(bound.shape, [](int64_t size) { return size != 1; }) ||
          bound.elementType != "i32") {
        return emitError(callSite) << "a dynamic grid size must be a single i32";
      }
    }
    llvm::SmallDenseSet<int64_t> aliased;
    for (const auto& [operand, result] : call.aliases) {
      if (operand < dynamicBounds || operand >= std::ssize(call.operands) || result < 0 ||
          result >= std::ssize(call.results) || !aliased.insert(result).second) {
        return emitError(callSite) << "result " << result << " cannot alias operand " << operand;
      }
    }
    return success();
  }

  LogicalResult declareRefs(OpImport& main) {
    const int64_t prefetches = takeCount(main, "scalar_prefetch");
    const int64_t scratches = takeCount(main, "scratch_operands");
    if (failed(checkCall(prefetches, scratches))) return failure();
    for (int64_t i = 0; i < prefetches; ++i) {
      if (failed(declarePrefetch(dynamicBounds + i))) return failure();
    }
    indexMapArguments = arguments;
    const size_t firstInput = dynamicBounds + prefetches;
    const size_t inputs = call.operands.size() - firstInput;
    const auto windows = main.take<ArrayAttr>("window_params");
    if (windows && windows.size() != inputs + call.results.size()) {
      return refuse("has ") << windows.size() << " windows for " << inputs + call.results.size()
                            << " arrays";
    }
    for (size_t i = 0; i < inputs + call.results.size(); ++i) {
      const auto window =
          windows ? dyn_cast<DictionaryAttr>(windows[i]) : builder.getDictionaryAttr({});
      if (!window) return refuse("has a malformed window");
      if (failed(i < inputs ? declareInput(firstInput + i, window)
                            : declareOutput(i - inputs, window))) {
        return failure();
      }
    }
    for (int64_t i = 0; i < scratches; ++i) {
      if (declare(ScratchOp::getOperationName(), {}) == nullptr) return failure();
    }
    return success();
  }

  // Declares the function's next argument. Null after an error.
  Operation* declare(StringRef opName, NamedAttrList attributes) {
    const BlockArgument argument = bodyOfMain()->getArgument(arguments.size());
    const auto named = dyn_cast<NameLoc>(argument.getLoc());
    OperationState state(named ? locations.import(named.getChildLoc(), callSite) : callSite,
                         opName);
    const Type type = importType(argument.getType(), callSite);
    if (!isa_and_nonnull<RefType>(type) || untiledStrides(argument.getType())) {
      if (type)
        refuse("has an argument of type ") << argument.getType() << " where a memref belongs";
      return nullptr;
    }
    state.addTypes(type);
    state.attributes = std::move(attributes);
    state.attributes.set("name", named ? named.getName() : builder.getStringAttr(""));
    if (const std::optional<CoreType> owner = ownerOfArgument(argument)) {
      state.attributes.set("owner", builder.getStringAttr(stringifyCoreType(*owner)));
    }
    if (!state.name.hasTrait<OpTrait::ZeroRegions>()) state.addRegion();
    Operation* op = builder.create(state);
    arguments.push_back(op->getResult(0));
    return op;
  }

  RankedTensorType typeOf(const CallArray& array) {
    const bool isWord =
        !array.elementType.empty() && llvm::all_of(array.elementType, llvm::isAlnum);
    const Type element = isWord ? parseElementType(array.elementType) : nullptr;
    if (!element || !isSupportedScalar(element)) {
      emitError(callSite) << "Smalti does not support arrays of " << array.elementType;
      return nullptr;
    }
    if (llvm::any_of(array.shape, [](int64_t size) { return size < 0; })) {
      emitError(callSite) << "Smalti does not support arrays with a dynamic shape";
      return nullptr;
    }
    return RankedTensorType::get(array.shape, element);
  }

  Type parseElementType(StringRef spelling) {
    const FirstError silence(builder.getContext());
    return parseType(spelling, builder.getContext());
  }

  LogicalResult declarePrefetch(size_t operand) {
    const RankedTensorType array = typeOf(call.operands[operand]);
    auto op =
        cast_or_null<PrefetchOp>(array ? declare(PrefetchOp::getOperationName(), {}) : nullptr);
    if (!op) return failure();
    op.setPlacement(settings.operandSpaces[operand]);
    const RefType ref = op.getRef().getType();
    if (ref.getShape() == array.getShape() && ref.getElementType() == array.getElementType()) {
      return success();
    }
    return refuse("prefetches ") << array << " as " << ref;
  }

  LogicalResult declareInput(size_t operand, DictionaryAttr window) {
    return declareWindow<InputOp>(call.operands[operand], settings.operandSpaces[operand], window,
                                  {});
  }

  LogicalResult declareOutput(int64_t result, DictionaryAttr window) {
    NamedAttrList attributes;
    for (const auto& [operand, aliased] : call.aliases) {
      if (aliased == result)
        attributes.set("aliases", builder.getI64IntegerAttr(operand - dynamicBounds));
    }
    return declareWindow<OutputOp>(call.results[result], settings.resultSpaces[result], window,
                                   attributes);
  }

  template <typename Op>
  LogicalResult declareWindow(const CallArray& array, std::optional<MemorySpace> pinned,
                              DictionaryAttr window, NamedAttrList attributes) {
    const RankedTensorType type = typeOf(array);
    if (!type) return failure();
    attributes.set("array", TypeAttr::get(type));
    NamedAttrList theirs(window);
    takeWindowSettings(theirs, attributes);
    auto op = cast_or_null<Op>(declare(Op::getOperationName(), attributes));
    if (!op || failed(takeIndexMap(theirs, op))) return failure();
    const MemorySpace space = op.getRef().getType().getSpace();
    const bool resident = pinned == space && op.getIndexMap().empty() &&
                          (space == MemorySpace::Vmem || space == MemorySpace::Smem);
    op.setResident(resident);
    if (!resident) op.setPlacement(pinned);
    return refuseAttributes(theirs, "window", callSite);
  }

  void takeWindowSettings(NamedAttrList& theirs, NamedAttrList& ours) {
    const auto padding = parseLists(bodyOf(theirs.get("window_kind"), "element_window"));
    if (padding && padding->size() == 2) {
      theirs.erase("window_kind");
      ours.set("element_indexed", builder.getUnitAttr());
      for (auto [key, sizes] : llvm::zip_equal(std::array{"pad_low", "pad_high"}, *padding)) {
        if (llvm::all_of(sizes, [](int64_t size) { return size == 0; })) continue;
        ours.set(key, builder.getDenseI64ArrayAttr(sizes));
      }
    }
    const std::optional<StringRef> mode = bodyOf(theirs.get("pipeline_mode"), "pipeline_mode");
    if (mode == "synchronous" || mode == "double_buffered") {
      theirs.erase("pipeline_mode");
      ours.set("buffers", builder.getI64IntegerAttr(mode == "synchronous" ? 1 : 2));
    }
    const std::optional<StringRef> revisit = bodyOf(theirs.get("revisit_mode"), "revisit_mode");
    if (revisit == "any") ours.set("revisit_any", builder.getUnitAttr());
    if (revisit == "any" || revisit == "immediate") theirs.erase("revisit_mode");
  }

  LogicalResult takeIndexMap(NamedAttrList& theirs, WindowOpInterface op) {
    const RefType ref = op.getRef().getType();
    if (theirs.get("window_bounds") == builder.getDenseI64ArrayAttr(ref.getShape())) {
      theirs.erase("window_bounds");
    }
    // pl.kernel gives whole arrays a constant affine map.
    if (auto affine = dyn_cast_or_null<AffineMapAttr>(theirs.get("transform_indices"))) {
      if (llvm::all_of(affine.getValue().getResults(),
                       [](AffineExpr index) { return index == 0; })) {
        theirs.erase("transform_indices");
      }
      return success();
    }
    const auto symbol = dyn_cast_or_null<FlatSymbolRefAttr>(theirs.get("transform_indices"));
    Operation* function = symbol ? functions.lookup(symbol.getAttr()) : nullptr;
    if (function == nullptr || function == mainFunction ||
        llvm::is_contained(otherFunctions, function))
      return success();
    theirs.erase("transform_indices");
    usedFunctions.insert(function);
    return importIndexMap(function, op);
  }

  LogicalResult importIndexMap(Operation* function, WindowOpInterface op) {
    OpImport map(function, callSite, builder);
    map.take("sym_name");
    map.take("function_type");
    if (failed(refuseAttributes(map.attributes, "index map", callSite))) return failure();
    Block& body = function->getRegion(0).front();
    if (body.getNumArguments() != indexMapArguments.size()) {
      return refuse("has an index map that does not take the grid position and the prefetches");
    }
    const RefType ref = op.getRef().getType();
    if (ref.getShape() == op.getArrayType().getShape() && !op.getElementIndexed() &&
        returnsZeros(body, ref.getRank())) {
      return success();
    }
    OpBuilder inner = OpBuilder::atBlockEnd(&op.getIndexMap().emplaceBlock());
    const auto indices = ops.importFunction(body, indexMapArguments, inner, op.getLoc());
    if (failed(indices)) return failure();
    YieldOp::create(inner, locations.import(body.back().getLoc(), op.getLoc()), *indices);
    return success();
  }

  ModuleOp mosaic;
  const CustomCall& call;
  CallSettings settings;
  Location callSite;
  OpBuilder builder;
  LocationImporter locations;
  OpImporter ops;
  llvm::DenseMap<StringAttr, Operation*> functions;
  llvm::SmallPtrSet<Operation*, 8> usedFunctions;
  Operation* mainFunction = nullptr;
  SmallVector<Operation*> otherFunctions;  // For the other kinds of core that run beside it.
  int64_t dynamicBounds = 0;
  SmallVector<Value> arguments;  // The imported arguments of the main function, so far.
  SmallVector<Value> indexMapArguments;
};

// The text's own lines mean nothing to the kernel's author, so errors go to the call site.
OwningOpRef<ModuleOp> parseMosaic(std::string_view text, Location callSite) {
  SourceError error;
  {
    FirstError parseError(callSite.getContext());
    // MLIR's reader of bytecode trusts its input, and cannot read all of a newer MLIR's.
    if (text.starts_with("ML\xEFR")) {
      error.message = "it is bytecode, not text";
    } else if (auto module = parseUnverified(text, "", callSite.getContext())) {
      return module;
    } else {
      error = parseError.take();
    }
  }
  InFlightDiagnostic diagnostic = emitError(callSite)
                                  << "the Mosaic module cannot be read: " << error.message;
  if (!error.frames.empty()) diagnostic << " (line " << error.frames.front().line << ")";
  return nullptr;
}

OwningOpRef<ModuleOp> importModule(std::string_view text, const CustomCall& call,
                                   MLIRContext* context) {
  const Location callSite = locationOf(call.callSite, context);
  FailureOr<CallSettings> settings = importSettings(call, callSite);
  if (failed(settings)) return nullptr;
  const OwningOpRef<ModuleOp> mosaic = parseMosaic(text, callSite);
  if (!mosaic) return nullptr;
  OwningOpRef<ModuleOp> module = ModuleOp::create(callSite);
  (*module)->setAttr(kVersionAttrName, Builder(context).getI64IntegerAttr(kFormatVersion));
  if (failed(KernelImporter(*mosaic, call, std::move(*settings), callSite).importInto(*module))) {
    return nullptr;
  }
  const KernelOp kernel = verifiedKernel(*module);
  if (!kernel) return nullptr;
  tidy(kernel);
  return module;
}

}  // namespace
}  // namespace smalti::mosaic

namespace smalti {

std::variant<std::string, SourceError> importMosaic(std::string_view mosaic, const CustomCall& call,
                                                    ModuleFormat format) {
  const std::unique_ptr<MLIRContext> context = makeContext();
  mosaic::prepareContext(context.get());
  FirstError error(context.get());
  OwningOpRef<ModuleOp> module = mosaic::importModule(mosaic, call, context.get());
  if (!module) return error.take();
  std::string result;
  llvm::raw_string_ostream stream(result);
  if (format == ModuleFormat::kText) {
    module->print(stream, OpPrintingFlags().enableDebugInfo().assumeVerified());
  } else if (failed(writeBytecodeToFile(*module, stream))) {
    return error.take();
  }
  return result;
}

}  // namespace smalti
