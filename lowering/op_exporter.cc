#include "lowering/op_exporter.h"

#include <numbers>

#include "llvm/ADT/TypeSwitch.h"
#include "lowering/locations.h"
#include "lowering/mosaic.h"
#include "lowering/op_mappings.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

NamedAttribute stridesOf(std::optional<ArrayRef<int64_t>> strides, Builder& builder) {
  const SmallVector<int32_t> narrow(strides.value_or(ArrayRef<int64_t>()));
  return {"strides", builder.getDenseI32ArrayAttr(narrow)};
}

}  // namespace

OpExporter::OpExporter(Block& function, ValueRange arguments, Location location, int version,
                       CoreType core)
    : function(function),
      builder(location.getContext()),
      location(exportLocation(location)),
      version(version),
      core(core) {
  builder.setInsertionPointToEnd(&function);
  for (auto [ours, theirs] : llvm::zip_equal(arguments, function.getArguments()))
    values[ours] = theirs;
}

void OpExporter::exportOp(Operation* op) {
  if (op->hasTrait<OpTrait::ConstantLike>() || isa<PipelineStepOp>(op)) return;
  // Mosaic's union allocates its members itself.
  if (isa<AllocOp>(op) && llvm::any_of(op->getUsers(), llvm::IsaPred<UnionOp>)) return;
  if (auto shared = dyn_cast<UnionOp>(op)) return exportUnion(shared);
  location = exportLocation(op->getLoc());
  Operation* theirs =
      TypeSwitch<Operation*, Operation*>(op)
          .Case<AllocOp, AnnotateOp, ReinterpretOp, LoadOp, StoreOp, DmaStartOp, DmaWaitOp,
                SemaphoreSignalOp, MatmulOp, ArgReduceOp, LogisticOp, PrintOp, PrintRefOp,
                BarrierSemaphoreOp, SubcoreBarrierOp, ScanOp, MaskReduceOp, PackLanesOp,
                UnpackLanesOp, arith::CmpFOp, math::IsFiniteOp, math::Log2Op>(
              [&](auto typed) { return convert(typed); })
          .Default([&](Operation* other) { return convertPlain(other); });
  for (auto [from, to] : llvm::zip_equal(op->getResults(), theirs->getResults())) {
    to.setType(exportType(from, core));
    values[from] = to;
  }
}

void OpExporter::exportReturn(ValueRange results, Location returnLocation) {
  location = exportLocation(returnLocation);
  emit("func.return", lookupAll(results), {});
}

void OpExporter::returnZeros(int64_t count) {
  emit("func.return", Values(count, constant(builder.getI32IntegerAttr(0))), {});
}

// Index maps use the kernel's constants but become functions of their own, so each function makes
// the constants that it needs.
Value OpExporter::lookup(Value ours) {
  if (const Value theirs = values.lookup(ours)) return theirs;
  const OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(&function);
  const Value theirs = constant(ours.getDefiningOp<arith::ConstantOp>().getValue());
  return values[ours] = theirs;
}

OpExporter::Values OpExporter::lookupAll(ValueRange ours) {
  Values theirs;
  for (const Value value : ours) {
    if (value) theirs.push_back(lookup(value));
  }
  return theirs;
}

OpExporter::Values OpExporter::indices(ValueRange ours) {
  Values theirs;
  for (const Value index : ours) {
    APInt known;
    theirs.push_back(matchPattern(index, m_ConstantInt(&known))
                         ? constant(builder.getIndexAttr(known.getSExtValue()))
                         : emitValue("arith.index_cast", lookup(index), builder.getIndexType()));
  }
  return theirs;
}

Value OpExporter::constant(TypedAttr value) {
  return emit("arith.constant", {}, value.getType(), NamedAttribute("value", value))->getResult(0);
}

Value OpExporter::splat(Type type, double value) {
  const FloatAttr element = builder.getFloatAttr(getElementTypeOrSelf(type), value);
  auto vector = dyn_cast<VectorType>(type);
  return constant(vector ? TypedAttr(DenseElementsAttr::get(vector, element)) : TypedAttr(element));
}

