#include <limits>

#include "dialect/effects.h"
#include "dialect/ops.h"
#include "dialect/supported.h"
#include "dialect/types.h"

using namespace mlir;

namespace smalti {
namespace {

bool isCount(int64_t n) { return n >= 0 && n <= std::numeric_limits<int32_t>::max(); }

bool isConstant(Operation* op) { return op->hasTrait<OpTrait::ConstantLike>(); }

template <typename Op>
std::vector<Op> declared(KernelOp kernel) {
  std::vector<Op> found;
  for (Operation& op : *kernel.getBody()) {
    if (!isConstant(&op) && !isa<DeclarationOpInterface>(op)) break;
    if (auto match = dyn_cast<Op>(op)) found.push_back(match);
  }
  return found;
}

// The op's rank in the order that C2 requires.
int stageOf(Operation* op) {
  if (isa<PrefetchOp>(op)) return 0;
  if (isa<InputOp>(op)) return 1;
  if (isa<OutputOp>(op)) return 2;
  return isa<ScratchOp>(op) ? 3 : 4;
}

ParseResult parseAxis(OpAsmParser& parser, OpAsmParser::Argument& argument, int64_t& size,
                      Attribute& semantics) {
  argument.type = parser.getBuilder().getI32Type();
  if (parser.parseOperand(argument.ssaName, /*allowResultNumber=*/false) || parser.parseColon()) {
    return failure();
  }
  const SMLoc at = parser.getCurrentLocation();
  StringRef keyword;
  if (parser.parseKeyword(&keyword)) return failure();
  const std::optional<AxisSemantics> value = symbolizeAxisSemantics(keyword);
  if (!value) {
    return parser.emitError(at)
           << "`" << keyword
           << "` is not one of arbitrary, parallel, core_parallel, subcore_parallel";
  }
  semantics = AxisSemanticsAttr::get(parser.getContext(), *value);
  size = ShapedType::kDynamic;
  return succeeded(parser.parseOptionalQuestion()) ? success() : parser.parseInteger(size);
}

LogicalResult verifyArray(WindowOpInterface op) {
  const RefType ref = op.getRef().getType();
  auto array = op.getArrayType();
  if (array.getEncoding()) return op->emitOpError() << "has an array type with an encoding (C2)";
  if (failed(verifyShape([&] { return op->emitOpError(); }, array.getShape(), kMaxRefElements))) {
    return failure();
  }
  if (!ref.hasStaticShape() || ref.getRank() != array.getRank()) {
    return op->emitOpError() << "needs a static ref of rank " << array.getRank() << ", not " << ref
                             << " (C1)";
  }
  if (ref.holdsSemaphores() ? !array.getElementType().isSignlessInteger(32)
                            : array.getElementType() != ref.getElementType()) {
    return op->emitOpError() << "cannot see " << array << " as " << ref << " (C2)";
  }
  if (op.getIndexMap().empty() && ref.getShape() != array.getShape()) {
    return op->emitOpError() << "needs an index map to see " << array << " as " << ref << " (C3)";
  }
  if (!op.getIndexMap().empty() && op.isArrayItself()) {
    return op->emitOpError() << "cannot have an index map, since its ref is the array itself (C4)";
  }
  const bool isOnChip = ref.getSpace() == MemorySpace::Vmem || ref.getSpace() == MemorySpace::Smem;
  if (op.getResident() && (!isOnChip || op.getPlacement())) {
    return op->emitOpError() << "can be resident only in vmem or smem, and without `in` (C5)";
  }
  return success();
}

LogicalResult verifyWindow(WindowOpInterface op) {
  if (failed(verifyArray(op))) return failure();
  if (op.getElementIndexed() && op.getIndexMap().empty()) {
    return op->emitOpError() << "needs an index map to be element_indexed (C9)";
  }
  for (const std::optional<ArrayRef<int64_t>> padding : {op.getPadLow(), op.getPadHigh()}) {
    if (!padding) continue;
    if (!op.getElementIndexed() || std::ssize(*padding) != op.getArrayType().getRank() ||
        !llvm::all_of(*padding, isCount)) {
      return op->emitOpError() << "can have padding only if it is element_indexed, with a size "
                                  "from 0 to 2^31 - 1 for each axis (C9)";
    }
  }
  if (const int64_t buffers = op.getBuffers().value_or(1); buffers != 1 && buffers != 2) {
    return op->emitOpError() << "has " << buffers << " buffers, not 1 or 2 (C10)";
  }
  return success();
}

bool mayBeInIndexMap(Operation* op) {
  const Effects effects = effectsOf(op);
  return effects.hasOnly({Effect::kRead}) ||
         effects.hasOnly({Effect::kAssert, Effect::kPrint, Effect::kHint});
}

LogicalResult verifyOpInIndexMap(Operation* op, Region& map) {
  if (!mayBeInIndexMap(op)) return op->emitOpError() << "cannot be in an index map (C8)";
  for (Value operand : op->getOperands()) {
    Operation* definition = operand.getDefiningOp();
    if (definition && !isConstant(definition) && !isa<PrefetchOp>(definition) &&
        !map.isAncestor(operand.getParentRegion())) {
      return op->emitOpError() << "is in an index map, so it can use only the grid position, "
                                  "prefetches and constants (C7)";
    }
  }
  return success();
}

LogicalResult verifyIndexMap(WindowOpInterface op) {
  Region& map = op.getIndexMap();
  if (map.empty()) return success();
  const RefType ref = op.getRef().getType();
  auto yield = map.front().empty() ? nullptr : dyn_cast<YieldOp>(map.front().back());
  if (!yield || yield.getNumOperands() != ref.getRank() ||
      !llvm::all_of(yield.getOperandTypes(), [](Type type) { return type.isInteger(32); })) {
    return op->emitOpError() << "needs an index map that yields " << ref.getRank()
                             << " i32 values (C6)";
  }
  if (ref.getNumElements() == 0) return op->emitOpError() << "has an empty window (C6)";
  if (op->getParentOfType<KernelOp>().getGrid().empty()) {
    return op->emitOpError() << "has an index map, but the grid has no axis (C6)";
  }
  const WalkResult result =
      map.walk([&](Operation* inner) { return WalkResult(verifyOpInIndexMap(inner, map)); });
  return failure(result.wasInterrupted());
}

LogicalResult verifyAliases(KernelOp kernel) {
  SmallVector<Type> arrays;
  for (PrefetchOp prefetch : kernel.getPrefetches()) {
    const RefType ref = prefetch.getRef().getType();
    arrays.push_back(RankedTensorType::get(ref.getShape(), ref.getElementType()));
  }
  for (InputOp input : kernel.getInputs()) arrays.push_back(input.getArray());
  for (OutputOp output : kernel.getOutputs()) {
    const std::optional<int64_t> index = output.getAliases();
    if (!index) continue;
    // The type is cleared, so that a second output that aliases this array fails.
    if (*index >= std::ssize(arrays) || std::exchange(arrays[*index], {}) != output.getArray()) {
      return output.emitOpError() << "aliases declaration " << *index << ", which must be a "
                                  << output.getArray() << " that no other output aliases (C11)";
    }
  }
  return success();
}

LogicalResult verifySparseCoreParts(KernelOp kernel) {
  if (kernel.getPosition(AxisSemantics::SubcoreParallel) &&
      llvm::none_of(kernel.getOps<SubcoresOp>(),
                    [](SubcoresOp op) { return op.getKind() == CoreType::VectorSubcore; })) {
    return kernel.emitOpError() << "has a subcore_parallel axis, but no vector subcores (C7)";
  }
  if (kernel.runsOnSparseCore()) return success();
  const WalkResult result = kernel.walk([](Operation* op) -> WalkResult {
    auto ref = op->getNumResults() == 1 ? dyn_cast<RefType>(op->getResult(0).getType()) : nullptr;
    if (!ref || ref.getSpace() != MemorySpace::VmemShared) return success();
    return op->emitOpError() << "is in vmem_shared, which only a SparseCore has (C7)";
  });
  return failure(result.wasInterrupted());
}

}  // namespace

ParseResult KernelOp::parse(OpAsmParser& parser, OperationState& result) {
  Properties& properties = result.getOrAddProperties<Properties>();
  SmallVector<OpAsmParser::Argument> arguments;
  SmallVector<int64_t> grid;
  SmallVector<Attribute> semantics;
  auto parseOneAxis = [&] {
    return parseAxis(parser, arguments.emplace_back(), grid.emplace_back(),
                     semantics.emplace_back());
  };
  if (parser.parseSymbolName(properties.name) ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parseOneAxis)) {
    return failure();
  }
  properties.grid = parser.getBuilder().getDenseI64ArrayAttr(grid);
  properties.semantics = parser.getBuilder().getArrayAttr(semantics);
  const SMLoc at = parser.getCurrentLocation();
  Region* body = result.addRegion();
  if (parser.parseOptionalAttrDictWithKeyword(result.attributes) ||
      failed(verifyInherentAttrs(result.name, result.attributes,
                                 [&] { return parser.emitError(at); })) ||
      parser.parseRegion(*body, arguments)) {
    return failure();
  }
  if (body->empty()) body->emplaceBlock();
  return success();
}

