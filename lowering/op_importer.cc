#include "lowering/op_importer.h"

#include "lowering/mosaic.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace smalti::mosaic {

namespace {

// The dialect's loops cannot carry refs. One that never changes is used from outside instead.
void dropCarriedRefs(OpImport& in) {
  constexpr unsigned kBounds = 3;
  Operation* loop = in.built;
  const unsigned count = loop->getNumResults();
  if (llvm::none_of(in.resultTypes, llvm::IsaPred<RefType>) || loop->getNumRegions() != 1 ||
      loop->getRegion(0).empty())
    return;
  Block& body = loop->getRegion(0).front();
  if (loop->getNumOperands() != kBounds + count || body.getNumArguments() != 1 + count ||
      body.empty() || body.back().getNumOperands() != count) {
    return;
  }
  const auto initial = [&](Value value) {
    const auto argument = dyn_cast<BlockArgument>(value);
    const bool isCarried = argument && argument.getOwner() == &body && argument.getArgNumber() > 0;
    return isCarried ? loop->getOperand(kBounds + argument.getArgNumber() - 1) : value;
  };
  SmallVector<unsigned> refs;
  SmallVector<Type> kept;
  for (const auto [index, type] : llvm::enumerate(in.resultTypes)) {
    if (!isa<RefType>(type)) {
      kept.push_back(type);
      continue;
    }
    if (initial(body.back().getOperand(index)) != loop->getOperand(kBounds + index)) return;
    refs.push_back(index);
  }
  for (const unsigned index : llvm::reverse(refs)) {
    in.results[index] = loop->getOperand(kBounds + index);
    body.getArgument(1 + index).replaceAllUsesWith(in.results[index]);
    body.eraseArgument(1 + index);
    body.back().eraseOperand(index);
    loop->eraseOperand(kBounds + index);
  }
  OperationState state(in.location, loop->getName(), loop->getOperands(), kept, loop->getAttrs());
  state.addRegion()->takeBody(loop->getRegion(0));
  in.built = in.builder.create(state);
  auto next = in.built->result_begin();
  for (Value& result : in.results) {
    if (result.getDefiningOp() == loop) result = *next++;
  }
  loop->erase();
}

}  // namespace

LogicalResult refuseAttributes(ArrayRef<NamedAttribute> attributes, StringRef owner,
                               Location location) {
  if (attributes.empty()) return success();
  std::string value;
  llvm::raw_string_ostream(value) << attributes.front().getValue();
  return emitError(location) << "Smalti does not support `"
                             << attributes.front().getName().getValue()
                             << "` = " << value.substr(0, 200) << " on Mosaic's " << owner;
}

OpImport::OpImport(Operation* op, Location location, OpBuilder& builder)
    : op(op),
      name(op->getName().getStringRef()),
      location(location),
      builder(builder),
      attributes(op->getAttrDictionary()) {
  name.consume_front(kOpPrefix);
}

void OpImport::takeIf(StringRef key, Attribute value) {
  if (attributes.get(key) == value) attributes.erase(key);
}

std::optional<Precision> OpImport::takePrecision() {
  const StringRef given = bodyOf(attributes.get("precision"), "contract_precision").value_or("");
  const auto precision = symbolizePrecision(llvm::find(kPrecisions, given) - kPrecisions.begin());
  if (precision) take("precision");
  return precision;
}

void OpImport::translate(const AttrMapping& attribute, NamedAttrList& into) {
  const Attribute theirs = attributes.get(attribute.mosaicName);
  if (!theirs) return;
  const FailureOr<Attribute> ours = decode(theirs, attribute.encoding);
  if (failed(ours)) return;
  attributes.erase(attribute.mosaicName);
  if (*ours) into.set(attribute.name, *ours);
}

FailureOr<SmallVector<ValueRange>> OpImport::takeSegments(size_t count) {
  const auto sizes = take<DenseI32ArrayAttr>(kSegmentsAttr);
  if (!sizes || sizes.asArrayRef().size() > count) return malformed();
  SmallVector<ValueRange> groups;
  ValueRange rest = operands;
  for (const int32_t size : sizes.asArrayRef()) {
    if (size < 0 || size > std::ssize(rest)) return malformed();
    groups.push_back(rest.take_front(size));
    rest = rest.drop_front(size);
  }
  if (!rest.empty()) return malformed();
  groups.resize(count);
  return groups;
}

