// A rule for each of Mosaic's ops that is not in the table of op_mappings.cc.
#include "dialect/dialect.h"
#include "dialect/supported.h"
#include "lowering/mosaic.h"
#include "lowering/op_importer.h"
#include "lowering/vector_builder.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

// Null unless the op has an operand, which nothing has verified yet.
template <typename Op>
Operation* definedBy(Value value) {
  auto op = value.getDefiningOp<Op>();
  return op && op->getNumOperands() > 0 ? op.getOperation() : nullptr;
}

LogicalResult importMapped(OpImport& in) {
  const OpMapping* mapping = mappingOfMosaicOp(in.name);
  NamedAttrList attributes;
  for (const AttrMapping& attribute : mapping->attributes) {
    if (!attribute.mosaicName.empty()) in.translate(attribute, attributes);
  }
  // Name Mosaic's unsupported attribute, before the dialect's op is refused for lacking its own.
  if (failed(refuseAttributes(in.attributes, in.name, in.location))) return failure();
  return in.build(mapping->op.name, in.operands, in.resultTypes, std::move(attributes));
}

LogicalResult importUpstream(OpImport& in) {
  NamedAttrList attributes;
  for (const StringAttr key : OperationName(in.name, in.builder.getContext()).getAttributeNames()) {
    if (const Attribute value = in.take(key)) attributes.append(key, value);
  }
  in.translate({kUnrollAttr, kUnrollAttrName, Encoding::kI32}, attributes);
  in.translate({kIndependentAttr, kIndependentAttrName}, attributes);
  if (const auto factor = in.take<IntegerAttr>(kIndependentUnrollAttr)) {
    attributes.set(kUnrollAttrName,
                   in.builder.getI64IntegerAttr(factor.getValue().getLimitedValue()));
  }
  // Newer MLIR has it on more ops.
  if (!in.attributes.empty()) {
    in.takeIf("fastmath", in.builder.getAttr<arith::FastMathFlagsAttr>(arith::FastMathFlags::none));
  }
  return in.build(in.name, in.operands, in.resultTypes, std::move(attributes));
}

LogicalResult importConstant(OpImport& in) {
  auto index = dyn_cast_or_null<IntegerAttr>(in.attributes.get("value"));
  if (index && index.getType().isIndex()) {
    if (!index.getValue().isSignedIntN(32)) {
      return emitError(in.location) << "the index " << index.getInt() << " does not fit in 32 bits";
    }
    in.attributes.set("value", in.builder.getI32IntegerAttr(index.getInt()));
  }
  return importUpstream(in);
}

// Older JAX writes != as `one`, which its TPU tests show to be true of a NaN.
LogicalResult importCompare(OpImport& in) {
  auto predicate = [&](arith::CmpFPredicate value) {
    return in.builder.getI64IntegerAttr(static_cast<int64_t>(value));
  };
  if (in.attributes.get("predicate") == predicate(arith::CmpFPredicate::ONE)) {
    in.attributes.set("predicate", predicate(arith::CmpFPredicate::UNE));
  }
  return importUpstream(in);
}

LogicalResult importIndexCast(OpImport& in) {
  if (!in.hasArity(1, 1)) return in.malformed();
  if (in.operands[0].getType() == in.resultTypes[0]) {
    in.results = in.operands;
    return success();
  }
  if (in.resultTypes[0].isInteger(32)) return in.build<arith::ExtSIOp>(in.operands, in.resultTypes);
  return in.build<arith::TruncIOp>(in.operands, in.resultTypes);
}

LogicalResult importWeird(OpImport& in) {
  if (!in.hasArity(1, 1) || in.resultTypes[0] != maskTypeOf(in.operands[0].getType())) {
    return in.malformed();
  }
  if (failed(in.build<math::IsFiniteOp>(in.operands, in.resultTypes))) return failure();
  const Value allTrue =
      arith::ConstantOp::create(in.builder, in.location, in.builder.getOneAttr(in.resultTypes[0]));
  return in.build<arith::XOrIOp>({in.results[0], allTrue}, in.resultTypes);
}

