// Ops that give scalars or only take them.
#include "interp/ops/debug.h"
#include "interp/ops/random.h"
#include "interp/ops/scalar.h"
#include "interp/plan/elementwise.h"
#include "interp/plan/emit.h"

namespace smalti::interp {

namespace {

class ScalarWriter : public LaneWriter {
 public:
  explicit ScalarWriter(Builder& builder) : builder_(builder) {}

  Id Constant(Lane bits) override { return builder_.Constant(bits); }

  Id Apply(LaneOp op, llvm::ArrayRef<Id> operands) override {
    const auto operand = [&](size_t i) { return i < operands.size() ? operands[i] : kZeroSlot; };
    const Slot result = builder_.NewScalar();
    builder_.Emit({.run = ops::ScalarHandler(op),
                   .result = result,
                   .a = operand(0),
                   .b = operand(1),
                   .c = operand(2)});
    return result;
  }

 private:
  Builder& builder_;
};

void Emit(Builder& builder, GridSizeOp op) {
  builder.Emit(
      {.run = ops::GridSize, .result = builder.Define(op), .a = static_cast<Slot>(op.getAxis())});
}

void Emit(Builder& builder, DeviceIdOp op) {
  builder.Emit({.run = ops::DeviceId, .result = builder.Define(op)});
}

void Emit(Builder& builder, AssumeMultipleOp op) {
  const Slot value = builder.Use(op.getValue());
  builder.Bind(op, value);
  if (op.getMultiple() > 1)
    builder.Emit({.run = ops::AssumeMultiple, .a = value, .b = builder.Constant(op.getMultiple())});
}

void Emit(Builder& builder, AssertOp op) {
  builder.EmitOp(
      ops::Assert{.condition = builder.Use(op.getCondition()), .message = op.getMessage().str()});
}

void Emit(Builder& builder, PrintOp op) {
  const PrintFormat format = op.getParsedFormat();
  const bool placed = !format.isUnsigned.empty();
  ops::Print print{.fields = {},
                   .after = placed || op.getValues().empty() ? format.texts.back() : ""};
  for (const auto [i, value] : llvm::enumerate(op.getValues())) {
    const std::string unplaced =
        i > 0 || format.texts[0].empty() ? std::string(i > 0 ? " " : "") : format.texts[0] + " ";
    print.fields.push_back({.before = placed ? format.texts[i] : unplaced,
                            .value = builder.Use(value),
                            .type = ElementTypeOf(value.getType()),
                            .is_unsigned = placed && format.isUnsigned[i]});
  }
  builder.EmitOp(std::move(print));
}

void Emit(Builder& builder, PrngSeedOp op) {
  builder.EmitOp(ops::Seed{.seeds = builder.Use(op.getSeeds())});
}

}  // namespace

bool EmitScalarOp(Builder& builder, mlir::Operation* op) {
  if (!IsElementwise(op)) {
    return Dispatch<GridSizeOp, DeviceIdOp, AssumeMultipleOp, AssertOp, PrintOp, PrngSeedOp>(
        op, [&](auto typed) { Emit(builder, typed); });
  }
  ScalarWriter writer(builder);
  const auto slots = WriteElementwise(op, builder.Use(op->getOperands()), writer);
  for (const auto [result, slot] : llvm::zip(op->getResults(), slots)) builder.Bind(result, slot);
  return true;
}

}  // namespace smalti::interp