Operation* OpExporter::emit(StringRef name, ValueRange operands, TypeRange types,
                            ArrayRef<NamedAttribute> attributes, unsigned regions) {
  OperationState state(location, (kOpPrefix + name).str());
  state.addOperands(operands);
  state.addTypes(types);
  state.addAttributes(attributes);
  for (unsigned i = 0; i < regions; ++i) state.addRegion();
  return builder.create(state);
}

Value OpExporter::emitValue(StringRef name, ValueRange operands, Type type) {
  return emit(name, operands, type)->getResult(0);
}

Operation* OpExporter::emitSegmented(StringRef name, ArrayRef<Values> groups, TypeRange types,
                                     NamedAttrList attributes) {
  Values operands;
  SmallVector<int32_t> sizes;
  for (const Values& group : groups) {
    operands.append(group);
    sizes.push_back(group.size());
  }
  attributes.set(kSegmentsAttr, builder.getDenseI32ArrayAttr(sizes));
  return emit(name, operands, types, attributes);
}

SmallVector<OpExporter::Values> OpExporter::optionalGroups(ArrayRef<Value> ours) {
  SmallVector<Values> groups;
  for (const Value& value : ours) groups.push_back(lookupAll(value));
  return groups;
}

template <typename Op>
void OpExporter::addPeerOperands(Op op, SmallVector<Values>& groups) {
  groups.append(optionalGroups({op.getDevice(), op.getCore(), op.getSubcore()}));
  if (version >= kVersionWithSubcores) return;
  const Values subcore = groups.pop_back_val();
  if (subcore.empty()) return;
  const Type i32 = builder.getI32Type();
  const Value own =
      op->template getParentOfType<KernelOp>().getPosition(AxisSemantics::CoreParallel);
  Values& number = groups.back();
  if (number.empty()) number = {own ? lookup(own) : constant(builder.getI32IntegerAttr(0))};
  const Value each = constant(builder.getI32IntegerAttr(kSubcoresPerOldCore));
  number = {
      emitValue("arith.addi", {emitValue("arith.muli", {number[0], each}, i32), subcore[0]}, i32)};
}

Operation* OpExporter::emitLike(Operation* op, StringRef name,
                                ArrayRef<NamedAttribute> attributes) {
  Operation* theirs = emit(name, lookupAll(op->getOperands()), op->getResultTypes(), attributes,
                           op->getNumRegions());
  const OpBuilder::InsertionGuard guard(builder);
  for (auto [from, to] : llvm::zip_equal(op->getRegions(), theirs->getRegions())) {
    if (from.empty()) continue;
    Block* block = builder.createBlock(&to);
    for (const BlockArgument argument : from.getArguments()) {
      values[argument] = block->addArgument(argument.getType(), theirs->getLoc());
    }
    for (Operation& inner : from.front()) exportOp(&inner);
  }
  return theirs;
}

// An op with a mapping, or an upstream op that Mosaic takes as it is.
Operation* OpExporter::convertPlain(Operation* op) {
  const OpMapping* mapping = mappingOfDialectOp(op);
  NamedAttrList attributes;
  if (mapping == nullptr) {
    attributes = op->getAttrDictionary();
    const Attribute unroll = attributes.erase(kUnrollAttrName);
    if (attributes.erase(kIndependentAttrName)) {
      attributes.set(kIndependentAttr, builder.getUnitAttr());
      attributes.set(kIndependentUnrollAttr, unroll ? unroll : builder.getI64IntegerAttr(1));
    } else if (unroll) {
      attributes.set(kUnrollAttr, encode(unroll, Encoding::kI32));
    }
    return emitLike(op, op->getName().getStringRef(), attributes);
  }
  for (const AttrMapping& attribute : mapping->attributes) {
    if (const Attribute ours = attribute.name.empty() ? nullptr : op->getAttr(attribute.name)) {
      attributes.set(attribute.mosaicName, encode(ours, attribute.encoding));
    }
  }
  return emitLike(op, mapping->mosaicName, attributes);
}