// JAX's isfinite is the negation of `weird`, which importWeird has already negated.
LogicalResult importXor(OpImport& in) {
  auto isTrue = [](Value value) {
    auto constant = value.getDefiningOp<arith::ConstantOp>();
    return constant && constant->getNumOperands() == 0 && constant.getValueAttr() &&
           mlir::detail::constant_int_predicate_matcher{[](const APInt& n) {
             return n.isAllOnes();
           }}.match(constant.getValueAttr());
  };
  Operation* inner = in.hasArity(2, 1) ? definedBy<arith::XOrIOp>(in.operands[0]) : nullptr;
  if (inner == nullptr || !definedBy<math::IsFiniteOp>(inner->getOperand(0)) ||
      !isTrue(inner->getOperands().back()) || !isTrue(in.operands[1])) {
    return importUpstream(in);
  }
  in.results = {inner->getOperand(0)};
  return success();
}

// Only along the last axis of a mask whose other axes have size 1.
LogicalResult importFindFirstSet(OpImport& in, Attribute axis) {
  auto mask = in.hasArity(1, 1) ? dyn_cast<VectorType>(in.operands[0].getType()) : nullptr;
  if (!mask || mask.getRank() == 0 || axis != in.builder.getI64IntegerAttr(mask.getRank() - 1) ||
      mask.getShape().back() != mask.getNumElements()) {
    return success();
  }
  in.take("kind");
  VectorBuilder b(in);
  const Value first =
      MaskReduceOp::create(b, VectorType::get(1, b.getI32Type()), MaskReduction::First,
                           b.reshape(in.operands[0], mask.getNumElements()));
  in.results = {b.reshape(first, SmallVector<int64_t>(mask.getRank(), 1))};
  return success();
}

// Mosaic may keep the reduced axis, and then reshapes it away.
LogicalResult importReduceIndex(OpImport& in) {
  NamedAttrList attributes;
  in.translate({"axis", "axis", Encoding::kI32}, attributes);
  const std::optional<StringRef> kind = bodyOf(in.attributes.get("kind"), "reduction_kind");
  if (kind == "find_first_set") return importFindFirstSet(in, attributes.get("axis"));
  if (kind != "arg_max" && kind != "arg_min") return success();
  in.take("kind");
  attributes.set(
      "kind", in.builder.getAttr<ExtremumAttr>(kind == "arg_max" ? Extremum::Max : Extremum::Min));
  auto axis = dyn_cast_or_null<IntegerAttr>(attributes.get("axis"));
  auto source = in.hasArity(1, 1) ? dyn_cast<VectorType>(in.operands[0].getType()) : nullptr;
  auto result = source ? dyn_cast<VectorType>(in.resultTypes[0]) : nullptr;
  if (!axis || !result || axis.getInt() < 0 || axis.getInt() >= source.getRank())
    return in.malformed();
  if (result.getRank() != source.getRank()) {
    return in.build<ArgReduceOp>(in.operands, result, attributes);
  }
  if (source.getRank() == 1) {  // The dialect has no vectors of rank 0.
    attributes.set("axis", in.builder.getI64IntegerAttr(1));
    const Value row = VectorBuilder(in).reshape(in.operands[0], {1, source.getNumElements()});
    return in.build<ArgReduceOp>(row, result, attributes);
  }
  const VectorType reduced = VectorType::Builder(result).dropDim(axis.getInt());
  if (failed(in.build<ArgReduceOp>(in.operands, reduced, attributes))) return failure();
  return in.build<vector::ShapeCastOp>(in.results[0], result);
}

LogicalResult importReshape(OpImport& in) {
  if (!in.hasArity(1, 1)) return in.malformed();
  Operation* inner = definedBy<vector::ShapeCastOp>(in.operands[0]);
  if (inner == nullptr || inner->getOperand(0).getType() != in.resultTypes[0]) {
    return in.build<vector::ShapeCastOp>(in.operands, in.resultTypes);
  }
  in.results = {inner->getOperand(0)};
  return success();
}