void KernelOp::print(OpAsmPrinter& printer) {
  printer << ' ';
  printer.printSymbolName(getName());
  printer << '(';
  llvm::interleaveComma(llvm::enumerate(getGrid()), printer, [&](auto axis) {
    printer << getBody()->getArgument(axis.index()) << ": "
            << stringifyAxisSemantics(getAxisSemantics(axis.index())) << ' '
            << (ShapedType::isDynamic(axis.value()) ? "?" : std::to_string(axis.value()));
  });
  printer << ')';
  printer.printOptionalAttrDictWithKeyword(
      (*this)->getAttrs(), {getNameAttrName(), getGridAttrName(), getSemanticsAttrName()});
  printer << ' ';
  printer.printRegion(getRegion(), /*printEntryBlockArgs=*/false);
}

void KernelOp::getAsmBlockArgumentNames(Region& region, OpAsmSetValueNameFn setName) {
  constexpr StringRef kLetters = "ijklmn";
  for (BlockArgument argument : region.getArguments()) {
    setName(argument, kLetters.substr(argument.getArgNumber() % kLetters.size(), 1));
  }
}

LogicalResult KernelOp::verify() {
  if (getName().empty()) return emitOpError() << "needs a name";
  if (getSemantics().size() != getGrid().size() ||
      getBody()->getNumArguments() != getGrid().size() ||
      !llvm::all_of(getBody()->getArgumentTypes(), [](Type type) { return type.isInteger(32); })) {
    return emitOpError() << "needs a size, semantics and an i32 argument for each axis (C1)";
  }
  for (auto [axis, size] : llvm::enumerate(getGrid())) {
    if (ShapedType::isStatic(size) && !isCount(size)) {
      return emitOpError() << "has size " << size << " on axis " << axis << " (C1)";
    }
    const AxisSemantics semantics = getAxisSemantics(axis);
    if ((semantics == AxisSemantics::CoreParallel || semantics == AxisSemantics::SubcoreParallel) &&
        (getPosition(semantics) != getBody()->getArgument(axis) || ShapedType::isDynamic(size))) {
      return emitOpError() << "can have only one " << stringifyAxisSemantics(semantics)
                           << " axis, of a static size (C6)";
    }
  }
  if (getDroppable() && !getHasSideEffects()) {
    return emitOpError() << "is droppable without has_side_effects (C5)";
  }
  int stage = 0;
  for (Operation& op : *getBody()) {
    if (isConstant(&op)) continue;
    if (std::exchange(stage, stageOf(&op)) > stageOf(&op)) {
      return op.emitOpError() << "is out of order: a kernel opens with its prefetches, inputs, "
                                 "outputs and scratch (C2)";
    }
  }
  return verifySupportedOpsAndTypes(*this);
}

