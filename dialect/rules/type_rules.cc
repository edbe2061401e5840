// Ops that a chip lacks for an element type.

#include "dialect/dialect.h"
#include "dialect/rules/names.h"
#include "dialect/rules/rule.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace smalti::rules {
namespace {

using enum Confidence;

// Tests the type of the first operand.
template <typename... Ops>
Matcher onOperandType(bool (*isRefused)(Type type)) {
  return on<Ops...>([=](Operation* op) -> MaybeMatch {
    const Type type = op->getOperand(0).getType();
    if (!isRefused(type)) return std::nullopt;
    return Match{
        .facts = {{"type", spellElement(type)}, {"op", op->getName().getStringRef().str()}}};
  });
}

bool isVectorOf(Type type, unsigned leastBits, unsigned mostBits) {
  auto vector = dyn_cast<VectorType>(type);
  return vector && vector.getElementTypeBitWidth() >= leastBits &&
         vector.getElementTypeBitWidth() <= mostBits;
}

bool isByteOrLessVector(Type type) { return isVectorOf(type, 2, 8); }
bool isHalfVector(Type type) { return isa<VectorType>(type) && getElementTypeOrSelf(type).isF16(); }

MaybeMatch matchSelectOfMasks(arith::SelectOp op) {
  return matchIf(isVectorOf(op.getType(), 1, 1) && isa<VectorType>(op.getCondition().getType()) &&
                 op.getTrueValue() != op.getFalseValue());
}

constexpr std::string_view kByteProblem = "this does arithmetic on a vector of {type}";
constexpr std::string_view kByteMessage =
    "Not implemented: Only vector<i16> and vector<i32> are supported, but got '{type}'. Please "
    "cast your input.";
constexpr std::string_view kWidenRemedy =
    "convert the operands to int32 first, and the result back";
constexpr std::string_view kHalfRemedy =
    "use bf16 or f32 inside the kernel, and convert outside it";

}  // namespace

std::vector<Rule> typeRules() {
  using namespace arith;
  return {
      {.name = "narrow-scalar-arithmetic",
       .condition = "Arithmetic on scalar integers of 2 to 16 bits.",
       .confidence = kCertain,
       .problem = "this does arithmetic on scalars of {type}",
       .message = "Not implemented: Only i32 {op} is supported, but got '{type}'. Please cast your "
                  "input to i32.",
       .remedy = kWidenRemedy,
       .evidence = "JAX's test_scalar_integer_addition and PallasScalarIOpsTest; tilejax a07925b1, "
                   "on v5e (October 2026)",
       .matcher = onOperandType<AddIOp, SubIOp, MulIOp, DivSIOp, DivUIOp, RemSIOp, RemUIOp, MaxSIOp,
                                MaxUIOp, MinSIOp, MinUIOp, AndIOp, OrIOp, XOrIOp, ShLIOp, ShRSIOp,
                                ShRUIOp>([](Type type) {
         return type.isInteger() && !type.isInteger(1) && !type.isInteger(32);
       })},
      {.name = "narrow-vector-addition",
       .condition = "Addition of vectors of integers of 8 bits or fewer.",
       .confidence = kCertain,
       .problem = kByteProblem,
       .message = kByteMessage,
       .remedy = kWidenRemedy,
       .evidence = "JAX's test_vector_integer_addition; pallas-tpu-tutorial, chapter01",
       .lastLibtpu = "0.0.49",
       .matcher = onOperandType<AddIOp>(isByteOrLessVector)},
      {.name = "narrow-vector-arithmetic",
       .condition = "Their subtraction or multiplication.",
       .confidence = kProbable,
       .problem = kByteProblem,
       .message = kByteMessage,
       .remedy = kWidenRemedy,
       .evidence =
           "pallas-tpu-tutorial, chapter01, for a product with 2, which may have become a sum",
       .lastLibtpu = "0.0.49",
       .matcher = onOperandType<SubIOp, MulIOp>(isByteOrLessVector)},
      {.name = "unsigned-vector-maximum",
       .condition = "The maximum of two vectors of unsigned integers.",
       .confidence = kCertain,
       .problem = "this takes the maximum of unsigned vectors",
       .message = "failed to legalize operation 'arith.maxui'",
       .remedy = "use jnp.where(a > b, a, b), or signed integers",
       .evidence = "pallas-tpu-tutorial, chapter01; TPUBeamSearch",
       .lastLibtpu = "0.0.49",
       .matcher = onOperandType<MaxUIOp>([](Type type) { return isVectorOf(type, 2, 32); })},
      {.name = "byte-comparison",
       .condition = "A comparison of vectors of integers of 8 bits or fewer.",
       .chips = {.last = 4},
       .confidence = kProbable,
       .problem = "this compares vectors of {type}, which needs v5 or later",
       .message = "",
       .remedy = "convert the operands to int32 first",
       .evidence = "a skip in JAX's tpu_ops_test.py (August 2026)",
       .matcher = onOperandType<CmpIOp>(isByteOrLessVector)},
      {.name = "float16-load",
       .condition = "A load of a vector of float16. A DMA of it is no finding.",
       .confidence = kCertain,
       .problem = "this loads float16 from {ref}, and the compiler has no such vectors",
       .message = "Invalid vector type for load",
       .remedy = kHalfRemedy,
       .evidence = "helion pull request 3204; tritonbench pull request 1157; 7 reports, some of "
                   "autumn 2026",
       .matcher = on<LoadOp>([](LoadOp op) {
         return isHalfVector(op.getType()) ? MaybeMatch(Match{.ref = op.getRef()}) : std::nullopt;
       })},
      {.name = "float16-value",
       .condition = "A store of such a vector, or arithmetic on it.",
       .confidence = kProbable,
       .problem = "this uses a vector of float16",
       .message = "",
       .remedy = kHalfRemedy,
       .evidence = "the same reports; JAX's test_f16_true_divide_unsupported",
       .matcher = onOperandType<StoreOp, AddFOp, SubFOp, MulFOp, DivFOp, MaximumFOp, MinimumFOp>(
           isHalfVector)},
      {.name = "select-between-masks",
       .condition = "A select between two masks, by a third. `jnp.tril` of booleans makes one.",
       .confidence = kProbable,
       .problem = "this selects between two masks",
       .message = "failed to legalize operation 'arith.select'",
       .remedy = "combine the masks with &, | and ~",
       .evidence = "accelerated-model-architectures 550c3f75; sglang-jax d98bc6bc (August 2026)",
       .matcher = on<SelectOp>(matchSelectOfMasks)},
      {.name = "stochastic-rounding",
       .condition = "`pltpu.stochastic_round`.",
       .chips = {.last = 4},
       .confidence = kProbable,
       .problem = "stochastic rounding needs v5 or later",
       .message = "Stochastic convert not supported on TPU generations < 5",
       .remedy = "add the random bits to the value's own, and clear the low ones",
       .evidence = "a skip in JAX's tpu_ops_test.py (August 2026); Mosaic's open passes",
       .matcher = on<StochasticRoundOp>([](StochasticRoundOp) { return Match(); })},
  };
}

}  // namespace smalti::rules