// Takes the axes only if the rest of the attribute is what they imply.
void takeMatmulAxes(OpImport& in, NamedAttrList& into) {
  const auto lists =
      parseLists(bodyOf(in.attributes.get("dimension_numbers"), "dot_dimension_numbers"));
  if (!lists || lists->size() != 7) return;
  const MatmulAxes lhs{.batch = (*lists)[5], .contracting = (*lists)[0], .free = (*lists)[2]};
  const MatmulAxes rhs{.batch = (*lists)[6], .contracting = (*lists)[1], .free = (*lists)[3]};
  if (*lists != dotDimensionNumbers(lhs, rhs) || !llvm::is_sorted(lhs.free) ||
      !llvm::is_sorted(rhs.free)) {
    return;
  }
  in.take("dimension_numbers");
  if (lhs.contracting != SmallVector<int64_t>{1} || rhs.contracting != SmallVector<int64_t>{0}) {
    into.set("lhs_contracting", in.builder.getDenseI64ArrayAttr(lhs.contracting));
    into.set("rhs_contracting", in.builder.getDenseI64ArrayAttr(rhs.contracting));
  }
  if (!lhs.batch.empty() || !rhs.batch.empty()) {
    into.set("lhs_batch", in.builder.getDenseI64ArrayAttr(lhs.batch));
    into.set("rhs_batch", in.builder.getDenseI64ArrayAttr(rhs.batch));
  }
}

LogicalResult importMatmul(OpImport& in) {
  NamedAttrList attributes;
  takeMatmulAxes(in, attributes);
  in.takeIfFalse("transpose_lhs");
  in.takeIfFalse("transpose_rhs");
  in.translate({"transpose_lhs_hint", "fuse_transposed_lhs", Encoding::kFlag}, attributes);
  if (const std::optional<Precision> precision = in.takePrecision())
    attributes.set("precision", in.builder.getAttr<PrecisionAttr>(*precision));
  return in.build<MatmulOp>(in.operands, in.resultTypes, std::move(attributes));
}

NamedAttrList ownerOfResult(const OpImport& in) {
  NamedAttrList attributes;
  const auto owner =
      in.resultTypes.empty() ? std::nullopt : importOwner(in.op->getResultTypes()[0]);
  if (owner && owner != in.context.core) {
    attributes.set("owner", in.builder.getStringAttr(stringifyCoreType(*owner)));
  }
  return attributes;
}

LogicalResult importBarrierSemaphore(OpImport& in) {
  return in.build<BarrierSemaphoreOp>(in.operands, in.resultTypes, ownerOfResult(in));
}

// A name that ends in a colon is that of a JAX primitive. Any other is the author's.
StringRef nameOfAllocation(const OpImport& in) {
  const auto named = dyn_cast<NameLoc>(in.op->getLoc());
  return named && !named.getName().getValue().ends_with(":") ? named.getName().getValue() : "";
}

LogicalResult importAlloc(OpImport& in) {
  in.takeIf(kSegmentsAttr, in.builder.getDenseI32ArrayAttr({0, 0}));
  NamedAttrList attributes = ownerOfResult(in);
  attributes.set("name", in.builder.getStringAttr(nameOfAllocation(in)));
  for (const StringRef mark : {"pipeline_input", "pipeline_output", "slots"}) {
    if (const Attribute given = in.take<UnitAttr>(("smalti." + mark).str()))
      attributes.set(mark, given);
  }
  return in.build<AllocOp>(in.operands, in.resultTypes, std::move(attributes));
}

// `_jax_compat/pipelines.py` adds this op, whose result nothing uses.
LogicalResult importPipelineStep(OpImport& in) {
  auto type = in.resultTypes.size() == 1 ? dyn_cast<VectorType>(in.resultTypes[0]) : nullptr;
  if (!in.take<UnitAttr>("smalti.pipeline_step") || !type || !in.op->use_empty())
    return emitError(in.location) << "Smalti does not support Mosaic's " << in.name;
  PipelineStepOp::create(in.builder, in.location, in.operands);
  return in.build<arith::ConstantOp>({}, type,
                                     {NamedAttribute("value", in.builder.getZeroAttr(type))});
}

LogicalResult importUnion(OpImport& in) {
  const auto groups = in.take<DenseI32ArrayAttr>("group_sizes");
  if (!groups || !in.operands.empty()) return in.malformed();
  const StringRef name = nameOfAllocation(in);
  for (const auto [index, type] : llvm::enumerate(in.resultTypes)) {
    const std::string member = name.empty() ? "" : (name + "[" + Twine(index) + "]").str();
    in.results.push_back(
        AllocOp::create(in.builder, in.location, type, member, nullptr)->getResult(0));
  }
  UnionOp::create(in.builder, in.location, in.results, SmallVector<int64_t>(groups.asArrayRef()));
  return success();
}

