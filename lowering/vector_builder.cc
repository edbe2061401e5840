#include "lowering/vector_builder.h"

#include "dialect/dialect.h"
#include "dialect/rules/description.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

VectorType withShape(Value source, ArrayRef<int64_t> shape) {
  return VectorType::get(shape, getElementTypeOrSelf(source));
}

}  // namespace

SmallVector<int64_t> shapeOf(Value vector) {
  return SmallVector<int64_t>(cast<VectorType>(vector.getType()).getShape());
}

VectorBuilder::VectorBuilder(const OpImport& in)
    : ImplicitLocOpBuilder(
          NameLoc::get(in.builder.getStringAttr(rules::kDecomposedName), in.location), in.builder) {
}

Value VectorBuilder::integer(int64_t value) {
  return arith::ConstantOp::create(*this, getI32IntegerAttr(static_cast<int32_t>(value)));
}

Value VectorBuilder::broadcast(Value value, ArrayRef<int64_t> shape) {
  return vector::BroadcastOp::create(*this, withShape(value, shape), value);
}

Value VectorBuilder::reshape(Value source, ArrayRef<int64_t> shape) {
  if (auto earlier = source.getDefiningOp<vector::ShapeCastOp>();
      earlier && earlier->getNumOperands() == 1 &&
      isa<VectorType>(earlier->getOperand(0).getType())) {
    source = earlier->getOperand(0);
  }
  if (shapeOf(source) == shape) return source;
  return vector::ShapeCastOp::create(*this, withShape(source, shape), source);
}

Value VectorBuilder::transpose(Value source, ArrayRef<int64_t> permutation) {
  if (llvm::is_sorted(permutation)) return source;
  if (auto earlier = source.getDefiningOp<vector::TransposeOp>();
      earlier && earlier->getNumOperands() == 1 &&
      isa<VectorType>(earlier->getOperand(0).getType()) &&
      earlier.getPermutationAttr() == getDenseI64ArrayAttr(invertPermutationVector(permutation))) {
    return earlier->getOperand(0);
  }
  return vector::TransposeOp::create(*this, source, permutation);
}

Value VectorBuilder::extract(Value source, int64_t index) {
  return vector::ExtractOp::create(*this, source, index);
}

Value VectorBuilder::concatenate(ValueRange sources, int64_t axis) {
  if (sources.size() == 1) return sources[0];
  SmallVector<int64_t> shape = shapeOf(sources[0]);
  for (const Value source : sources.drop_front()) shape[axis] += shapeOf(source)[axis];
  return ConcatenateOp::create(*this, withShape(sources[0], shape), sources, axis);
}

Value VectorBuilder::slice(Value source, int64_t axis, int64_t start, int64_t count,
                           int64_t stride) {
  SmallVector<int64_t> shape = shapeOf(source);
  const int64_t size = std::exchange(shape[axis], count);
  if (stride > 1 && count > 1) {
    SmallVector<int64_t> split = shape;
    split.insert(split.begin() + axis + 1, stride);
    const Value runs = pad(source, axis, -start, start + count * stride - size);
    return reshape(slice(reshape(runs, split), axis + 1, 0, 1), shape);
  }
  if (count == size) return source;
  SmallVector<int64_t> offsets(shape.size());
  offsets[axis] = start;
  return vector::ExtractStridedSliceOp::create(*this, source, offsets, shape,
                                               SmallVector<int64_t>(shape.size(), 1));
}

Value VectorBuilder::pad(Value source, int64_t axis, int64_t low, int64_t high, int64_t interior) {
  SmallVector<int64_t> shape = shapeOf(source);
  if (interior > 0) {
    SmallVector<int64_t> split = shape;
    split.insert(split.begin() + axis + 1, 1);
    shape[axis] *= interior + 1;
    const Value spread = reshape(pad(reshape(source, split), axis + 1, 0, interior), shape);
    return pad(spread, axis, low, high - interior);
  }
  const int64_t size = shape[axis] + low + high;
  const auto zeros = [&](int64_t count) -> Value {
    shape[axis] = count;
    return arith::ConstantOp::create(*this, getZeroAttr(withShape(source, shape)));
  };
  SmallVector<Value> parts = {source};
  if (low > 0) parts.insert(parts.begin(), zeros(low));
  if (high > 0) parts.push_back(zeros(high));
  return slice(concatenate(parts, axis), axis, std::max<int64_t>(-low, 0), size);
}

Value VectorBuilder::interleave(Value rows) {
  return reshape(transpose(rows, {1, 0}), computeProduct(shapeOf(rows)));
}

Value VectorBuilder::deinterleave(Value flat, int64_t rows) {
  return transpose(reshape(flat, {shapeOf(flat)[0] / rows, rows}), {1, 0});
}

}  // namespace smalti::mosaic
