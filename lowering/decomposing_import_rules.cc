// Ops that jaxlib defines and documents ahead of JAX's use of them, each built from other ops.
// Those whose result depends on a layout that the TPU compiler chooses have no rule.
#include "dialect/dialect.h"
#include "dialect/types.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "lowering/mosaic.h"
#include "lowering/vector_builder.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

// How many copies of its ops a rule may make.
constexpr int64_t kMostUnrolled = 4096;

// Null unless it is a vector that a kernel may hold.
VectorType asVector(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  const auto isSmall = [](int64_t size) { return size <= kMaxVectorElements; };
  const bool isPlain = vector && vector.getRank() > 0 && !vector.isScalable() &&
                       isSupportedScalar(vector.getElementType()) &&
                       llvm::all_of(vector.getShape(), isSmall);
  return isPlain ? vector : nullptr;
}

// Upstream's op of the same name, which rounds towards zero to an integer and to nearest to a
// float.
LogicalResult importConversion(OpImport& in) {
  if (!in.hasArity(1, 1)) return in.malformed();
  const StringRef mode = bodyOf(in.attributes.get("rounding_mode"), "rounding_mode").value_or("");
  const bool toInteger = in.name.starts_with("tpu.fpto");
  Value source = in.operands[0];
  if (toInteger && mode == "to_nearest_even")
    source = math::RoundEvenOp::create(in.builder, in.location, source);
  if (mode == "to_nearest_even" || (toInteger && mode == "towards_zero")) in.take("rounding_mode");
  return in.build(("arith." + in.name.split('.').second).str(), source, in.resultTypes);
}

LogicalResult importReduce(OpImport& in) {
  const VectorType source = in.hasArity(1, 1) ? asVector(in.operands[0].getType()) : nullptr;
  const VectorType result = source ? asVector(in.resultTypes[0]) : nullptr;
  const auto axes = in.take<DenseI64ArrayAttr>("dimensions");
  if (!result || !axes) return in.malformed();
  const Type element = source.getElementType();
  const bool isFloat = isa<FloatType>(element);
  using Kind = vector::CombiningKind;
  using Atomic = arith::AtomicRMWKind;
  using Choice = std::optional<std::pair<Kind, Atomic>>;
  const Choice kind =
      llvm::StringSwitch<Choice>(bodyOf(in.attributes.get("kind"), "reduction_kind").value_or(""))
          .Case("sum", {{Kind::ADD, isFloat ? Atomic::addf : Atomic::addi}})
          .Case(isFloat ? StringLiteral("maxf") : StringLiteral("maxsi"),
                isFloat ? Choice({Kind::MAXIMUMF, Atomic::maximumf})
                        : Choice({Kind::MAXSI, Atomic::maxs}))
          .Case(isFloat ? StringLiteral("minf") : StringLiteral("minsi"),
                isFloat ? Choice({Kind::MINIMUMF, Atomic::minimumf})
                        : Choice({Kind::MINSI, Atomic::mins}))
          .Default(std::nullopt);
  if (!kind) return success();
  in.take("kind");
  // A leading axis keeps the result a vector, whichever axes go.
  SmallVector<int64_t> shape = {1};
  SmallVector<int64_t> kept = {1};
  SmallVector<bool> reduced = {false};
  for (const auto [axis, size] : llvm::enumerate(source.getShape())) {
    shape.push_back(size);
    reduced.push_back(llvm::is_contained(axes.asArrayRef(), static_cast<int64_t>(axis)));
    if (!reduced.back()) kept.push_back(size);
  }
  VectorBuilder b(in);
  const Value start =
      b.broadcast(arith::getIdentityValue(kind->second, element, b, in.location), kept);
  const Value totals = vector::MultiDimReductionOp::create(b, b.reshape(in.operands[0], shape),
                                                           start, reduced, kind->first);
  in.results = {b.reshape(totals, result.getShape())};
  return success();
}