// Only to a whole memref with no tiles and no gaps.
LogicalResult importReinterpret(OpImport& in) {
  auto ref = in.hasArity(1, 1) ? dyn_cast<RefType>(in.resultTypes[0]) : nullptr;
  if (!ref || !ref.hasStaticShape() ||
      untiledStrides(in.op->getResultTypes()[0]) != computeStrides(ref.getShape())) {
    return emitError(in.location) << "Smalti supports Mosaic's " << in.name
                                  << " only to a static, row-major memref with no tiles";
  }
  in.take(kSegmentsAttr);
  in.takeIf("static_offsets", in.builder.getDenseI64ArrayAttr(0));
  in.takeIf("static_sizes", in.builder.getDenseI64ArrayAttr(ref.getShape()));
  in.takeIf("static_strides", in.builder.getDenseI64ArrayAttr(computeStrides(ref.getShape())));
  return in.build<ReinterpretOp>(in.operands, ref);
}

// Merges the chain of ops that the export writes for a smalti.annotate with several promises.
LogicalResult importAnnotate(OpImport& in) {
  Operation* inner = in.hasArity(1, 1) ? definedBy<AnnotateOp>(in.operands[0]) : nullptr;
  if (inner != nullptr) in.operands[0] = inner->getOperand(0);
  if (failed(importMapped(in))) return failure();
  for (const NamedAttribute promise :
       inner != nullptr ? inner->getAttrDictionary().getValue() : ArrayRef<NamedAttribute>())
    in.built->setAttr(promise.getName(), promise.getValue());
  return success();
}

// The export's form of a strided load with a mask.
LogicalResult importSelect(OpImport& in) {
  auto load = in.hasArity(3, 1) && in.operands[1] == in.operands[2]
                  ? in.operands[1].getDefiningOp<LoadOp>()
                  : nullptr;
  if (!load || !load.getStrides() || load.getMask() || load->getNumResults() != 1 ||
      in.op->getOperand(1).getNumUses() != 2 ||
      in.op->getOperand(1).getDefiningOp() != in.op->getPrevNode() ||
      in.context.core != CoreType::TensorCore ||
      in.operands[0].getType() != maskTypeOf(load.getType())) {
    return importUpstream(in);
  }
  load.getMaskMutable().assign(in.operands[0]);
  in.results = {load};
  return success();
}

LogicalResult importEraseLayout(OpImport& in) {
  if (!in.hasArity(1, 1)) return in.malformed();
  return in.build<SpaceCastOp>(in.operands, in.resultTypes);
}

LogicalResult importExtract(OpImport& in) {
  auto source = in.hasArity(2, 1) ? dyn_cast<VectorType>(in.operands[0].getType()) : nullptr;
  if (!source || source.getRank() != 1 || !in.operands[1].getType().isInteger(32))
    return importUpstream(in);
  in.takeIf("static_position", in.builder.getDenseI64ArrayAttr(ShapedType::kDynamic));
  VectorBuilder b(in);
  const Value gathered = GatherOp::create(b, source, in.operands[0],
                                          b.broadcast(in.operands[1], source.getShape()), 0);
  in.results = {b.extract(gathered, 0)};
  return success();
}

// On a SparseCore, every mask compresses or expands.
void takeSubcoreAccess(OpImport& in, ValueRange mask, NamedAttrList& into) {
  in.takeIf("sublane_stride", in.builder.getI32IntegerAttr(1));
  if (auto lanes = dyn_cast_or_null<DenseBoolArrayAttr>(in.attributes.get("sublane_mask"));
      lanes && !llvm::is_contained(lanes.asArrayRef(), false)) {
    in.take("sublane_mask");
  }
  auto type = mask.size() == 1 ? dyn_cast<VectorType>(mask[0].getType()) : nullptr;
  if (!type) return;
  into.set("compressed", in.builder.getUnitAttr());
  for (const StringRef key : {"expand_dim", "compress_dim"}) {
    auto axis = dyn_cast_or_null<IntegerAttr>(in.attributes.get(key));
    if (axis && axis.getValue() == type.getRank() - 1) in.take(key);
  }
}

