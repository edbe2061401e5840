#include "lowering/export.h"

#include "dialect/optimize.h"
#include "dialect/source.h"
#include "lowering/backend_config.h"
#include "lowering/legalize.h"
#include "lowering/locations.h"
#include "lowering/mosaic.h"
#include "lowering/op_exporter.h"
#include "mlir/Bytecode/BytecodeWriter.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

class KernelExporter {
 public:
  KernelExporter(KernelOp kernel, int version)
      : kernel(kernel),
        version(version),
        context(kernel.getContext()),
        builder(context),
        location(exportLocation(kernel.getLoc())) {}

  OwningOpRef<ModuleOp> run() {
    OwningOpRef<ModuleOp> module = ModuleOp::create(location, kernel.getName());
    (*module)->setAttr(kVersionAttr, builder.getI64IntegerAttr(version));
    builder.setInsertionPointToEnd(module->getBody());
    if (!kernel.runsOnSparseCore()) exportFunction(*kernel.getBody(), CoreType::TensorCore);
    for (SubcoresOp op : kernel.getOps<SubcoresOp>()) exportFunction(*op.getBody(), op.getKind());
    return module;
  }

 private:
  void exportFunction(Block& body, CoreType type) {
    name = functions++ == 0 ? kernel.getName().str()
                            : (kernel.getName() + "_" + stringifyCoreType(type)).str();
    core = type;
    positions.assign(kernel.getBody()->args_begin(), kernel.getBody()->args_end());
    if (isBesideSparseCore())
      positions = {tensorCoreGrid.addArgument(builder.getI32Type(), location)};
    if (core == CoreType::ScalarSubcore) {
      llvm::erase(positions, kernel.getPosition(AxisSemantics::SubcoreParallel));
    }
    Operation* main = exportBody(body);
    main->setAttr(kCoreTypeAttr, exportCoreType(core, context));
    main->setAttr("scalar_prefetch", builder.getI64IntegerAttr(kernel.getPrefetches().size()));
    main->setAttr("scratch_operands", builder.getI64IntegerAttr(kernel.getScratches().size()));
    exportGrid(main);
  }

  bool isBesideSparseCore() { return core == CoreType::TensorCore && kernel.runsOnSparseCore(); }

  // The grid position, then the refs.
  template <typename Declarations>
  SmallVector<Value> argumentsWith(const Declarations& declarations) {
    SmallVector<Value> arguments(positions.begin(), positions.end());
    for (auto declaration : declarations) arguments.push_back(declaration.getRef());
    return arguments;
  }

  Operation* makeFunction(const Twine& symbol, ValueRange arguments, size_t results) {
    OperationState state(location, (kOpPrefix + "func.func").str());
    Block& body = state.addRegion()->emplaceBlock();
    for (Value argument : arguments) {
      Location where = location;
      if (auto declaration = argument.getDefiningOp<DeclarationOpInterface>()) {
        where = NameLoc::get(builder.getStringAttr(declaration.getName()),
                             exportLocation(declaration.getLoc()));
      }
      body.addArgument(exportType(argument, core), where);
    }
    const SmallVector<Type> resultTypes(results, builder.getI32Type());
    state.addAttribute("sym_name", builder.getStringAttr(symbol));
    state.addAttribute("function_type", TypeAttr::get(builder.getFunctionType(
                                            body.getArgumentTypes(), resultTypes)));
    return builder.create(state);
  }

  Operation* exportBody(Block& body) {
    const SmallVector<Value> arguments = argumentsWith(kernel.getDeclarations());
    Operation* function = makeFunction(name, arguments, 0);
    OpExporter ops(function->getRegion(0).front(), arguments, kernel.getLoc(), version, core);
    for (Operation& op : body) {
      if (!isa<DeclarationOpInterface>(op)) ops.exportOp(&op);
    }
    ops.exportReturn({}, kernel.getLoc());
    return function;
  }

  void exportGrid(Operation* main) {
    SmallVector<Attribute> semantics;
    SmallVector<int64_t> bounds;
    for (const BlockArgument position : positions) {
      const unsigned index = position.getArgNumber();
      const AxisSemantics axis =
          isBesideSparseCore() ? AxisSemantics::Parallel : kernel.getAxisSemantics(index);
      semantics.push_back(makeAttr(context, "dimension_semantics", stringifyAxisSemantics(axis)));
      bounds.push_back(isBesideSparseCore() ? 1 : kernel.getGrid()[index]);
    }
    main->setAttr("dimension_semantics", builder.getArrayAttr(semantics));
    if (bounds.empty()) return;
    SmallVector<Attribute> windows;
    for (auto op : kernel.getBody()->getOps<WindowOpInterface>()) {
      windows.push_back(exportWindow(op, windows.size()));
    }
    main->setAttr("iteration_bounds", builder.getDenseI64ArrayAttr(bounds));
    main->setAttr("window_params", builder.getArrayAttr(windows));
  }