// Lane by lane, since each sees what the lanes before it have added.
LogicalResult importIndexedFetchAndAdd(OpImport& in) {
  const auto groups = in.takeSegments(4);
  if (failed(groups)) return failure();
  const auto [amounts, ref, indices, mask] =
      std::tie((*groups)[0], (*groups)[1], (*groups)[2], (*groups)[3]);
  const VectorType type = amounts.size() == 1 ? asVector(amounts[0].getType()) : nullptr;
  if (!type || ref.size() != 1 || mask.size() > 1 || type.getNumElements() > kMostUnrolled)
    return in.malformed();
  VectorBuilder b(in);
  const Value lanes =
      b.reshape(IotaOp::create(b, VectorType::get(type.getNumElements(), b.getI32Type()), 0),
                type.getShape());
  Value before;
  for (int64_t lane = 0; lane < type.getNumElements(); ++lane) {
    const Value isLane = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, lanes,
                                               b.broadcast(b.integer(lane), type.getShape()));
    const Value active = mask.empty() ? isLane : arith::AndIOp::create(b, isLane, mask[0]);
    const Value loaded = IndexedLoadOp::create(b, type, ref[0], indices, active);
    IndexedStoreOp::create(b, amounts[0], ref[0], indices, active, /*add=*/true);
    before = before ? arith::SelectOp::create(b, isLane, loaded, before) : loaded;
  }
  in.results = {before};
  return success();
}

LogicalResult importTrace(OpImport& in) {
  in.take("message");
  in.take("level");
  return in.build<ScopeOp>(in.operands, in.resultTypes);
}

Value iota(VectorBuilder& b, ArrayRef<int64_t> shape, int64_t axis) {
  return IotaOp::create(b, VectorType::get(shape, b.getI32Type()), axis);
}

Value isBelow(VectorBuilder& b, Value indices, int64_t limit) {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, indices,
                               b.broadcast(b.integer(limit), shapeOf(indices)));
}

// Undefined, as memory that nothing has written is.
Value undefinedMatrix(VectorBuilder& b, VectorType type) {
  const Value unwritten = AllocOp::create(
      b, RefType::get(b.getContext(), type.getShape(), type.getElementType(), MemorySpace::Vmem),
      "", nullptr);
  return LoadOp::create(b, type, unwritten, SmallVector<Value>(2, b.integer(0)), nullptr, nullptr);
}

LogicalResult importBroadcastInSublanes(OpImport& in) {
  const VectorType type = in.hasArity(1, 1) ? asVector(in.operands[0].getType()) : nullptr;
  const auto lane = in.take<IntegerAttr>("lane");
  if (!type || type.getRank() != 2 || !lane || !lane.getType().isInteger(32)) return in.malformed();
  VectorBuilder b(in);
  const ArrayRef<int64_t> shape = type.getShape();
  const Value lanes = arith::AddIOp::create(
      b, iota(b, shape, 0), b.broadcast(b.integer(lane.getValue().getSExtValue()), shape));
  const Value undefined = undefinedMatrix(b, type);  // For the rows whose lane does not exist.
  const Value gathered = GatherOp::create(b, type, in.operands[0], lanes, 1);
  in.results = {arith::SelectOp::create(b, isBelow(b, lanes, shape[1]), gathered, undefined)};
  return success();
}

// A register's mask is [sublanes, lanes] or [sublanes, lanes, parts of a word].
std::optional<SmallVector<int64_t>> shapeOfMask(Type type) {
  const VectorType mask = asVector(type);
  if (!mask || !mask.getElementType().isInteger(1) || mask.getRank() < 2 || mask.getRank() > 3)
    return std::nullopt;
  SmallVector<int64_t> shape(mask.getShape());
  shape.resize(3, 1);
  return shape;
}

LogicalResult importSubelementMask(OpImport& in) {
  const auto shape = in.hasArity(0, 1) ? shapeOfMask(in.resultTypes[0]) : std::nullopt;
  const auto from = in.take<IntegerAttr>("from");
  const auto to = in.take<IntegerAttr>("to");
  if (!shape || !from || !to) return in.malformed();
  const auto first = static_cast<int64_t>(from.getValue().getLimitedValue(kMaxVectorElements));
  const auto end = static_cast<int64_t>(to.getValue().getLimitedValue(kMaxVectorElements));
  VectorBuilder b(in);
  const Value parts = arith::AddIOp::create(
      b,
      arith::MulIOp::create(b, iota(b, *shape, 0), b.broadcast(b.integer(shape->back()), *shape)),
      iota(b, *shape, 2));
  Value mask = arith::XOrIOp::create(b, isBelow(b, parts, first), isBelow(b, parts, end));
  if (end < first)
    mask =
        arith::XOrIOp::create(b, mask, arith::ConstantOp::create(b, b.getOneAttr(mask.getType())));
  in.results = {b.reshape(mask, cast<VectorType>(in.resultTypes[0]).getShape())};
  return success();
}