LogicalResult KernelOp::verifyRegions() {
  return success(succeeded(verifyAliases(*this)) && succeeded(verifySupportedForms(*this)) &&
                 succeeded(verifySparseCoreParts(*this)));
}

AxisSemantics KernelOp::getAxisSemantics(int64_t axis) {
  return cast<AxisSemanticsAttr>(getSemantics()[axis]).getValue();
}

Value KernelOp::getPosition(AxisSemantics semantics) {
  for (const BlockArgument position : getBody()->getArguments()) {
    if (getAxisSemantics(position.getArgNumber()) == semantics) return position;
  }
  return nullptr;
}

int64_t KernelOp::getSize(AxisSemantics semantics) {
  const Value position = getPosition(semantics);
  return position ? getGrid()[cast<BlockArgument>(position).getArgNumber()] : 1;
}

bool KernelOp::runsOnSparseCore() { return !getOps<SubcoresOp>().empty(); }

std::vector<DeclarationOpInterface> KernelOp::getDeclarations() {
  return declared<DeclarationOpInterface>(*this);
}
std::vector<PrefetchOp> KernelOp::getPrefetches() { return declared<PrefetchOp>(*this); }
std::vector<InputOp> KernelOp::getInputs() { return declared<InputOp>(*this); }
std::vector<OutputOp> KernelOp::getOutputs() { return declared<OutputOp>(*this); }
std::vector<ScratchOp> KernelOp::getScratches() { return declared<ScratchOp>(*this); }

bool KernelOp::communicates() {
  return getHasCommunication() || effectsWithin(*this).has(Effect::kSendToDevice);
}

LogicalResult PrefetchOp::verify() {
  const RefType ref = getRef().getType();
  if (ref.getSpace() == MemorySpace::Smem && ref.hasStaticShape()) return success();
  return emitOpError() << "needs a static ref in smem, not " << ref << " (C1)";
}

LogicalResult InputOp::verify() { return verifyWindow(*this); }
LogicalResult InputOp::verifyRegions() { return verifyIndexMap(*this); }
LogicalResult OutputOp::verify() { return verifyWindow(*this); }
LogicalResult OutputOp::verifyRegions() { return verifyIndexMap(*this); }

LogicalResult ScratchOp::verify() {
  if (getRef().getType().hasStaticShape()) return success();
  return emitOpError() << "needs a static shape, not " << getRef().getType() << " (C1)";
}

LogicalResult ScopeOp::verifyRegions() {
  if (llvm::equal(getBody()->back().getOperandTypes(), getResultTypes())) return success();
  return emitOpError() << "must yield values of its results' types (C1)";
}

LogicalResult GridSizeOp::verify() {
  auto kernel = (*this)->getParentOfType<KernelOp>();
  if (kernel && getAxis() < std::ssize(kernel.getGrid())) return success();
  return emitOpError() << "names axis " << getAxis() << ", which the grid lacks (C1)";
}

LogicalResult AssumeMultipleOp::verify() {
  if (getMultiple() > 0) return success();
  return emitOpError() << "needs a positive multiple (C1)";
}

}  // namespace smalti
