// A rule for each of a SparseCore's ops that is not in the table of op_mappings.cc.
#include "llvm/ADT/StringSwitch.h"
#include "lowering/mosaic.h"
#include "lowering/op_importer.h"
#include "lowering/vector_builder.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

StringRef reductionKindOf(const OpImport& in) {
  return bodyOf(in.attributes.get("kind"), "reduction_kind").value_or("");
}

LogicalResult importBarrier(OpImport& in) {
  if (!in.hasArity(1, 0)) return in.malformed();
  if (matchPattern(in.operands[0], m_Zero())) return in.build<SubcoreBarrierOp>({}, {});
  return emitError(in.location) << "Smalti supports only barrier 0 of a SparseCore";
}

LogicalResult importScan(OpImport& in) {
  const auto kind = llvm::StringSwitch<std::optional<ScanKind>>(reductionKindOf(in))
                        .Case("sum", ScanKind::Add)
                        .Cases({"max", "maxf", "maxui"}, ScanKind::Max)
                        .Cases({"min", "minf", "minui"}, ScanKind::Min)
                        .Default(std::nullopt);
  if (!kind) return success();
  in.take("kind");
  auto result = in.resultTypes.size() == 1 ? dyn_cast<VectorType>(in.resultTypes[0]) : nullptr;
  if (!result) return in.malformed();
  if (auto axis = dyn_cast_or_null<IntegerAttr>(in.attributes.get("dimension"));
      axis && axis.getValue() == result.getRank() - 1) {
    in.take("dimension");
  }
  NamedAttrList attributes;
  attributes.set("kind", in.builder.getAttr<ScanKindAttr>(*kind));
  return in.build<ScanOp>(in.operands, result, attributes);
}

LogicalResult importAllReduce(OpImport& in) {
  const StringRef kind = reductionKindOf(in);
  if (kind != "sum" && kind != "find_first_set") return success();
  in.take("kind");
  in.takeIf("dim", in.builder.getI64IntegerAttr(0));
  NamedAttrList attributes;
  attributes.set("kind", in.builder.getAttr<MaskReductionAttr>(
                             kind == "sum" ? MaskReduction::Count : MaskReduction::First));
  return in.build<MaskReduceOp>(in.operands, in.resultTypes, attributes);
}

// In the dialect, the narrow vector's rank tells the format.
LogicalResult importLanes(OpImport& in) {
  const bool packs = in.name == "tpu.pack_subelements";
  if (!in.hasArity(packs ? 2 : 1, 1)) return in.malformed();
  auto narrow = dyn_cast<VectorType>(packs ? in.resultTypes[0] : in.operands[0].getType());
  if (!narrow) return in.malformed();
  const bool isByRows = hasPackedRows(narrow) &&
                        bodyOf(in.attributes.get("pack_format"), "pack_format") == "interleaved";
  const VectorType ours = isByRows ? flatten(narrow) : narrow;
  in.takeIf("pack_format", packFormatOf(ours));
  in.takeIf("positions", in.builder.getDenseI32ArrayAttr({0, 1}));
  in.takeIf("integer_extended", in.builder.getBoolAttr(true));
  NamedAttrList attributes;
  in.translate({"unsigned_integers", "is_unsigned", Encoding::kFlag}, attributes);
  in.translate({"index", "index", Encoding::kI32}, attributes);
  VectorBuilder b(in);
  if (!packs) {
    const Value source = isByRows ? b.interleave(in.operands[0]) : in.operands[0];
    return in.build<UnpackLanesOp>(source, in.resultTypes, attributes);
  }
  if (failed(in.build<PackLanesOp>(in.operands, ours, attributes))) return failure();
  if (isByRows) in.results = {b.deinterleave(in.results[0], narrow.getDimSize(0))};
  return success();
}

constexpr std::pair<StringLiteral, ImportRule> kSparseRules[] = {
    {"tpu.all_reduce", importAllReduce},     {"tpu.barrier", importBarrier},
    {"tpu.pack_subelements", importLanes},   {"tpu.scan", importScan},
    {"tpu.unpack_subelements", importLanes},
};

}  // namespace

ImportRule findSparseImportRule(StringRef name) {
  for (const auto& [key, rule] : kSparseRules) {
    if (key == name) return rule;
  }
  return nullptr;
}

}  // namespace smalti::mosaic