// Drops an all-true `sublane_mask` operand, which gives the op its form before version 23.
LogicalResult takeSublaneMaskOperand(OpImport& in, bool isStore) {
  auto sizes = isStore ? in.take<DenseI32ArrayAttr>(kSegmentsAttr) : nullptr;
  if (isStore && (!sizes || sizes.size() != 5 || sizes[3] != 1)) return in.malformed();
  const int64_t position = std::ssize(in.operands) - 1 - (isStore ? sizes[4] : 0);
  if (position < 0 || position >= std::ssize(in.operands)) return in.malformed();
  auto constant = in.operands[position].getDefiningOp<arith::ConstantOp>();
  if (!constant || !constant.getValueAttr() || !matchPattern(constant.getValueAttr(), m_One())) {
    return emitError(in.location) << "Smalti supports Mosaic's " << in.name
                                  << " only with a `sublane_mask` that is a constant, all true";
  }
  in.operands.erase(in.operands.begin() + position);
  if (isStore) {
    in.attributes.set(kSegmentsAttr,
                      in.builder.getDenseI32ArrayAttr({sizes[0], sizes[1], sizes[2], sizes[4]}));
  }
  return success();
}

// In an untiled ref, a register's words are contiguous, whatever the ref's shape. Row `p` of the
// vector is part `p` of each word.
LogicalResult importUntiledAccess(OpImport& in, ArrayRef<ValueRange> groups, VectorType type) {
  const bool isStore = groups.size() == 4;
  const Value ref = groups[isStore ? 1 : 0][0];
  const auto rows = cast<RefType>(ref.getType());
  const ValueRange indices = groups[groups.size() - 2];
  if (!groups.back().empty() || !rows.hasStaticShape() || std::ssize(indices) != rows.getRank() ||
      untiledStrides(in.op->getOperand(isStore ? 1 : 0).getType()) !=
          computeStrides(rows.getShape())) {
    return emitError(in.location) << "Smalti does not support Mosaic's " << in.name
                                  << " of packed rows with a mask, or of a slice with no tiles";
  }
  VectorBuilder b(in);
  Value offset = b.integer(0);
  for (const auto [index, stride] : llvm::zip_equal(indices, computeStrides(rows.getShape())))
    offset = arith::AddIOp::create(b, offset, arith::MulIOp::create(b, index, b.integer(stride)));
  const Value flat = ReinterpretOp::create(
      b,
      RefType::get(b.getContext(), rows.getNumElements(), rows.getElementType(), rows.getSpace()),
      ref);
  if (isStore) {
    StoreOp::create(b, b.interleave(groups[0][0]), flat, offset, nullptr, nullptr);
  } else {
    const Value words = LoadOp::create(b, flatten(type), flat, offset, nullptr, nullptr);
    in.results = {b.deinterleave(words, type.getDimSize(0))};
  }
  return success();
}

// A load's operands are its ref, indices and mask. A store has its value before them.
LogicalResult importAccess(OpImport& in) {
  const bool isStore = in.name.contains("store");
  const bool endsInMask = in.name.contains("expand") || in.name.contains("compress");
  const bool isRegister = in.name == "tpu.load" || in.name == "tpu.store";
  if (isRegister && in.context.version >= kVersionWithSublaneMaskOperand &&
      failed(takeSublaneMaskOperand(in, isStore))) {
    return failure();
  }
  const size_t singles = isStore ? 2 : 1;
  SmallVector<ValueRange> groups;
  if (in.attributes.get(kSegmentsAttr)) {
    auto segments = in.takeSegments(singles + 2);
    if (failed(segments)) return failure();
    groups = std::move(*segments);
  } else {
    const size_t masks = endsInMask ? 1 : 0;
    if (in.operands.size() < singles + masks) return in.malformed();
    const ValueRange all = in.operands;
    for (size_t i = 0; i < singles; ++i) groups.push_back(all.slice(i, 1));
    groups.append({all.drop_front(singles).drop_back(masks), all.take_back(masks)});
  }
  in.takeIfFalse("nontemporal");
  NamedAttrList attributes;
  in.translate({"add", "add", Encoding::kFlag}, attributes);
  if (in.context.core == CoreType::VectorSubcore) takeSubcoreAccess(in, groups.back(), attributes);
  if (const auto strides = in.take<DenseI32ArrayAttr>("strides");
      strides && !llvm::all_of(strides.asArrayRef(), [](int32_t stride) { return stride == 1; })) {
    attributes.set("strides",
                   in.builder.getDenseI64ArrayAttr(SmallVector<int64_t>(strides.asArrayRef())));
  }
  if (isRegister && attributes.empty() && groups[0].size() == 1 &&
      groups[singles - 1].size() == 1 && untiledStrides(in.op->getOperand(singles - 1).getType()) &&
      in.resultTypes.size() == 2 - singles) {
    auto type = dyn_cast<VectorType>(isStore ? groups[0][0].getType() : in.resultTypes[0]);
    if (hasPackedRows(type)) return importUntiledAccess(in, groups, type);
  }
  return isStore ? in.buildSegmented<StoreOp>(groups, std::move(attributes))
                 : in.buildSegmented<LoadOp>(groups, std::move(attributes));
}

