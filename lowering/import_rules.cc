// A rule for each of Mosaic's ops that is not simply a twin of ours.
#include "dialect/supported.h"
#include "llvm/ADT/StringSwitch.h"
#include "lowering/mosaic.h"
#include "lowering/op_importer.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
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
  if (attributes.get(kIndependentAttrName)) {
    in.translate({kIndependentUnrollAttr, kUnrollAttrName}, attributes);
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

// Mosaic may keep the reduced axis, and then reshapes it away.
LogicalResult importReduceIndex(Incoming& in) {
  NamedAttrList attributes;
  in.translate({"axis", "axis", Encoding::kI32}, attributes);
  const std::optional<StringRef> kind = bodyOf(in.attributes.get("kind"), "reduction_kind");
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
  const auto precision =
      llvm::StringSwitch<std::optional<Precision>>(
          bodyOf(in.attributes.get("precision"), "contract_precision").value_or(""))
          .Case("bf16", Precision::Default)
          .Case("bf16x3", Precision::High)
          .Case("fp32", Precision::Highest)
          .Default(std::nullopt);
  if (precision) {
    in.take("precision");
    attributes.set("precision", in.builder.getAttr<PrecisionAttr>(*precision));
  }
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

LogicalResult importAlloc(Incoming& in) {
  in.takeIf(kSegmentsAttr, in.builder.getDenseI32ArrayAttr({0, 0}));
  NamedAttrList attributes = ownerOfResult(in);
  // JAX's names here are a primitive's, and end in a colon. Any other is from our exporter.
  const auto named = dyn_cast<NameLoc>(in.op->getLoc());
  const bool hasName = named && !named.getName().getValue().ends_with(":");
  attributes.set("name", hasName ? named.getName() : in.builder.getStringAttr(""));
  return in.build("smalti.alloc", in.operands, in.resultTypes, std::move(attributes));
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

// A load's operands are its ref, indices and mask. A store has its value before them.
LogicalResult importAccess(Incoming& in) {
  const bool isStore = in.name.contains("store");
  const bool endsInMask = in.name.contains("expand") || in.name.contains("compress");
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
    {"arith.xori", importXor},
    {"memref.alloca", importAlloc},
    {"memref.load", importAccess},
    {"memref.store", importAccess},
    {"tpu.compress_store_vreg", importAccess},
    {"tpu.enqueue_dma", importDma},
    {"tpu.expand_load_vreg", importAccess},
    {"tpu.load", importAccess},
    {"tpu.log", importLog},
    {"tpu.log_buffer", importLogBuffer},
    {"tpu.matmul", importMatmul},
    {"tpu.reduce_index", importReduceIndex},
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
    {"vector.load", importAccess},
    {"vector.store", importAccess},
};

}  // namespace

ImportRule findImportRule(StringRef name) {
  for (const auto& [key, rule] : kRules) {
    if (key == name) return rule;
  }
  if (const ImportRule rule = findSparseImportRule(name)) return rule;
  if (twinOfMosaicOp(name) != nullptr) return importTwin;
  return isSupportedUpstreamOp(name) ? importUpstream : nullptr;
}

}  // namespace smalti::mosaic
