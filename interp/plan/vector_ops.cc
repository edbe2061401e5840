// Ops on vectors that are not elementwise.
#include <algorithm>

#include "interp/memory/strided.h"
#include "interp/ops/contract.h"
#include "interp/ops/random.h"
#include "interp/ops/reduce.h"
#include "interp/ops/shape.h"
#include "interp/plan/emit.h"
#include "interp/simd/scalar.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace smalti::interp {

namespace {

namespace vector = mlir::vector;

// Starts as the identity, which the caller edits.
ops::Restride ViewFor(Builder& builder, mlir::Operation* op) {
  const mlir::Value result = op->getResult(0);
  ops::Restride view{.source = builder.Use(op->getOperand(0)),
                     .start = {},
                     .axes = {},
                     .type = builder.TypeOf(result.getType()),
                     .result = builder.Define(result)};
  for (int axis = 0; axis < view.type->shape.size(); ++axis) view.axes.push_back({axis, 1});
  return view;
}

void Emit(Builder& builder, vector::BroadcastOp op) {
  ops::Restride view = ViewFor(builder, op);
  const Dims& source = builder.TypeOf(op.getSourceType())->shape;
  for (ops::Restride::Axis& axis : view.axes) {
    const int in_source = axis.source_axis - (view.type->shape.size() - source.size());
    axis = {std::max(in_source, 0), in_source < 0 || source[in_source] == 1 ? 0 : 1};
  }
  builder.EmitOp(std::move(view));
}

void Emit(Builder& builder, vector::TransposeOp op) {
  ops::Restride view = ViewFor(builder, op);
  for (auto [axis, in_source] : llvm::zip(view.axes, op.getPermutation()))
    axis.source_axis = static_cast<int>(in_source);
  builder.EmitOp(std::move(view));
}

void Emit(Builder& builder, vector::ExtractStridedSliceOp op) {
  ops::Restride view = ViewFor(builder, op);
  for (const auto offset : op.getOffsets().getAsRange<mlir::IntegerAttr>())
    view.start.push_back(offset.getInt());
  builder.EmitOp(std::move(view));
}

void Emit(Builder& builder, vector::ShapeCastOp op) {
  builder.EmitOp(
      ops::Reshape{builder.Use(op.getSource()), builder.TypeOf(op.getType()), builder.Define(op)});
}

void Emit(Builder& builder, vector::ExtractOp op) {
  builder.EmitOp(ops::Extract{builder.Use(op.getSource()), DimsOf(op.getStaticPosition()),
                              IsVector(op) ? builder.TypeOf(op.getType()) : nullptr,
                              builder.Define(op)});
}

LaneOp LaneOpFor(vector::CombiningKind kind, bool is_float) {
  using enum vector::CombiningKind;
  if (kind == ADD) return is_float ? LaneOp::kAddF : LaneOp::kAddI;
  if (is_float) return kind == MAXIMUMF ? LaneOp::kMaximumF : LaneOp::kMinimumF;
  return kind == MAXSI ? LaneOp::kMaxS : LaneOp::kMinS;
}

void Emit(Builder& builder, vector::MultiDimReductionOp op) {
  const Slot source = builder.Use(op.getSource());
  ops::Reduce reduce = PlanReduce(builder, op);
  reduce.source = source;
  builder.EmitOp(reduce);
  if (!IsVector(op)) builder.EmitOp(ops::Extract{reduce.result, {}, nullptr, builder.Define(op)});
}

void Emit(Builder& builder, ArgReduceOp op) {
  builder.EmitOp(ops::ArgReduce{op.getKind() == Extremum::Max, builder.Use(op.getSource()),
                                static_cast<int>(op.getAxis()), builder.TypeOf(op.getType()),
                                builder.Define(op)});
  builder.AddWork(op.getSource().getType().getNumElements());
}

MatmulPrecision TpuPrecision(MatmulOp op, const ops::ContractionAxes& rhs_axes) {
  const auto fits_bf16 = [](mlir::Value factor) {
    const ElementType type = ElementTypeOf(factor.getType());
    return type == ElementType::kBf16 || BitsOf(type) <= 8;
  };
  if (fits_bf16(op.getLhs()) && fits_bf16(op.getRhs())) return MatmulPrecision::kBf16;
  // A TPU multiplies by a single vector on its vector unit, which does not round.
  const auto rhs = op.getRhs().getType().getShape();
  const bool by_vector =
      rhs.size() == 1 ||
      (rhs.size() == 2 && rhs[0] == 1 && rhs_axes.batch.empty() && rhs_axes.contracting == Dims{1});
  if (by_vector || op.getPrecision() == Precision::Highest ||
      op.getPrecision() == Precision::Bf16x9)
    return MatmulPrecision::kF32;
  return op.getPrecision() == Precision::High ? MatmulPrecision::kBf16x3 : MatmulPrecision::kBf16;
}

void Emit(Builder& builder, MatmulOp op) {
  const auto axes_of = [](const MatmulAxes& axes) {
    return ops::ContractionAxes{DimsOf(axes.batch), DimsOf(axes.free), DimsOf(axes.contracting)};
  };
  const ValueType* lhs = builder.TypeOf(op.getLhs().getType());
  const ValueType* type = builder.TypeOf(op.getType());
  const bool from_zero = builder.UniformOf(op.getAcc()) == kZeroSlot;
  const ops::Contraction contraction{
      .lhs = builder.Use(op.getLhs()),
      .rhs = builder.Use(op.getRhs()),
      .accumulator = from_zero ? std::nullopt : builder.UseIfAny(op.getAcc()),
      .lhs_axes = axes_of(op.getLhsAxes()),
      .rhs_axes = axes_of(op.getRhsAxes()),
      .tpu_precision = TpuPrecision(op, axes_of(op.getRhsAxes())),
      .type = type,
      .result = builder.Define(op)};
  builder.EmitOp(contraction);
  // A multiply-add costs much less than an elementwise op's trip through memory.
  builder.AddWork(type->count * Product(Pick(lhs->shape, contraction.lhs_axes.contracting)) / 4);
}

void Emit(Builder& builder, IotaOp op) {
  const ValueType* type = builder.TypeOf(op.getType());
  const int axis = static_cast<int>(op.getAxis());
  ops::Literal iota{.data = std::vector<std::byte>(type->shape[axis] * type->bytes()),
                    .strides = Dims::Filled(type->shape.size(), 0),
                    .type = type,
                    .result = builder.Define(op)};
  iota.strides[axis] = 1;
  for (int64_t i = 0; i < type->shape[axis]; ++i) {
    WriteWord(type->bytes(), iota.data.data(), i, NarrowScalar(type->element, i));
  }
  builder.EmitOp(std::move(iota));
}

void Emit(Builder& builder, ConcatenateOp op) {
  builder.EmitOp(ops::Concatenate{builder.Use(op.getSources()), static_cast<int>(op.getAxis()),
                                  builder.TypeOf(op.getType()), builder.Define(op)});
}

void Emit(Builder& builder, BitcastOp op) {
  const ValueType* type = builder.TypeOf(op.getType());
  if (BitsOf(type->element) == BitsOf(ElementTypeOf(op.getSource().getType()))) {
    return builder.EmitOp(ViewFor(builder, op));
  }
  builder.EmitOp(ops::Repack{builder.Use(op.getSource()), type, builder.Define(op)});
}

void Emit(Builder& builder, RotateOp op) {
  builder.EmitOp(ops::Rotate{builder.Use(op.getSource()), builder.Use(op.getAmount()),
                             static_cast<int>(op.getAxis()), op.getStride().value_or(0),
                             op.getStrideAxis(), builder.Define(op)});
}

void Emit(Builder& builder, GatherOp op) {
  builder.EmitOp(ops::Gather{builder.Use(op.getSource()), builder.Use(op.getIndices()),
                             static_cast<int>(op.getAxis()), builder.TypeOf(op.getType()),
                             builder.Define(op)});
}

void Emit(Builder& builder, PrngBitsOp op) {
  builder.EmitOp(ops::RandomBits{builder.TypeOf(op.getType()), builder.Define(op)});
}

void Emit(Builder& builder, StochasticRoundOp op) {
  builder.EmitOp(ops::StochasticRound{builder.Use(op.getSource()), builder.Use(op.getBits()),
                                      builder.TypeOf(op.getType()), builder.Define(op)});
}

}  // namespace