// Builds an op whose last groups are a core and a subcore, which older versions have as one number.
template <typename Op>
LogicalResult buildWithPeer(OpImport& in, SmallVector<ValueRange> groups, ValueRange semaphore,
                            const NamedAttrList& attributes) {
  ValueRange& core = groups[groups.size() - 2];
  std::array<Value, 2> parts;
  if (in.context.version < kVersionWithSubcores && core.size() == 1 && semaphore.size() == 1 &&
      core[0].getType().isInteger(32) && isa<RefType>(semaphore[0].getType()) &&
      ownerOf(semaphore[0]).value_or(in.context.core) == CoreType::VectorSubcore) {
    const Value each =
        arith::ConstantIntOp::create(in.builder, in.location, kSubcoresPerOldCore, 32);
    parts = {arith::DivSIOp::create(in.builder, in.location, core[0], each),
             arith::RemSIOp::create(in.builder, in.location, core[0], each)};
    core = parts[0];
    groups.back() = parts[1];
  }
  return in.buildSegmented<Op>(groups, attributes);
}

LogicalResult importSignal(OpImport& in) {
  const auto groups = in.takeSegments(5);
  if (failed(groups)) return failure();
  return buildWithPeer<SemaphoreSignalOp>(in, *groups, (*groups)[0], {});
}

LogicalResult importDma(OpImport& in) {
  const auto groups = in.takeSegments(7);
  if (failed(groups)) return failure();
  NamedAttrList attributes;
  in.translate({"priority", "priority", Encoding::kI32}, attributes);
  in.takeIfFalse("strict_ordering");
  if (in.name == "tpu.enqueue_dma")
    return buildWithPeer<DmaStartOp>(in, *groups, (*groups)[3], attributes);
  const auto onTarget = in.take<BoolAttr>("wait_target");
  if (!onTarget) return in.malformed();
  attributes.set("side", in.builder.getAttr<DmaSideAttr>(onTarget.getValue() ? DmaSide::Target
                                                                             : DmaSide::Source));
  return in.buildSegmented<DmaWaitOp>(*groups, attributes);
}

// This op always waits for its second ref. To wait for a send, JAX swaps the refs and passes one
// constant as both the device and the core.
LogicalResult importOldDmaWait(OpImport& in) {
  const auto groups = in.takeSegments(5);
  if (failed(groups)) return failure();
  in.takeIfFalse("strict_ordering");
  const auto [semaphore, other, awaited, device, core] =
      std::tie((*groups)[0], (*groups)[1], (*groups)[2], (*groups)[3], (*groups)[4]);
  const bool isSend = device.size() == 1 && llvm::equal(device, core) &&
                      device[0].getDefiningOp<arith::ConstantOp>();
  NamedAttrList attributes;
  attributes.set("side",
                 in.builder.getAttr<DmaSideAttr>(isSend ? DmaSide::Source : DmaSide::Target));
  if (isSend) {
    return in.buildSegmented<DmaWaitOp>({awaited, semaphore, other, {}, device, {}, {}},
                                        attributes);
  }
  return in.buildSegmented<DmaWaitOp>({other, {}, awaited, semaphore, device, core, {}},
                                      attributes);
}