LogicalResult importMaskCast(OpImport& in) {
  const auto from = in.hasArity(1, 1) ? shapeOfMask(in.operands[0].getType()) : std::nullopt;
  const auto to = from ? shapeOfMask(in.resultTypes[0]) : std::nullopt;
  if (!to) return in.malformed();
  VectorBuilder b(in);
  const int64_t words = (*from)[0] * (*from)[1] * std::min(from->back(), to->back());
  const int64_t merged = std::max<int64_t>(from->back() / to->back(), 1);
  const Value parts = b.reshape(in.operands[0], {words, merged});
  Value firsts = b.slice(parts, 1, 0, 1);
  if (merged > 1) {
    // Parts that become one must be equal.
    const Value junk =
        b.broadcast(undefinedMatrix(b, VectorType::get({1, 1}, b.getI32Type())), {words, 1});
    const Value undefined = arith::CmpIOp::create(b, arith::CmpIPredicate::ne, junk,
                                                  b.broadcast(b.integer(0), {words, 1}));
    const Value first = firsts;
    for (int64_t part = 1; part < merged; ++part) {
      const Value differs = arith::XOrIOp::create(b, first, b.slice(parts, 1, part, 1));
      firsts = arith::SelectOp::create(b, differs, undefined, firsts);
    }
  }
  const Value repeated =
      b.broadcast(firsts, {words, std::max<int64_t>(to->back() / from->back(), 1)});
  in.results = {b.reshape(repeated, cast<VectorType>(in.resultTypes[0]).getShape())};
  return success();
}

// An integer, or a list of them with `fallback` for each of `count` if there is none.
std::optional<SmallVector<int64_t>> takeSizes(OpImport& in, StringRef key, size_t count,
                                              int64_t fallback, int64_t least) {
  SmallVector<int64_t> sizes(count, fallback);
  if (const auto list = in.take<DenseI64ArrayAttr>(key)) {
    sizes.assign(list.asArrayRef().begin(), list.asArrayRef().end());
  } else if (const auto flags = in.take<DenseBoolArrayAttr>(key)) {
    sizes.assign(flags.asArrayRef().begin(), flags.asArrayRef().end());
  } else if (const auto one = in.take<IntegerAttr>(key)) {
    sizes = {static_cast<int64_t>(one.getValue().getLimitedValue(kMaxVectorElements))};
  }
  const auto isInRange = [&](int64_t size) { return size >= least && size <= 1 << 16; };
  if (sizes.size() == count && llvm::all_of(sizes, isInRange)) return sizes;
  return std::nullopt;
}

// For the input, the kernel and the output, the orders of axes that put them as [batch, space...,
// features], [space..., input features, output features], and as the input again.
std::optional<IntegerLists> takeConvolutionAxes(OpImport& in, int64_t rank) {
  StringRef text = bodyOf(in.take("dimension_numbers"), "conv_dimension_numbers").value_or("");
  IntegerLists orders(3, SmallVector<int64_t>(rank));
  for (auto [operand, order] : llvm::enumerate(orders)) {
    for (int64_t& axis : order) {
      if ((text = text.drop_until(llvm::isDigit)).consumeInteger(10, axis)) return std::nullopt;
    }
    if (!isPermutationVector(order)) return std::nullopt;
    std::rotate(order.begin() + (operand == 1 ? 0 : 1), order.begin() + 2, order.end());
  }
  return orders;
}