ops::Reduce PlanReduce(Builder& builder, mlir::Operation* reduction) {
  auto op = mlir::cast<vector::MultiDimReductionOp>(reduction);
  const ValueType* type = builder.TypeOf(op.getType());
  llvm::SmallVector<int64_t> axes(op.getReductionDims());
  llvm::sort(axes);
  const Slot start = builder.Use(op.getAcc());
  builder.AddWork(op.getSourceVectorType().getNumElements());
  return {.op = LaneOpFor(op.getKind(), IsFloat(type->element)),
          .source = 0,
          .accumulator = IsVector(op) ? start : builder.Splat(start, type),
          .axes = DimsOf(axes),
          .result = IsVector(op) ? builder.Define(op) : builder.NewTemporary()};
}

bool EmitVectorOp(Builder& builder, mlir::Operation* op) {
  return Dispatch<vector::BroadcastOp, vector::TransposeOp, vector::ExtractStridedSliceOp,
                  vector::ShapeCastOp, vector::ExtractOp, vector::MultiDimReductionOp, ArgReduceOp,
                  MatmulOp, IotaOp, ConcatenateOp, BitcastOp, RotateOp, GatherOp, PrngBitsOp,
                  StochasticRoundOp>(op, [&](auto typed) { Emit(builder, typed); });
}

}  // namespace smalti::interp