Operation* OpExporter::convert(math::IsFiniteOp op) {
  const Type mask = op.getType();
  const Value weird = emitLike(op, "tpu.weird", {})->getResult(0);
  return emit("arith.xori", {weird, constant(builder.getOneAttr(mask))}, mask);
}

// Older compilers know != only as `one`, and take that to be true of a NaN.
Operation* OpExporter::convert(arith::CmpFOp op) {
  Operation* theirs = convertPlain(op);
  if (version <= kLastVersionOfOlderOps && op.getPredicate() == arith::CmpFPredicate::UNE) {
    theirs->setAttr("predicate",
                    builder.getI64IntegerAttr(static_cast<int64_t>(arith::CmpFPredicate::ONE)));
  }
  return theirs;
}

Operation* OpExporter::convert(math::Log2Op op) {
  if (version > kLastVersionOfOlderOps) return convertPlain(op);
  const Type type = op.getType();
  const Value log = emitLike(op, "math.log", {})->getResult(0);
  return emit("arith.mulf", {log, splat(type, std::numbers::log2e)}, type);
}

Operation* OpExporter::convert(LogisticOp op) {
  if (version > kLastVersionOfOlderOps) return convertPlain(op);
  const Type type = op.getType();
  const Value one = splat(type, 1);
  const Value exp =
      emitValue("math.exp", emitValue("arith.negf", lookup(op.getSource()), type), type);
  return emit("arith.divf", {one, emitValue("arith.addf", {one, exp}, type)}, type);
}

Operation* OpExporter::convert(AllocOp op) {
  if (!op.getName().empty()) location = NameLoc::get(op.getNameAttr(), location);
  if (op.getRef().getType().holdsSemaphores()) return emitLike(op, "tpu.sem_alloc", {});
  return emitSegmented("memref.alloca", {{}, {}}, op->getResultTypes());
}

void OpExporter::exportUnion(UnionOp op) {
  location = exportLocation(op.getLoc());
  const StringRef name = op.getRefs()[0].getDefiningOp<AllocOp>().getName().rsplit('[').first;
  if (!name.empty()) location = NameLoc::get(builder.getStringAttr(name), location);
  const auto types =
      llvm::map_to_vector(op.getRefs(), [&](Value ref) { return exportType(ref, core); });
  const NamedAttribute groups("group_sizes",
                              builder.getDenseI32ArrayAttr(SmallVector<int32_t>(op.getGroups())));
  Operation* theirs = emit("tpu.alloca_union", {}, types, groups);
  for (auto [from, to] : llvm::zip_equal(op.getRefs(), theirs->getResults())) values[from] = to;
}

// Mosaic's op takes at most one promise about hazards, so each gets an op of its own.
Operation* OpExporter::convert(AnnotateOp op) {
  const Type type = exportType(op, core);
  const Attribute yes = builder.getBoolAttr(true);
  Value ref = lookup(op.getSource());
  NamedAttrList promises;
  for (const auto& [isMade, name] :
       {std::pair(op.getNoStore(), "no_store"), std::pair(op.getNoHazard(), "no_hazard"),
        std::pair(op.getNoHazardNoDeps(), "no_hazard_no_deps")}) {
    if (!isMade) continue;
    if (!promises.empty())
      ref = emit("tpu.annotate", ref, type, std::exchange(promises, {}))->getResult(0);
    promises.set(name, yes);
  }
  if (op.getNoBankConflict()) promises.set("no_bank_conflict", yes);
  return emit("tpu.annotate", ref, type, promises);
}