// Mosaic's placeholders are a dollar, a letter for the kind of number, and the value's index.
std::string importFormat(StringRef text, size_t placeholders) {
  std::string format;
  for (size_t next = 0; !text.empty();) {
    StringRef rest = text.drop_front();
    const bool isUnsigned = rest.starts_with("u");
    if (isUnsigned || rest.starts_with("s") || rest.starts_with("f")) rest = rest.drop_front();
    if (text.front() == '$' && next < placeholders && rest.consume_front(std::to_string(next))) {
      format += isUnsigned ? "{u}" : "{}";
      text = rest;
      ++next;
    } else {
      format.append(text.front() == '{' || text.front() == '}' ? 2 : 1, text.front());
      text = text.drop_front();
    }
  }
  return format;
}

LogicalResult importLog(OpImport& in) {
  const auto tag = in.take<StringAttr>("tag");
  if (!tag) return in.malformed();
  const auto formatted = in.take<BoolAttr>("formatted");
  const size_t placeholders = formatted && formatted.getValue() ? in.operands.size() : 0;
  NamedAttrList attributes;
  attributes.set("format", in.builder.getStringAttr(importFormat(tag, placeholders)));
  return in.build<PrintOp>(in.operands, in.resultTypes, std::move(attributes));
}

LogicalResult importLogBuffer(OpImport& in) {
  auto ref = in.hasArity(1, 0) ? dyn_cast<RefType>(in.operands[0].getType()) : nullptr;
  if (!ref) return in.malformed();
  in.takeIf("shape", in.builder.getDenseI64ArrayAttr(ref.getShape()));
  NamedAttrList attributes;
  in.translate({"tag", "label"}, attributes);
  if (const auto mark = in.take<UnitAttr>("smalti.is_unsigned"))
    attributes.set("is_unsigned", mark);
  return in.build<PrintRefOp>(in.operands, {}, std::move(attributes));
}

constexpr std::pair<StringLiteral, ImportRule> kRules[] = {
    {"arith.cmpf", importCompare},
    {"arith.constant", importConstant},
    {"arith.index_cast", importIndexCast},
    {"arith.select", importSelect},
    {"arith.xori", importXor},
    {"memref.alloca", importAlloc},
    {"memref.load", importAccess},
    {"memref.reinterpret_cast", importReinterpret},
    {"memref.store", importAccess},
    {"tpu.alloca_union", importUnion},
    {"tpu.annotate", importAnnotate},
    {"tpu.compress_store_vreg", importAccess},
    {"tpu.enqueue_dma", importDma},
    {"tpu.erase_memref_layout", importEraseLayout},
    {"tpu.expand_load_vreg", importAccess},
    {"tpu.load", importAccess},
    {"tpu.log", importLog},
    {"tpu.log_buffer", importLogBuffer},
    {"tpu.matmul", importMatmul},
    {"tpu.reduce_index", importReduceIndex},
    {"tpu.reinterpret_cast", importReinterpret},
    {"tpu.reshape", importReshape},
    {"tpu.sem_alloc", importAlloc},
    {"tpu.sem_barrier", importBarrierSemaphore},
    {"tpu.sem_signal", importSignal},
    {"tpu.store", importAccess},
    {"tpu.strided_load", importAccess},
    {"tpu.strided_store", importAccess},
    {"tpu.vector_compress_store", importAccess},
    {"tpu.vector_expand_load", importAccess},
    {"tpu.vector_load", importAccess},
    {"tpu.vector_store", importAccess},
    {"tpu.wait_dma", importDma},
    {"tpu.wait_dma2", importOldDmaWait},
    {"tpu.weird", importWeird},
    {"vector.extract", importExtract},
    {"vector.from_elements", importPipelineStep},
    {"vector.load", importAccess},
    {"vector.store", importAccess},
};

}  // namespace

ImportRule findImportRule(StringRef name) {
  for (const auto& [key, rule] : kRules) {
    if (key == name) return rule;
  }
  if (const ImportRule rule = findSparseImportRule(name)) return rule;
  if (const ImportRule rule = findDecomposingRule(name)) return rule;
  if (mappingOfMosaicOp(name) != nullptr) return importMapped;
  return isSupportedUpstreamOp(name) ? importUpstream : nullptr;
}

}  // namespace smalti::mosaic
