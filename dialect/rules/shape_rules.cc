// Ops that move a vector's elements: reshapes, gathers and rolls.
#include <algorithm>

#include "dialect/dialect.h"
#include "dialect/rules/names.h"
#include "dialect/rules/rule.h"
#include "dialect/rules/tiling.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace smalti::rules {
namespace {

using enum Confidence;

// Whether a vector's last axis surely lies along the lanes. One that a reduction or a reshape has
// left as a column takes a new last axis for nothing, and one that repeats a scalar is folded.
bool liesAlongLanes(Value vector) {
  constexpr size_t kMostVisited = 256;
  llvm::SetVector<Value> values;
  values.insert(vector);
  bool hasSource = false;
  for (size_t i = 0; i < values.size(); ++i) {
    Operation* op = values[i].getDefiningOp();
    if (op == nullptr || i > kMostVisited) return false;
    if (isa<LoadOp, IotaOp, MatmulOp>(op)) {
      hasSource = true;
      continue;
    }
    if (auto cast = dyn_cast<vector::ShapeCastOp>(op);
        cast && cast.getSourceVectorType().getShape().back() == 1)
      return false;
    if (!op->hasTrait<OpTrait::Elementwise>() &&
        !isa<arith::ConstantOp, vector::BroadcastOp, vector::ShapeCastOp,
             vector::ExtractStridedSliceOp>(op))
      return false;
    for (const Value operand : op->getOperands()) {
      if (isa<VectorType>(operand.getType())) values.insert(operand);
    }
  }
  return hasSource;
}

// The compiler merges successive reshapes, so only the last counts, from the first one's source.
std::optional<TypedValue<VectorType>> sourceOfReshapes(vector::ShapeCastOp op) {
  if (llvm::all_of(op->getUsers(), llvm::IsaPred<vector::ShapeCastOp>)) return std::nullopt;
  TypedValue<VectorType> source = op.getSource();
  while (auto earlier = source.getDefiningOp<vector::ShapeCastOp>()) source = earlier.getSource();
  return source;
}

Match reshaped(Type from, Type to) { return {.facts = {{"from", spell(from)}, {"to", spell(to)}}}; }

Matcher onNewLaneAxis(bool (*concerns)(unsigned bits)) {
  return on<vector::ShapeCastOp>([=](vector::ShapeCastOp op) -> MaybeMatch {
    const VectorType type = op.getType();
    if (!concerns(type.getElementTypeBitWidth()) || type.getShape().back() != 1)
      return std::nullopt;
    const auto source = sourceOfReshapes(op);
    if (!source || source->getType().getShape().back() == 1 || !liesAlongLanes(*source))
      return std::nullopt;
    return reshaped(source->getType(), type);
  });
}

MaybeMatch matchFlatReshape(vector::ShapeCastOp op) {
  const auto source = sourceOfReshapes(op);
  if (!source || source->getType().getRank() + op.getType().getRank() != 3) return std::nullopt;
  const ArrayRef<int64_t> matrix =
      (op.getType().getRank() == 2 ? op.getType() : source->getType()).getShape();
  if (matrix[0] == 1 || matrix[1] == 1 || matrix[1] % kLanes == 0 || !liesAlongLanes(*source))
    return std::nullopt;
  return reshaped(source->getType(), op.getType());
}

bool isSumOfLastAxis(vector::MultiDimReductionOp op, int64_t rank) {
  return op && op.getKind() == vector::CombiningKind::ADD &&
         op.getSourceVectorType().getRank() == rank &&
         op.getReductionDims() == ArrayRef<int64_t>(rank - 1);
}

MaybeMatch matchTwoSums(vector::BroadcastOp op) {
  Value total = op.getSource();
  auto type = dyn_cast<VectorType>(total.getType());
  if (!type || type.getNumElements() != 1) return std::nullopt;
  while (auto reshape = total.getDefiningOp<vector::ShapeCastOp>()) total = reshape.getSource();
  auto second = total.getDefiningOp<vector::MultiDimReductionOp>();
  if (!isSumOfLastAxis(second, 2)) return std::nullopt;
  auto first = second.getSource().getDefiningOp<vector::MultiDimReductionOp>();
  if (!isSumOfLastAxis(first, 3)) return std::nullopt;
  return Match{.location = first.getLoc()};
}

// 0 for the lanes, and 1 for the rows.
int64_t fromLastAxis(VectorType type, int64_t axis) { return type.getRank() - 1 - axis; }
int64_t fromLastAxis(GatherOp op) { return fromLastAxis(op.getSource().getType(), op.getAxis()); }

MaybeMatch gatherLongerThan(GatherOp op, int64_t fromLast, int64_t limit) {
  const int64_t length = op.getSource().getType().getDimSize(op.getAxis());
  if (fromLastAxis(op) != fromLast || length <= limit) return std::nullopt;
  return Match{.facts = {{"length", std::to_string(length)}, {"limit", std::to_string(limit)}}};
}

bool isSkewedByRow(RotateOp op) {
  return op.getStride().value_or(0) != 0 && fromLastAxis(op.getType(), *op.getStrideAxis()) == 1;
}

MaybeMatch matchWideSkew(RotateOp op, const Context& context) {
  const VectorType type = op.getType();
  if (!isSkewedByRow(op) || fromLastAxis(type, op.getAxis()) != 0) return std::nullopt;
  const int64_t rows =
      std::min<int64_t>(type.getDimSize(*op.getStrideAxis()), context.chip.sublanes);
  const int64_t spread = *op.getStride() % type.getShape().back() * (rows - 1);
  if (spread <= kLanes) return std::nullopt;
  return Match{.facts = {{"spread", std::to_string(spread)}}};
}

constexpr std::string_view kShapeCastMessage = "infer-vector-layout: unsupported shape cast";
constexpr std::string_view kGatherMessage =
    "Not implemented: Multiple source vregs along gather dimension";
constexpr std::string_view kGatherProblem =
    "this gather picks from {length} elements, and one register holds {limit} along that axis";
constexpr std::string_view kGatherRemedy =
    "gather from each piece of {limit} and select among the results, or compare with an iota and "
    "sum";
constexpr std::string_view kGatherEvidence =
    "skips in JAX's tpu_ops_test.py (August 2026); Mosaic's open passes";

}  // namespace