Operation* OpExporter::convert(ReinterpretOp op) {
  const RefType type = op.getType();
  NamedAttrList attributes;
  attributes.set("static_offsets", builder.getDenseI64ArrayAttr(0));
  attributes.set("static_sizes", builder.getDenseI64ArrayAttr(type.getShape()));
  attributes.set("static_strides", builder.getDenseI64ArrayAttr(computeStrides(type.getShape())));
  return emitSegmented("memref.reinterpret_cast", {{lookup(op.getSource())}, {}, {}, {}}, type,
                       attributes);
}

Operation* OpExporter::convert(LoadOp op) {
  Values operands = {lookup(op.getRef())};
  if (auto type = dyn_cast<VectorType>(op.getType());
      type && core == CoreType::VectorSubcore && !op.getStrides()) {
    return convertSubcoreAccess(op, operands, op.getIndices(), op.getMask(), type);
  }
  const NamedAttribute strides = stridesOf(op.getStrides(), builder);
  if (op.getMask() && !op.getStrides()) {
    return emitSegmented("tpu.vector_load",
                         {operands, indices(op.getIndices()), {lookup(op.getMask())}}, op.getType(),
                         {strides});
  }
  operands.append(indices(op.getIndices()));
  if (op.getStrides()) {
    const Value given = op.getMask();
    const Values mask = lookupAll(given);
    Operation* load = emit("tpu.strided_load", operands, op.getType(), strides);
    if (mask.empty()) return load;
    // Mosaic's strided load has no mask. What a mask leaves out may be anything, so all is loaded;
    // the select costs nothing, and lets an import find the mask again.
    const Value all = load->getResult(0);
    return emit("arith.select", {mask[0], all, all}, op.getType());
  }
  return emit(isa<VectorType>(op.getType()) ? "vector.load" : "memref.load", operands,
              op.getType());
}

Operation* OpExporter::convert(StoreOp op) {
  Values operands = {lookup(op.getValue()), lookup(op.getRef())};
  if (auto type = dyn_cast<VectorType>(op.getValue().getType());
      type && core == CoreType::VectorSubcore && !op.getStrides()) {
    return convertSubcoreAccess(op, operands, op.getIndices(), op.getMask(), type);
  }
  const NamedAttribute strides = stridesOf(op.getStrides(), builder);
  const bool isVector = isa<VectorType>(op.getValue().getType());
  if (isVector && (op.getMask() || !op.getStrides())) {
    const Value mask = op.getMask();
    return emitSegmented("tpu.vector_store",
                         {{operands[0]}, {operands[1]}, indices(op.getIndices()), lookupAll(mask)},
                         {}, {strides});
  }
  operands.append(indices(op.getIndices()));
  return isVector ? emit("tpu.strided_store", operands, {}, strides)
                  : emit("memref.store", operands, {});
}

template <typename Op>
Operation* OpExporter::convertDma(Op op, StringRef name, NamedAttrList attributes) {
  attributes.set("priority", builder.getI32IntegerAttr(op.getPriority()));
  SmallVector<Values> groups = optionalGroups(
      {op.getSource(), op.getSourceSemaphore(), op.getTarget(), op.getTargetSemaphore()});
  addPeerOperands(op, groups);
  return emitSegmented(name, groups, {}, std::move(attributes));
}

Operation* OpExporter::convert(DmaStartOp op) { return convertDma(op, "tpu.enqueue_dma", {}); }

Operation* OpExporter::convert(DmaWaitOp op) {
  // Mosaic's newer op describes a remote copy in full, which a kernel need not do.
  const bool isPush =
      core == CoreType::VectorSubcore && op.getSource().getType().getSpace() == MemorySpace::Vmem;
  const bool isPartial =
      (op.getDevice() || op.getCore() || (op.getSide() == DmaSide::Source && !isPush)) &&
      !(op.getSourceSemaphore() && op.getTargetSemaphore());
  if (isa<DmaSemaphoreType>(op.getAwaitedSemaphore().getType().getElementType()) &&
      (version <= kLastVersionOfOlderOps || isPartial)) {
    return convertOldWait(op);
  }
  const NamedAttribute side("wait_target", builder.getBoolAttr(op.getSide() == DmaSide::Target));
  return convertDma(op, "tpu.wait_dma", {side});
}

