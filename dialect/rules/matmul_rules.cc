// The operands of matmuls, and matrix units that a kernel drives itself.

#include "dialect/dialect.h"
#include "dialect/rules/names.h"
#include "dialect/rules/rule.h"

using namespace mlir;

namespace smalti::rules {
namespace {

using enum Confidence;

// The right operand first, as the compiler looks at them.
Matcher onOperand(bool (*isRefused)(MatmulOp op, Type element)) {
  return on<MatmulOp>([=](MatmulOp op) -> MaybeMatch {
    for (const auto& [side, type] :
         {std::pair("rhs", op.getRhs().getType()), {"lhs", op.getLhs().getType()}}) {
      if (!isRefused(op, type.getElementType())) continue;
      std::string text;
      llvm::raw_string_ostream(text) << type;
      return Match{.facts = {{"side", side},
                             {"SIDE", StringRef(side).upper()},
                             {"type", spellElement(type)},
                             {"vector", text}}};
    }
    return std::nullopt;
  });
}

bool isOfIntegers(MatmulOp op) {
  return op.getLhs().getType().getElementType().isInteger() &&
         op.getRhs().getType().getElementType().isInteger();
}

bool isWideInteger(MatmulOp op, Type element) { return isOfIntegers(op) && element.isInteger(32); }

bool isTooNarrowForPrecision(MatmulOp op, Type element) {
  return op.getPrecision() == Precision::Highest && element.isFloat(16);
}

Match operandTypes(MatmulOp op) {
  return {.facts = {{"lhs", spellElement(op.getLhs().getType())},
                    {"rhs", spellElement(op.getRhs().getType())}}};
}

// How many rows a unit's queue holds after this op. Known only if all its uses are in one block.
std::optional<int64_t> queuedRowsAfter(Operation* last, int64_t unit) {
  int64_t rows = 0;
  bool isPast = false;
  const WalkResult result = last->getParentOfType<KernelOp>().walk([&](Operation* op) {
    int64_t change = 0;
    if (auto push = dyn_cast<MxuMultiplyOp>(op);
        push && push.getUnit() == unit && !push.getAccumulator())
      change = push.getLhs().getType().getDimSize(0);
    if (auto pop = dyn_cast<MxuPopOp>(op); pop && pop.getUnit() == unit && !pop.getAccumulator())
      change = -pop.getType().getDimSize(0);
    if (change != 0 && op->getBlock() != last->getBlock()) return WalkResult::interrupt();
    if (!isPast) rows += change;
    isPast = isPast || op == last;
    return WalkResult::advance();
  });
  return result.wasInterrupted() ? std::nullopt : std::optional(rows);
}

constexpr std::string_view kPrecisionProblem =
    "this matmul asks for the highest precision with an operand of {type}";
constexpr std::string_view kPrecisionRemedy =
    "widen both operands to f32, or pass precision=lax.Precision.DEFAULT, which is exact for bf16; "
    "jax_default_matmul_precision may be the cause";
constexpr std::string_view kOperandProblem =
    "this matmul has an operand of {type}, which this chip's matrix unit does not take";
constexpr std::string_view kOperandMessage =
    "E2001: Unsupported matmul {SIDE} type on target: {vector}";
constexpr std::string_view kWideProblem = "this matmul has an operand of i32";
constexpr std::string_view kWideRemedy = "narrow the operands to int8, or multiply floats";

}  // namespace

std::vector<Rule> matmulRules() {
  return {
      {.name = "highest-precision-of-narrow-types",
       .condition = "A matmul at the highest precision has a 16-bit float operand, and none of "
                    "f32. JAX 0.12.2 drops the precision of such a matmul itself.",
       .confidence = kCertain,
       .problem = kPrecisionProblem,
       .message = "Bad {side} type",
       .remedy = kPrecisionRemedy,
       .evidence = "helion 1ff57c92; 6 reports, some of autumn 2026",
       .matcher = onOperand([](MatmulOp op, Type element) {
         return isTooNarrowForPrecision(op, element) &&
                !op.getLhs().getType().getElementType().isF32() &&
                !op.getRhs().getType().getElementType().isF32();
       })},
      {.name = "highest-precision-of-mixed-types",
       .condition = "The same, where the other operand is f32.",
       .confidence = kProbable,
       .problem = kPrecisionProblem,
       .message = "Bad {side} type",
       .remedy = kPrecisionRemedy,
       .evidence =
           "tilejax a07925b1, on v5e (October 2026); but JAX 0.12.2 passes the precision on",
       .matcher = onOperand(isTooNarrowForPrecision)},
      {.name = "integer-matmul",
       .condition = "A matmul of integers.",
       .chips = {.last = 4},
       .confidence = kCertain,
       .problem = kOperandProblem,
       .message = kOperandMessage,
       .remedy = "convert the operands to bf16, which holds every int8, and sum in f32",
       .evidence = "JAX issue 37367; pallas-tpu-tutorial",
       .lastLibtpu = "0.0.53",
       .matcher =
           onOperand([](MatmulOp op, Type) { return op.getType().getElementType().isInteger(); })},
      {.name = "int32-matmul-on-v5",
       .condition = "A matmul of integers has a 32-bit operand.",
       .chips = {.first = 5, .last = 5},
       .confidence = kCertain,
       .problem = kWideProblem,
       .message = "",
       .remedy = kWideRemedy,
       .evidence = "tilejax a07925b1, docs/TPU_SIMULATOR.md, on v5e (October 2026)",
       .matcher = onOperand(isWideInteger)},
      {.name = "int32-matmul",
       .condition = "The same on later chips.",
       .chips = {.first = 6},
       .confidence = kProbable,
       .problem = kWideProblem,
       .message = "",
       .remedy = kWideRemedy,
       .evidence = "as on v5e; no chip lists it as a native type",
       .matcher = onOperand(isWideInteger)},
      {.name = "float8-matmul",
       .condition = "A matmul has an 8-bit float operand.",
       .chips = {.last = 4},
       .confidence = kProbable,
       .problem = kOperandProblem,
       .message = "",
       .remedy = "convert the operands to bf16",
       .evidence = "tpu-inference 84471cc9 (April 2026)",
       .matcher = onOperand([](MatmulOp, Type element) { return element.isFloat(8); })},
      {.name = "bf16-matmul",
       .condition = "A matmul has a bf16 operand.",
       .chips = {.last = 3},
       .confidence = kProbable,
       .problem = kOperandProblem,
       .message = kOperandMessage,
       .remedy = "convert the operands to f32",
       .evidence = "a skip in JAX's ops_test.py (August 2026)",
       .matcher = onOperand([](MatmulOp, Type element) { return element.isBF16(); })},
      {.name = "two-integer-widths",
       .condition = "A matmul of integers of two widths.",
       .confidence = kProbable,
       .problem = "this multiplies {lhs} by {rhs}",
       .message = "Mix int/int - NYI",
       .remedy = "widen the narrower operand",
       .evidence = "Mosaic's open passes, jax cff5c5f6 (November 2025)",
       .matcher = on<MatmulOp>([](MatmulOp op) -> MaybeMatch {
         if (!isOfIntegers(op) ||
             op.getLhs().getType().getElementType() == op.getRhs().getType().getElementType())
           return std::nullopt;
         return operandTypes(op);
       })},
      {.name = "float-sum-of-integers",
       .condition = "A matmul of integers has a float result.",
       .chips = {.last = 6},
       .confidence = kProbable,
       .problem = "this multiplies {lhs} by {rhs}, and sums in floats",
       .message = "",
       .remedy = "pass preferred_element_type=jnp.int32, and convert the result",
       .evidence = "Mosaic's open passes, jax cff5c5f6 (November 2025)",
       .matcher = on<MatmulOp>([](MatmulOp op) -> MaybeMatch {
         if (!isOfIntegers(op) || op.getType().getElementType().isInteger()) return std::nullopt;
         return operandTypes(op);
       })},
      {.name = "matrix-unit-queue",
       .condition = "`pltpu.matmul_lhs_fifo`.",
       .chips = {.first = 7},
       .confidence = kCertain,
       .problem = "this chip's matrix units have accumulators, and no queue of results",
       .message = "MatmulLhsFifoOp not supported on TPU generations >= 7",
       .remedy = "use pltpu.matmul_acc_lhs and pltpu.matmul_pop, or jnp.dot",
       .evidence = "JAX's ExplicitMXUTest.test_fifo",
       .matcher =
           on<MxuMultiplyOp>([](MxuMultiplyOp op) { return matchIf(!op.getAccumulator()); })},
      {.name = "matrix-unit-accumulator",
       .condition = "`pltpu.matmul_acc_lhs`.",
       .chips = {.last = 6},
       .confidence = kCertain,
       .problem = "this chip's matrix units have a queue of results, and no accumulators",
       .message = "MatmulAccLhsOp not supported on TPU generations < 7",
       .remedy = "use pltpu.matmul_lhs_fifo and pltpu.matmul_pop_fifo, or jnp.dot",
       .evidence = "JAX's ExplicitMXUTest.test_basic",
       .matcher = on<MxuMultiplyOp>(
           [](MxuMultiplyOp op) { return matchIf(op.getAccumulator().has_value()); })},
      {.name = "queue-underflow",
       .condition =
           "Straight-line code pops more rows from a matrix unit's queue than it has put there.",
       .chips = {.last = 6},
       .confidence = kCertain,
       .problem = "this pops rows that the matrix unit's queue does not hold",
       .message = "Cannot schedule FIFO pop instruction when the FIFO is empty",
       .citesOp = false,
       .remedy = "pop as many rows as were multiplied",
       .evidence = "JAX's ExplicitMXUTest.test_fifo_underflow",
       .matcher = on<MxuPopOp>([](MxuPopOp op) {
         return matchIf(!op.getAccumulator() && queuedRowsAfter(op, op.getUnit()).value_or(0) < 0);
       })},
      {.name = "queue-overflow",
       .condition = "Straight-line code leaves 512 rows or more in that queue. Its true depth is "
                    "not published.",
       .chips = {.last = 6},
       .confidence = kCertain,
       .problem = "this leaves more rows in the matrix unit's queue than it holds",
       .message = "Cannot schedule FIFO push instruction when the FIFO is full",
       .citesOp = false,
       .remedy = "pop each product before the next multiplication",
       .evidence = "JAX's ExplicitMXUTest.test_fifo_overflow",
       .matcher = on<MxuMultiplyOp>([](MxuMultiplyOp op) {
         return matchIf(queuedRowsAfter(op, op.getUnit()).value_or(0) >= 512);
       })},
  };
}

}  // namespace smalti::rules