std::vector<Rule> shapeRules() {
  return {
      {.name = "mask-gains-axis",
       .condition = "A mask whose last axis lies along the lanes gets a new axis after that.",
       .confidence = kCertain,
       .problem = "this reshapes a mask from {from} to {to}",
       .message = kShapeCastMessage,
       .remedy = "add the axis before the comparison, or make the mask from a broadcasted_iota of "
                 "the full shape",
       .evidence = "JAX issue 37370; 6 reports",
       .lastLibtpu = "0.0.53",
       .matcher = onNewLaneAxis([](unsigned bits) { return bits == 1; })},
      {.name = "narrow-vector-gains-axis",
       .condition = "The same for a vector of numbers narrower than 32 bits.",
       .chips = {.last = 5},
       .confidence = kCertain,
       .problem = "this reshapes {from} to {to}",
       .message = "Not implemented: Insertion of minor dim that is not a no-op only supported for "
                  "32-bit types",
       .remedy = "widen it to 32 bits first",
       .evidence = "a skip in JAX's tpu_pallas_test.py; TPUBeamSearch, on v5e (September 2026)",
       .lastLibtpu = "0.0.42.1",
       .matcher = onNewLaneAxis([](unsigned bits) { return bits > 1 && bits < 32; })},
      {.name = "flat-reshape",
       .condition = "A reshape between one axis and two, where there are several rows of several "
                    "columns, and the columns are not a multiple of 128.",
       .confidence = kProbable,
       .problem = "this reshapes {from} to {to}, whose rows do not fill whole registers",
       .message = kShapeCastMessage,
       .remedy = "reshape the array before or after the kernel",
       .evidence = "helion cb1314ad; TPUBeamSearch; 7 reports",
       .lastLibtpu = "0.0.53",
       .matcher = on<vector::ShapeCastOp>(matchFlatReshape)},
      {.name = "two-sums-broadcast",
       .condition = "A vector of three axes is summed over its last and then its next, without "
                    "`keepdims`, and the one number left is broadcast.",
       .confidence = kProbable,
       .problem = "these two sums drop their axes, and their total is broadcast again",
       .message = "Invalid relayout: Non-singleton logical dimension is replicated in destination "
                  "but not in source",
       .remedy = "pass keepdims=True to both",
       .evidence = "JAX issue 36970 (April 2026, open)",
       .matcher = on<vector::BroadcastOp>(matchTwoSums)},
      {.name = "gather-across-lanes",
       .condition = "A gather along the last axis, from over 128 elements.",
       .confidence = kCertain,
       .problem = kGatherProblem,
       .message = kGatherMessage,
       .remedy = kGatherRemedy,
       .evidence = "JAX issue 37006; TPUBeamSearch",
       .lastLibtpu = "0.0.53",
       .matcher = on<GatherOp>([](GatherOp op) { return gatherLongerThan(op, 0, kLanes); })},
      {.name = "row-gather",
       .condition = "A gather along the second-to-last axis.",
       .chips = {.last = 4},
       .confidence = kCertain,
       .problem = "this gathers rows, which needs v5 or later",
       .message = "Sublane gather not supported by this TPU generation",
       .remedy =
           "select among the rows with jnp.where, or transpose and gather along the last axis",
       .evidence = "pallas-tpu-tutorial, chapter01",
       .lastLibtpu = "0.0.49",
       .matcher = on<GatherOp>([](GatherOp op) { return matchIf(fromLastAxis(op) == 1); })},
      {.name = "gather-across-rows",
       .condition = "A gather along the second-to-last axis, from more rows than one register has.",
       .confidence = kProbable,
       .problem = kGatherProblem,
       .message = kGatherMessage,
       .remedy = kGatherRemedy,
       .evidence = kGatherEvidence,
       .matcher = on<GatherOp>([](GatherOp op, const Context& context) {
         return gatherLongerThan(op, 1, context.chip.sublanes * packingOf(op.getType()));
       })},
      {.name = "gather-widths",
       .condition = "A gather whose indices and values differ in width.",
       .confidence = kProbable,
       .problem = "this gathers {values} values by {indices} indices",
       .message = "Not implemented: Gather indices and result have different bitwidths",
       .remedy = "give the indices and the values one width",
       .evidence = kGatherEvidence,
       .matcher = on<GatherOp>([](GatherOp op) -> MaybeMatch {
         if (packingOf(op.getType()) == packingOf(op.getIndices().getType())) return std::nullopt;
         return Match{.facts = {{"values", spellElement(op.getType())},
                                {"indices", spellElement(op.getIndices().getType())}}};
       })},
      {.name = "narrow-gather",
       .condition = "A gather of 16-bit values, or of 8-bit values along the second-to-last axis.",
       .chips = {.last = 5},
       .confidence = kProbable,
       .problem = "this gather of narrow values needs v6e or later",
       .message = "",
       .remedy = "widen the values and the indices to 32 bits",
       .evidence = kGatherEvidence,
       .matcher = on<GatherOp>([](GatherOp op) {
         const int64_t packing = packingOf(op.getType());
         return matchIf(packing == 2 || (packing == 4 && fromLastAxis(op) == 1));
       })},
      {.name = "flat-gather",
       .condition = "A gather from a vector with one axis.",
       .confidence = kProbable,
       .problem = "this gathers from a vector with one axis, on which the compiler has crashed",
       .message = "",
       .citesOp = false,
       .remedy = "give the values and the indices a leading axis",
       .evidence = "JAX issue 39366; TPUBeamSearch, on v5e (September 2026)",
       .lastLibtpu = "0.0.42.1",
       .matcher = on<GatherOp>([](GatherOp op) { return matchIf(op.getType().getRank() == 1); })},
      {.name = "flat-roll",
       .condition = "A roll of a vector with one axis.",
       .confidence = kProbable,
       .problem = "this rolls a vector with one axis",
       .message = "Not implemented: Unsupported 1D shape",
       .remedy = "roll x[None] along axis 1",
       .evidence = "helion ef091f41, vmem_scalar_load.py (August 2026)",
       .matcher = on<RotateOp>([](RotateOp op) { return matchIf(op.getType().getRank() == 1); })},
      {.name = "skewed-roll",
       .condition = "A roll with a stride along the second-to-last axis.",
       .chips = {.last = 4},
       .confidence = kProbable,
       .problem = "this rolls each row by another amount, which needs v5 or later",
       .message = "",
       .remedy = "roll the rows one by one",
       .evidence = "a skip in JAX's tpu_pallas_test.py (August 2026); Mosaic's open passes",
       .matcher = on<RotateOp>([](RotateOp op) { return matchIf(isSkewedByRow(op)); })},
      {.name = "wide-skewed-roll",
       .condition = "Such a stride spreads the rows of one register over more than 128 lanes.",
       .confidence = kProbable,
       .problem =
           "this roll's stride spreads one register's rows over {spread} lanes, and it has 128",
       .message = "",
       .remedy = "roll several times, with smaller strides",
       .evidence = "Mosaic's open passes, jax cff5c5f6 (November 2025)",
       .matcher = on<RotateOp>(matchWideSkew)},
  };
}

}  // namespace smalti::rules
