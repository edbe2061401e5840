// The part of OpExporter that writes a SparseCore's ops.
#include "lowering/mosaic.h"
#include "lowering/op_exporter.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

bool wantsLayoutPasses(Operation* op) {
  const DictionaryAttr hints = op->getParentOfType<KernelOp>().getHintsAttr();
  return !hints || hints.get("needs_layout_passes") != BoolAttr::get(op->getContext(), false);
}

}  // namespace

// `operands` are the value, if it is a store, and the ref.
Operation* OpExporter::convertSubcoreAccess(Operation* op, Values operands, ValueRange at,
                                            Value mask, VectorType type) {
  auto store = dyn_cast<StoreOp>(op);
  NamedAttrList attributes;
  if (store) attributes.set("add", builder.getBoolAttr(store.getAdd()));
  SmallVector<Values> groups;
  for (const Value operand : operands) groups.push_back({operand});
  groups.append({indices(at), lookupAll(mask)});
  const auto emitUnsegmented = [&](StringRef name) {
    operands.append(groups[groups.size() - 2]);
    operands.append(groups.back());
    return emit(name, operands, op->getResultTypes(), attributes);
  };
  const bool isRegister = !wantsLayoutPasses(op);
  if (version <= kLastVersionOfOlderOps || (!mask && !isRegister)) {
    attributes.set("strides", builder.getDenseI32ArrayAttr({}));
    return emitSegmented(store ? "tpu.vector_store" : "tpu.vector_load", groups,
                         op->getResultTypes(), attributes);
  }
  if (mask && isRegister) {
    return emitUnsegmented(store ? "tpu.compress_store_vreg" : "tpu.expand_load_vreg");
  }
  if (mask) {
    attributes.set(store ? "compress_dim" : "expand_dim",
                   builder.getI32IntegerAttr(type.getRank() - 1));
    return emitUnsegmented(store ? "tpu.vector_compress_store" : "tpu.vector_expand_load");
  }
  const int64_t lanes = llvm::divideCeil(type.getNumElements() * type.getElementTypeBitWidth(), 32);
  if (version < kVersionWithSublaneMaskOperand) {
    attributes.set("sublane_mask", builder.getDenseBoolArrayAttr(SmallVector<bool>(lanes, true)));
  } else {
    const Values all = {constant(builder.getOneAttr(VectorType::get(lanes, builder.getI1Type())))};
    if (store) groups.emplace_back();
    groups[operands.size() + 1] = all;
  }
  return store ? emitSegmented("tpu.store", groups, {}, attributes) : emitUnsegmented("tpu.load");
}

Operation* OpExporter::convert(SubcoreBarrierOp /*op*/) {
  return emit("tpu.barrier", constant(builder.getIndexAttr(0)), {});
}

Operation* OpExporter::convert(ScanOp op) {
  std::string kind = op.getKind() == ScanKind::Add ? "sum" : stringifyScanKind(op.getKind()).str();
  NamedAttrList attributes;
  if (version > kLastVersionOfOlderOps) {
    attributes.set("dimension", builder.getI64IntegerAttr(op.getType().getRank() - 1));
    if (op.getKind() != ScanKind::Add)
      kind += isa<FloatType>(op.getType().getElementType()) ? "f" : "ui";
  }
  attributes.set("kind", makeAttr(op.getContext(), "reduction_kind", kind));
  return emitLike(op, "tpu.scan", attributes);
}

Operation* OpExporter::convert(MaskReduceOp op) {
  const char* kind = op.getKind() == MaskReduction::Count ? "sum" : "find_first_set";
  if (op.getKind() == MaskReduction::First && version >= kVersionWithUnions &&
      wantsLayoutPasses(op)) {
    const VectorType one = VectorType::get(1, builder.getI32Type());
    Operation* first = emit("tpu.reduce_index", lookup(op.getMask()), one,
                            {{"axis", builder.getI32IntegerAttr(0)},
                             {"kind", makeAttr(op.getContext(), "reduction_kind", kind)}});
    return op.getType() == one ? first
                               : emit("vector.broadcast", first->getResults(), op.getType());
  }
  return emitLike(op, "tpu.all_reduce",
                  {{"dim", builder.getI64IntegerAttr(0)},
                   {"kind", makeAttr(op.getContext(), "reduction_kind", kind)}});
}

Operation* OpExporter::convert(PackLanesOp op) {
  return emitLike(op, "tpu.pack_subelements",
                  {{"positions", builder.getDenseI32ArrayAttr({0, 1})},
                   {"pack_format", packFormatOf(op.getType())},
                   {"unsigned_integers", builder.getBoolAttr(op.getIsUnsigned())}});
}

Operation* OpExporter::convert(UnpackLanesOp op) {
  return emitLike(op, "tpu.unpack_subelements",
                  {{"index", builder.getI32IntegerAttr(op.getIndex())},
                   {"pack_format", packFormatOf(op.getSource().getType())},
                   {"unsigned_integers", builder.getBoolAttr(op.getIsUnsigned())}});
}

}  // namespace smalti::mosaic
