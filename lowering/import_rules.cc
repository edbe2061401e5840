// A rule for each of Mosaic's ops that is not simply a twin of ours.
#include "dialect/supported.h"
#include "lowering/mosaic.h"
#include "lowering/op_importer.h"
#include "lowering/vector_builder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

Operation* definedBy(Value value, StringRef name) {
  Operation* op = value.getDefiningOp();
  const bool matches = op != nullptr && op->getName().getStringRef() == name;
  return matches && op->getNumOperands() > 0 ? op : nullptr;
}

LogicalResult importTwin(Incoming& in) {
  const Twin* twin = twinOfMosaicOp(in.name);
  NamedAttrList attributes;
  for (const TwinAttr& attribute : twin->attributes) {
    if (!attribute.theirs.empty()) in.translate(attribute, attributes);
  }
  // A missing attribute of ours would be a poorer message than the one of theirs that is left.
  if (failed(refuseAttributes(in.attributes, in.name, in.location))) return failure();
  return in.build(twin->ours, in.operands, in.resultTypes, std::move(attributes));
}

LogicalResult importUpstream(Incoming& in) {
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

LogicalResult importConstant(Incoming& in) {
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
LogicalResult importCompare(Incoming& in) {
  auto predicate = [&](arith::CmpFPredicate value) {
    return in.builder.getI64IntegerAttr(static_cast<int64_t>(value));
  };
  if (in.attributes.get("predicate") == predicate(arith::CmpFPredicate::ONE)) {
    in.attributes.set("predicate", predicate(arith::CmpFPredicate::UNE));
  }
  return importUpstream(in);
}

LogicalResult importIndexCast(Incoming& in) {
  if (!in.hasArity(1, 1)) return in.malformed();
  if (in.operands[0].getType() == in.resultTypes[0]) {
    in.results = in.operands;
    return success();
  }
  const bool widens = in.resultTypes[0].isInteger(32);
  return in.build(widens ? "arith.extsi" : "arith.trunci", in.operands, in.resultTypes);
}

LogicalResult importWeird(Incoming& in) {
  if (!in.hasArity(1, 1) || in.resultTypes[0] != maskTypeOf(in.operands[0].getType())) {
    return in.malformed();
  }
  if (failed(in.build("math.isfinite", in.operands, in.resultTypes))) return failure();
  const Value allTrue =
      arith::ConstantOp::create(in.builder, in.location, in.builder.getOneAttr(in.resultTypes[0]));
  return in.build("arith.xori", {in.results[0], allTrue}, in.resultTypes);
}

// JAX's isfinite is the negation of `weird`, which importWeird has already negated.
LogicalResult importXor(Incoming& in) {
  auto isTrue = [](Value value) {
    auto constant = value.getDefiningOp<arith::ConstantOp>();
    return constant && constant->getNumOperands() == 0 && constant.getValueAttr() &&
           mlir::detail::constant_int_predicate_matcher{[](const APInt& n) {
             return n.isAllOnes();
           }}.match(constant.getValueAttr());
  };
  Operation* inner = in.hasArity(2, 1) ? definedBy(in.operands[0], "arith.xori") : nullptr;
  if (inner == nullptr || !definedBy(inner->getOperand(0), "math.isfinite") ||
      !isTrue(inner->getOperands().back()) || !isTrue(in.operands[1])) {
    return importUpstream(in);
  }
  in.results = {inner->getOperand(0)};
  return success();
}

// Along the last axis of a mask that has no other to speak of.
LogicalResult importFindFirstSet(Incoming& in, Attribute axis) {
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
LogicalResult importReduceIndex(Incoming& in) {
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
    return in.build("smalti.arg_reduce", in.operands, result, attributes);
  }
  if (source.getRank() == 1) {  // The dialect has no vectors of rank 0.
    attributes.set("axis", in.builder.getI64IntegerAttr(1));
    const Value row = VectorBuilder(in).reshape(in.operands[0], {1, source.getNumElements()});
    return in.build("smalti.arg_reduce", row, result, attributes);
  }
  const VectorType reduced = VectorType::Builder(result).dropDim(axis.getInt());
  if (failed(in.build("smalti.arg_reduce", in.operands, reduced, attributes))) return failure();
  return in.build("vector.shape_cast", in.results[0], result);
}

LogicalResult importReshape(Incoming& in) {
  if (!in.hasArity(1, 1)) return in.malformed();
  Operation* inner = definedBy(in.operands[0], "vector.shape_cast");
  if (inner == nullptr || inner->getOperand(0).getType() != in.resultTypes[0]) {
    return in.build("vector.shape_cast", in.operands, in.resultTypes);
  }
  in.results = {inner->getOperand(0)};
  return success();
}

// Takes the axes only if the rest of the attribute is what they imply.
void takeMatmulAxes(Incoming& in, NamedAttrList& into) {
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

LogicalResult importMatmul(Incoming& in) {
  NamedAttrList attributes;
  takeMatmulAxes(in, attributes);
  in.takeIfFalse("transpose_lhs");
  in.takeIfFalse("transpose_rhs");
  in.translate({"transpose_lhs_hint", "fuse_transposed_lhs", Encoding::kFlag}, attributes);
  if (const std::optional<Precision> precision = in.takePrecision())
    attributes.set("precision", in.builder.getAttr<PrecisionAttr>(*precision));
  return in.build("smalti.matmul", in.operands, in.resultTypes, std::move(attributes));
}

NamedAttrList ownerOfResult(const Incoming& in) {
  NamedAttrList attributes;
  const auto owner =
      in.resultTypes.empty() ? std::nullopt : importOwner(in.op->getResultTypes()[0]);
  if (owner && owner != in.setting.core) {
    attributes.set("owner", in.builder.getStringAttr(stringifyCoreType(*owner)));
  }
  return attributes;
}

LogicalResult importBarrierSemaphore(Incoming& in) {
  return in.build("smalti.barrier_semaphore", in.operands, in.resultTypes, ownerOfResult(in));
}

// JAX's names here are a primitive's, and end in a colon. Any other is the author's.
StringRef nameOfAllocation(const Incoming& in) {
  const auto named = dyn_cast<NameLoc>(in.op->getLoc());
  return named && !named.getName().getValue().ends_with(":") ? named.getName().getValue() : "";
}

LogicalResult importAlloc(Incoming& in) {
  in.takeIf(kSegmentsAttr, in.builder.getDenseI32ArrayAttr({0, 0}));
  NamedAttrList attributes = ownerOfResult(in);
  attributes.set("name", in.builder.getStringAttr(nameOfAllocation(in)));
  return in.build("smalti.alloc", in.operands, in.resultTypes, std::move(attributes));
}

LogicalResult importUnion(Incoming& in) {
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
LogicalResult importReinterpret(Incoming& in) {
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
  return in.build("smalti.reinterpret", in.operands, ref);
}

// The export writes one op for each promise that must stand alone.
LogicalResult importAnnotate(Incoming& in) {
  Operation* inner = in.hasArity(1, 1) ? definedBy(in.operands[0], "smalti.annotate") : nullptr;
  if (inner != nullptr) in.operands[0] = inner->getOperand(0);
  if (failed(importTwin(in))) return failure();
  for (const NamedAttribute promise :
       inner != nullptr ? inner->getAttrDictionary().getValue() : ArrayRef<NamedAttribute>())
    in.built->setAttr(promise.getName(), promise.getValue());
  return success();
}

// The export's form of a strided load with a mask.
LogicalResult importSelect(Incoming& in) {
  auto load = in.hasArity(3, 1) && in.operands[1] == in.operands[2]
                  ? in.operands[1].getDefiningOp<LoadOp>()
                  : nullptr;
  if (!load || !load.getStrides() || load.getMask() || load->getNumResults() != 1 ||
      in.op->getOperand(1).getNumUses() != 2 ||
      in.op->getOperand(1).getDefiningOp() != in.op->getPrevNode() ||
      in.setting.core != CoreType::TensorCore ||
      in.operands[0].getType() != maskTypeOf(load.getType())) {
    return importUpstream(in);
  }
  load.getMaskMutable().assign(in.operands[0]);
  in.results = {load};
  return success();
}

LogicalResult importEraseLayout(Incoming& in) {
  if (!in.hasArity(1, 1)) return in.malformed();
  return in.build("smalti.space_cast", in.operands, in.resultTypes);
}

LogicalResult importExtract(Incoming& in) {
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
void takeSubcoreAccess(Incoming& in, ValueRange mask, NamedAttrList& into) {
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

// It becomes the attribute that it used to be, as in jaxlib's own downgrade.
LogicalResult takeSublaneMaskOperand(Incoming& in, bool isStore) {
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

// With no tiles, a register's words follow one another in memory, whatever the ref's rows are. Row
// `p` of the vector is part `p` of each word.
LogicalResult importUntiledAccess(Incoming& in, ArrayRef<ValueRange> groups, VectorType type) {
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
LogicalResult importAccess(Incoming& in) {
  const bool isStore = in.name.contains("store");
  const bool endsInMask = in.name.contains("expand") || in.name.contains("compress");
  const bool isRegister = in.name == "tpu.load" || in.name == "tpu.store";
  if (isRegister && in.setting.version >= kVersionWithSublaneMaskOperand &&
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
  if (in.setting.core == CoreType::VectorSubcore) takeSubcoreAccess(in, groups.back(), attributes);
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
  return in.buildSegmented(isStore ? "smalti.store" : "smalti.load", groups, std::move(attributes));
}

// Builds an op whose last groups are a core and a subcore, which older versions have as one number.
LogicalResult buildAddressed(Incoming& in, StringRef name, SmallVector<ValueRange> groups,
                             ValueRange semaphore, const NamedAttrList& attributes) {
  ValueRange& core = groups[groups.size() - 2];
  std::array<Value, 2> parts;
  if (in.setting.version < kVersionWithSubcores && core.size() == 1 && semaphore.size() == 1 &&
      core[0].getType().isInteger(32) && isa<RefType>(semaphore[0].getType()) &&
      ownerOf(semaphore[0]).value_or(in.setting.core) == CoreType::VectorSubcore) {
    const Value each =
        arith::ConstantIntOp::create(in.builder, in.location, kSubcoresPerOldCore, 32);
    parts = {arith::DivSIOp::create(in.builder, in.location, core[0], each),
             arith::RemSIOp::create(in.builder, in.location, core[0], each)};
    core = parts[0];
    groups.back() = parts[1];
  }
  return in.buildSegmented(name, groups, attributes);
}

LogicalResult importSignal(Incoming& in) {
  const auto groups = in.takeSegments(5);
  if (failed(groups)) return failure();
  return buildAddressed(in, "smalti.semaphore_signal", *groups, (*groups)[0], {});
}

LogicalResult importDma(Incoming& in) {
  const auto groups = in.takeSegments(7);
  if (failed(groups)) return failure();
  NamedAttrList attributes;
  in.translate({"priority", "priority", Encoding::kI32}, attributes);
  in.takeIfFalse("strict_ordering");
  if (in.name == "tpu.enqueue_dma")
    return buildAddressed(in, "smalti.dma_start", *groups, (*groups)[3], attributes);
  const auto onTarget = in.take<BoolAttr>("wait_target");
  if (!onTarget) return in.malformed();
  attributes.set("side", in.builder.getAttr<DmaSideAttr>(onTarget.getValue() ? DmaSide::Target
                                                                             : DmaSide::Source));
  return in.buildSegmented("smalti.dma_wait", *groups, attributes);
}

// This op always waits for its second ref. To wait for a send, JAX swaps the refs and passes one
// constant as both the device and the core.
LogicalResult importOldDmaWait(Incoming& in) {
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
    return in.buildSegmented("smalti.dma_wait", {awaited, semaphore, other, {}, device, {}, {}},
                             attributes);
  }
  return in.buildSegmented("smalti.dma_wait", {other, {}, awaited, semaphore, device, core, {}},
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

LogicalResult importLog(Incoming& in) {
  const auto tag = in.take<StringAttr>("tag");
  if (!tag) return in.malformed();
  const auto formatted = in.take<BoolAttr>("formatted");
  const size_t placeholders = formatted && formatted.getValue() ? in.operands.size() : 0;
  NamedAttrList attributes;
  attributes.set("format", in.builder.getStringAttr(importFormat(tag, placeholders)));
  return in.build("smalti.print", in.operands, in.resultTypes, std::move(attributes));
}

LogicalResult importLogBuffer(Incoming& in) {
  auto ref = in.hasArity(1, 0) ? dyn_cast<RefType>(in.operands[0].getType()) : nullptr;
  if (!ref) return in.malformed();
  in.takeIf("shape", in.builder.getDenseI64ArrayAttr(ref.getShape()));
  NamedAttrList attributes;
  in.translate({"tag", "label"}, attributes);
  return in.build("smalti.print_ref", in.operands, {}, std::move(attributes));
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
  if (twinOfMosaicOp(name) != nullptr) return importTwin;
  return isSupportedUpstreamOp(name) ? importUpstream : nullptr;
}

}  // namespace smalti::mosaic