// A matmul for each group and each position of the window.
LogicalResult importConvolution(OpImport& in) {
  const VectorType type = in.hasArity(3, 1) ? asVector(in.resultTypes[0]) : nullptr;
  const auto hasSameType = [&](Value operand) {
    return asVector(operand.getType()) && asVector(operand.getType()).getRank() == type.getRank();
  };
  if (!type || type.getRank() < 2 || !llvm::all_of(in.operands, hasSameType)) return in.malformed();
  const int64_t spatial = type.getRank() - 2;
  const auto orders = takeConvolutionAxes(in, type.getRank());
  const auto strides = takeSizes(in, "window_strides", spatial, 1, 1);
  const auto padding = takeSizes(in, "padding", 2 * spatial, 0, -kMaxVectorElements);
  const auto inputDilation = takeSizes(in, "lhs_dilation", spatial, 1, 1);
  const auto dilation = takeSizes(in, "rhs_dilation", spatial, 1, 1);
  const auto reversed = takeSizes(in, "window_reversal", spatial, 0, 0);
  const auto featureGroups = takeSizes(in, "feature_group_count", 1, 1, 1);
  const auto batchGroups = takeSizes(in, "batch_group_count", 1, 1, 1);
  const Precision precision = in.takePrecision().value_or(Precision::Default);
  if (!orders || !strides || !padding || !inputDilation || !dilation || !reversed ||
      !featureGroups || !batchGroups) {
    return in.malformed();
  }
  VectorBuilder b(in);
  Value input = b.transpose(in.operands[0], (*orders)[0]);
  const Value kernel = b.transpose(in.operands[1], (*orders)[1]);
  const Value start = b.transpose(in.operands[2], (*orders)[2]);
  const SmallVector<int64_t> output = shapeOf(start);
  SmallVector<int64_t> window = shapeOf(kernel);
  const int64_t features = window.pop_back_val();
  const int64_t depth = window.pop_back_val();
  const int64_t groups = featureGroups->front() * batchGroups->front();
  const int64_t positions = computeProduct(window);
  if (features != output.back() || features % groups != 0 || positions * groups > kMostUnrolled)
    return in.malformed();
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const int64_t needed =
        (output[axis + 1] - 1) * (*strides)[axis] + (window[axis] - 1) * (*dilation)[axis] + 1;
    const int64_t low = (*padding)[2 * axis];
    const int64_t size = (shapeOf(input)[axis + 1] - 1) * (*inputDilation)[axis] + 1;
    input = b.pad(input, axis + 1, low, needed - low - size, (*inputDilation)[axis] - 1);
  }
  const int64_t rows = computeProduct(output) / features;
  const int64_t columns = features / groups;
  const Value matrices = b.reshape(kernel, {positions, depth, features});
  SmallVector<Value> parts;
  for (int64_t group = 0; group < groups; ++group) {
    Value own = b.slice(input, 0, group % batchGroups->front() * output[0], output[0]);
    own = b.slice(own, spatial + 1, group % featureGroups->front() * depth, depth);
    Value sums = b.slice(b.reshape(start, {rows, features}), 1, group * columns, columns);
    for (int64_t position = 0; position < positions; ++position) {
      Value seen = own;
      for (const auto [axis, index] :
           llvm::enumerate(delinearize(position, computeStrides(window)))) {
        const int64_t offset = (*reversed)[axis] != 0 ? window[axis] - 1 - index : index;
        seen =
            b.slice(seen, axis + 1, offset * (*dilation)[axis], output[axis + 1], (*strides)[axis]);
      }
      sums = MatmulOp::create(b, sums.getType(), b.reshape(seen, {rows, depth}),
                              b.slice(b.extract(matrices, position), 1, group * columns, columns),
                              sums, nullptr, nullptr, nullptr, nullptr, precision);
    }
    parts.push_back(sums);
  }
  in.results = {b.transpose(b.reshape(b.concatenate(parts, 1), output),
                            invertPermutationVector((*orders)[2]))};
  return success();
}

}  // namespace

ImportRule findDecomposingRule(StringRef name) {
  return llvm::StringSwitch<ImportRule>(name)
      .Case("tpu.broadcast_in_sublanes", importBroadcastInSublanes)
      .Case("tpu.conv", importConvolution)
      .Case("tpu.create_subelement_mask", importSubelementMask)
      .Case("tpu.mask_cast", importMaskCast)
      .Case("tpu.trace", importTrace)
      .Cases({"tpu.extf", "tpu.truncf", "tpu.fptosi", "tpu.fptoui", "tpu.sitofp", "tpu.uitofp"},
             importConversion)
      .Case("tpu.reduce", importReduce)
      .Case("tpu.vector_load_store_idx_add", importIndexedFetchAndAdd)
      .Default(nullptr);
}

}  // namespace smalti::mosaic