// As JAX does it: a send has its refs swapped, and one constant as both the device and the core.
Operation* OpExporter::convertOldWait(DmaWaitOp op) {
  const bool isSend = op.getSide() == DmaSide::Source;
  SmallVector<Values> groups =
      optionalGroups({op.getAwaitedSemaphore(), isSend ? op.getTarget() : op.getSource(),
                      op.getAwaitedRef(), op.getDevice(), op.getCore()});
  if (IntegerAttr number; isSend) {
    groups[3] = groups[4] = {constant(builder.getI32IntegerAttr(0))};
  } else if (op.getCore() && matchPattern(op.getCore(), m_Constant(&number))) {
    groups[4] = {constant(number)};  // Not the device's value, which would mean a send.
  }
  return emitSegmented("tpu.wait_dma2", groups, {});
}

Operation* OpExporter::convert(SemaphoreSignalOp op) {
  SmallVector<Values> groups = optionalGroups({op.getSemaphore(), op.getAmount()});
  addPeerOperands(op, groups);
  return emitSegmented("tpu.sem_signal", groups, {});
}

Operation* OpExporter::convert(BarrierSemaphoreOp op) {
  return emitLike(op, "tpu.sem_barrier", {});
}

Operation* OpExporter::convert(MatmulOp op) {
  MLIRContext* context = builder.getContext();
  NamedAttrList attributes;
  const std::string axes = printLists(dotDimensionNumbers(op.getLhsAxes(), op.getRhsAxes()));
  attributes.set("dimension_numbers", makeAttr(context, "dot_dimension_numbers", axes));
  if (op.getPrecision() != Precision::Default) {
    const StringRef precision = kPrecisions[static_cast<size_t>(op.getPrecision())];
    attributes.set("precision", makeAttr(context, "contract_precision", precision));
  }
  if (version >= kVersionWithTransposeHint) {
    attributes.set("transpose_lhs_hint", builder.getBoolAttr(op.getFuseTransposedLhs()));
  }
  return emitLike(op, "tpu.matmul", attributes);
}

Operation* OpExporter::convert(ArgReduceOp op) {
  NamedAttrList attributes;
  attributes.set("axis", builder.getI32IntegerAttr(op.getAxis()));
  attributes.set("kind", makeAttr(builder.getContext(), "reduction_kind",
                                  "arg_" + stringifyExtremum(op.getKind())));
  if (version < kVersionWithKeptArgAxis) return emitLike(op, "tpu.reduce_index", attributes);
  SmallVector<int64_t> shape(op.getSource().getType().getShape());
  shape[op.getAxis()] = 1;
  Operation* kept = emit("tpu.reduce_index", lookup(op.getSource()),
                         VectorType::get(shape, op.getType().getElementType()), attributes);
  return emit("tpu.reshape", kept->getResults(), op.getType());
}

Operation* OpExporter::convert(PrintOp op) {
  const PrintFormat format = op.getParsedFormat();
  std::string tag = format.texts.front();
  for (auto [index, isUnsigned] : llvm::enumerate(format.isUnsigned)) {
    const char* kind = isUnsigned ? "$u" : "$s";
    if (isa<FloatType>(op.getValues()[index].getType())) kind = "$f";
    tag += kind + std::to_string(index) + format.texts[index + 1];
  }
  return emitLike(op, "tpu.log",
                  {{"tag", builder.getStringAttr(tag)},
                   {"formatted", builder.getBoolAttr(!format.isUnsigned.empty())}});
}

Operation* OpExporter::convert(PrintRefOp op) {
  const Attribute shape = builder.getDenseI64ArrayAttr(op.getRef().getType().getShape());
  return emitLike(op, "tpu.log_buffer", {{"tag", op.getLabelAttr()}, {"shape", shape}});
}

}  // namespace smalti::mosaic