  DictionaryAttr exportWindow(WindowOpInterface op, size_t index) {
    const RefType ref = op.getRef().getType();
    NamedAttrList window;
    if (kernel.runsOnSparseCore() && op.isArrayItself()) {
      const SmallVector<AffineExpr> zeros(ref.getRank(), builder.getAffineConstantExpr(0));
      window.set("transform_indices",
                 AffineMapAttr::get(AffineMap::get(positions.size(), 0, zeros, context)));
      return window.getDictionary(context);
    }
    if (ref.holdsSemaphores() || ref.getSpace() == MemorySpace::Hbm ||
        ref.getSpace() == MemorySpace::Any) {
      return window.getDictionary(context);
    }
    window.set("transform_indices", exportIndexMap(op, index));
    window.set("window_bounds", builder.getDenseI64ArrayAttr(ref.getShape()));
    if (op.getElementIndexed()) {
      const SmallVector<int64_t> zeros(ref.getRank());
      const IntegerLists padding = {SmallVector<int64_t>(op.getPadLow().value_or(zeros)),
                                    SmallVector<int64_t>(op.getPadHigh().value_or(zeros))};
      window.set("window_kind", makeAttr(context, "element_window", printLists(padding)));
    }
    if (const std::optional<int64_t> buffers = op.getBuffers()) {
      window.set("pipeline_mode", makeAttr(context, "pipeline_mode",
                                           buffers == 1 ? "synchronous" : "double_buffered"));
    }
    if (op.getRevisitAny()) window.set("revisit_mode", makeAttr(context, "revisit_mode", "any"));
    return window.getDictionary(context);
  }

  FlatSymbolRefAttr exportIndexMap(WindowOpInterface op, size_t index) {
    const std::string symbol = (name + "_map_" + Twine(index)).str();
    const SmallVector<Value> arguments = argumentsWith(kernel.getPrefetches());
    const int64_t rank = op.getRef().getType().getRank();
    Operation* function = makeFunction(symbol, arguments, rank);
    OpExporter ops(function->getRegion(0).front(), arguments, op.getLoc(), version, core);
    if (op.getIndexMap().empty()) {
      ops.returnZeros(rank);
    } else {
      Block& map = op.getIndexMap().front();
      for (Operation& inner : map.without_terminator()) ops.exportOp(&inner);
      ops.exportReturn(map.back().getOperands(), map.back().getLoc());
    }
    return FlatSymbolRefAttr::get(context, symbol);
  }

  KernelOp kernel;
  int version;
  MLIRContext* context;
  OpBuilder builder;
  Location location;
  int functions = 0;
  Block tensorCoreGrid;  // Holds the position of a TensorCore that runs beside a SparseCore.
  // Of the current function.
  std::string name;
  CoreType core = CoreType::TensorCore;
  SmallVector<BlockArgument> positions;
};

}  // namespace
}  // namespace smalti::mosaic

namespace smalti {

std::variant<MosaicKernel, SourceError> exportMosaic(std::string_view source, std::string_view name,
                                                     const ExportOptions& options) {
  if (std::optional<SourceError> error = mosaic::checkVersion(options)) return *std::move(error);
  const auto parsed = parseKernel(source, name);
  if (const auto* error = std::get_if<SourceError>(&parsed)) return *error;
  KernelOp kernel = std::get<ParsedKernel>(parsed).kernel;
  mosaic::prepareContext(kernel.getContext());
  FirstError error(kernel.getContext());
  if (failed(mosaic::legalize(kernel, options))) return error.take();
  if (options.optimize) optimize(kernel, /*hoistVectors=*/false);
  const OwningOpRef<ModuleOp> module = mosaic::KernelExporter(kernel, options.version).run();
  std::string bytecode;
  llvm::raw_string_ostream stream(bytecode);
  BytecodeWriterConfig config;
  config.setDesiredBytecodeVersion(0);
  if (failed(writeBytecodeToFile(*module, stream, config))) return error.take();
  FailureOr<CustomCall> call = mosaic::exportCall(kernel, bytecode, options.version);
  if (failed(call)) return error.take();
  return MosaicKernel{.bytecode = std::move(bytecode), .call = std::move(*call)};
}

std::variant<CustomCall, SourceError> describeKernel(std::string_view source,
                                                     std::string_view name) {
  const auto parsed = parseKernel(source, name);
  if (const auto* error = std::get_if<SourceError>(&parsed)) return *error;
  KernelOp kernel = std::get<ParsedKernel>(parsed).kernel;
  FirstError error(kernel.getContext());
  FailureOr<CustomCall> call = mosaic::exportCall(kernel, "", kNewestMosaicVersion);
  if (failed(call)) return error.take();
  return std::move(*call);
}

}  // namespace smalti