LogicalResult OpImport::build(StringRef opName, ValueRange newOperands, TypeRange types,
                              NamedAttrList newAttributes) {
  OperationState state(location, opName);
  // Creating the op would silently drop an attribute of the wrong kind.
  if (failed(state.name.verifyInherentAttrs(
          newAttributes, [&] { return emitError(location) << "in Mosaic's " << name << ", "; }))) {
    return failure();
  }
  state.addOperands(newOperands);
  state.addTypes(types);
  state.attributes = std::move(newAttributes);
  if (!state.name.hasTrait<OpTrait::ZeroRegions>()) {
    for (unsigned i = 0; i < op->getNumRegions(); ++i) state.addRegion();
  }
  built = builder.create(state);
  results = built->getResults();
  return success();
}

LogicalResult OpImport::buildSegmented(StringRef opName, ArrayRef<ValueRange> groups,
                                       NamedAttrList newAttributes) {
  SmallVector<Value> all;
  SmallVector<int32_t> sizes;
  for (const ValueRange group : groups) {
    llvm::append_range(all, group);
    sizes.push_back(group.size());
  }
  newAttributes.set(kSegmentsAttr, builder.getDenseI32ArrayAttr(sizes));
  return build(opName, all, resultTypes, std::move(newAttributes));
}

LogicalResult OpImport::malformed() const {
  return emitError(location) << "Mosaic's " << name << " is malformed";
}

FailureOr<SmallVector<Value>> OpImporter::importFunction(Block& body, ValueRange arguments,
                                                         OpBuilder& builder, Location fallback) {
  if (body.empty() || body.back().getName().getStringRef() != "stable_mosaic.func.return") {
    return emitError(fallback) << "a Mosaic function does not end in a return";
  }
  values.clear();
  for (auto [from, to] : llvm::zip_equal(body.getArguments(), arguments)) values[from] = to;
  for (Operation& op : llvm::drop_end(body)) {
    if (failed(importOp(&op, builder, fallback))) return failure();
  }
  OpImport last(&body.back(), fallback, builder);
  if (failed(importOperandsAndTypes(last)) ||
      failed(refuseAttributes(last.attributes, last.name, fallback))) {
    return failure();
  }
  return std::move(last.operands);
}

LogicalResult OpImporter::importOperandsAndTypes(OpImport& in) {
  if (in.op->getNumSuccessors() != 0 || in.op->getPropertiesAsAttribute()) return in.malformed();
  for (const Value operand : in.op->getOperands()) {
    if (!in.operands.emplace_back(values.lookup(operand))) return in.malformed();
  }
  for (const Type type : in.op->getResultTypes()) {
    Type& ours = types[type];
    if (!ours && !(ours = importType(type, in.location))) return failure();
    in.resultTypes.push_back(ours);
  }
  return success();
}

LogicalResult OpImporter::importOp(Operation* op, OpBuilder& builder, Location fallback) {
  OpImport in(op, locations.import(op->getLoc(), fallback), builder);
  in.context = context;
  ImportRule& cached = rules[op->getName()];
  if (cached == nullptr && op->getName().getStringRef() != in.name)
    cached = findImportRule(in.name);
  const ImportRule rule = cached;
  if (rule == nullptr)
    return emitError(in.location) << "Smalti does not support Mosaic's " << in.name;
  if (failed(importOperandsAndTypes(in)) || failed(rule(in)) ||
      failed(refuseAttributes(in.attributes, in.name, in.location))) {
    return failure();
  }
  if (!llvm::equal(ValueRange(in.results).getTypes(), in.resultTypes) ||
      op->getNumRegions() != (in.built != nullptr ? in.built->getNumRegions() : 0)) {
    return in.malformed();
  }
  for (auto [index, region] : llvm::enumerate(op->getRegions())) {
    if (failed(importRegion(region, in.built->getRegion(index), in))) return failure();
  }
  if (isa_and_nonnull<scf::ForOp>(in.built)) dropCarriedRefs(in);
  for (auto [from, to] : llvm::zip_equal(op->getResults(), in.results)) values[from] = to;
  return success();
}

LogicalResult OpImporter::importRegion(Region& from, Region& to, const OpImport& parent) {
  if (from.empty()) return success();
  if (!from.hasOneBlock()) return parent.malformed();
  Block& block = to.emplaceBlock();
  for (const BlockArgument argument : from.getArguments()) {
    const Type type = importType(argument.getType(), parent.location);
    if (!type) return failure();
    values[argument] = block.addArgument(type, parent.location);
  }
  OpBuilder builder = OpBuilder::atBlockEnd(&block);
  for (Operation& op : from.front()) {
    if (failed(importOp(&op, builder, parent.location))) return failure();
  }
  return success();
}

}  // namespace smalti::mosaic
