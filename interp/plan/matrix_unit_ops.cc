// The ops that drive a matrix unit step by step.
#include "interp/ops/matrix_unit.h"
#include "interp/ops/shape.h"
#include "interp/plan/emit.h"

namespace smalti::interp {

namespace {

void Emit(Builder& builder, MxuPushOp op) {
  Slot rhs = builder.Use(op.getRhs());
  if (op.getTranspose()) {
    const ValueType* type = builder.TypeOf(op.getRhs().getType());
    const Slot source = std::exchange(rhs, builder.NewTemporary());
    builder.EmitOp(
        ops::Restride{.source = source,
                      .start = {},
                      .axes = {{1, 1}, {0, 1}},
                      .type = builder.TypeOf(type->element, {type->shape[1], type->shape[0]}),
                      .result = rhs});
  }
  builder.EmitOp(
      ops::MxuPush{rhs, static_cast<int>(op.getUnit()), static_cast<int>(op.getStagingRegister())});
}

void Emit(Builder& builder, MxuMultiplyOp op) {
  builder.EmitOp(ops::MxuMultiply{builder.Use(op.getLhs()), static_cast<int>(op.getUnit()),
                                  op.getStagingRegister(), op.getAccumulator(),
                                  builder.NewTemporary(), builder.NewTemporary()});
}

void Emit(Builder& builder, MxuPopOp op) {
  builder.EmitOp(ops::MxuPop{static_cast<int>(op.getUnit()), op.getAccumulator(),
                             builder.TypeOf(op.getType()), builder.Define(op)});
}

}  // namespace

bool EmitMatrixUnitOp(Builder& builder, mlir::Operation* op) {
  return Dispatch<MxuPushOp, MxuMultiplyOp, MxuPopOp>(op,
                                                      [&](auto typed) { Emit(builder, typed); });
}

}  // namespace smalti::interp
