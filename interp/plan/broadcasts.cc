// Moves broadcasts after the elementwise ops that use them. An attention mask, for one, does much
// arithmetic on its row's number alone.
#include "dialect/dialect.h"
#include "interp/plan/elementwise.h"
#include "interp/plan/emit.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace smalti::interp {

namespace {

// Smaller vectors take less time than the instruction that would broadcast them.
constexpr int64_t kLeastElementsSaved = 1024;

mlir::Value BeforeBroadcasts(mlir::Value value) {
  while (auto broadcast = value.getDefiningOp<mlir::vector::BroadcastOp>())
    value = broadcast.getSource();
  return value;
}

// Raises `shape` to the vector's own size, along each axis where its elements may differ.
void IncludeVaryingAxes(mlir::Value vector, llvm::MutableArrayRef<int64_t> shape) {
  const mlir::Value source = BeforeBroadcasts(vector);
  mlir::SplatElementsAttr splat;
  if (!IsVector(source) || mlir::matchPattern(source, mlir::m_Constant(&splat))) return;
  const auto sizes = mlir::cast<mlir::VectorType>(source.getType()).getShape();
  auto iota = source.getDefiningOp<IotaOp>();
  for (const auto [axis, size] : llvm::enumerate(sizes)) {
    int64_t& held = shape.take_back(sizes.size())[axis];
    if (!iota || static_cast<size_t>(iota.getAxis()) == axis) held = std::max(held, size);
  }
}

// The same vector without its repeats, in a shape that has all its varying axes.
mlir::Value Shrunk(mlir::ImplicitLocOpBuilder& b, mlir::Value vector,
                   llvm::ArrayRef<int64_t> shape) {
  const mlir::Value source = BeforeBroadcasts(vector);
  const auto type = mlir::VectorType::get(shape, mlir::getElementTypeOrSelf(vector));
  if (mlir::SplatElementsAttr splat; mlir::matchPattern(source, mlir::m_Constant(&splat)))
    return mlir::arith::ConstantOp::create(b, splat.resizeSplat(type));
  if (auto iota = source.getDefiningOp<IotaOp>();
      iota && iota.getType().getDimSize(iota.getAxis()) > 1)
    return IotaOp::create(b, type, iota.getAxis() + type.getRank() - iota.getType().getRank());
  if (source.getDefiningOp<IotaOp>())
    return mlir::arith::ConstantOp::create(b, b.getZeroAttr(type));
  if (source.getType() == type) return source;
  return mlir::vector::BroadcastOp::create(b, type, source);
}

bool Sink(mlir::Operation* op) {
  if (!IsElementwise(op) || !IsVector(op->getResult(0))) return false;
  const auto whole = mlir::cast<mlir::VectorType>(op->getResult(0).getType());
  if (whole.getNumElements() <= kLeastElementsSaved) return false;
  llvm::SmallVector<int64_t> shape(whole.getRank(), 1);
  for (const mlir::Value operand : op->getOperands()) IncludeVaryingAxes(operand, shape);
  if (whole.getNumElements() - mlir::ShapedType::getNumElements(shape) < kLeastElementsSaved)
    return false;
  mlir::ImplicitLocOpBuilder b(op->getLoc(), op);
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    if (IsVector(operand.get())) operand.set(Shrunk(b, operand.get(), shape));
  }
  b.setInsertionPointAfter(op);
  for (mlir::Value result : op->getResults()) {
    const auto type = mlir::cast<mlir::VectorType>(result.getType());
    result.setType(mlir::VectorType::get(shape, type.getElementType()));
    auto broadcast = mlir::vector::BroadcastOp::create(b, type, result);
    result.replaceAllUsesExcept(broadcast, broadcast);
  }
  return true;
}

}  // namespace

bool SinkBroadcasts(KernelOp kernel) {
  bool changed = false;
  kernel.walk([&](mlir::Operation* op) { changed |= Sink(op); });
  return changed;
}

}  // namespace smalti::interp
