// Runs all the iterations of a simple loop at once, on longer vectors. On a SparseCore's 8 or 16
// lanes, an instruction's own cost is otherwise nearly all of its time.
//
// The loop has constant bounds and carries nothing. Each of its loads and stores takes the next
// elements along one axis, the same for all when counted from the last, and what lies between them
// is elementwise, or moves elements only along other axes. The loop stays as the other side of a
// branch, and runs if an access would be a fault or one iteration would touch another's elements:
// see ops::TestIndependence.
#include <optional>

#include "dialect/dialect.h"
#include "interp/ops/independence.h"
#include "interp/plan/elementwise.h"
#include "interp/plan/emit.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

namespace smalti::interp {

namespace {

// Past these, the loop's own vectors repay their instructions, or the long ones outgrow the cache.
constexpr int64_t kMostElementsPerIteration = 1024;
constexpr int64_t kMostElementsPerLoop = int64_t{1} << 17;

// Says whether the vectorized axis is the last.
constexpr llvm::StringLiteral kVectorizedAttrName = "smalti.vectorized";
constexpr llvm::StringLiteral kAdvancesAttrName = "smalti.advances";

mlir::VectorType VectorTypeOf(mlir::Value value) {
  return mlir::cast<mlir::VectorType>(value.getType());
}

class LoopVectorizer {
 public:
  LoopVectorizer(mlir::scf::ForOp loop, int64_t trips, int64_t step)
      : loop_(loop), trips_(trips), b_(loop.getLoc(), loop) {
    strides_[loop.getInductionVar()] = step;
  }

  bool Analyze() {
    return llvm::all_of(loop_.getBody()->without_terminator(),
                        [&](mlir::Operation& op) { return Classify(&op); }) &&
           inner_axes_.has_value();
  }

  void Rewrite() {
    copies_.map(loop_.getInductionVar(), loop_.getLowerBound());
    for (mlir::Operation* op : addressing_) b_.clone(*op, copies_);
    auto branch = mlir::scf::IfOp::create(b_, mlir::arith::ConstantIntOp::create(b_, 1, 1),
                                          /*withElseRegion=*/true);
    branch->setAttr(kVectorizedAttrName, b_.getBoolAttr(inner_axes_ == 0));
    b_.setInsertionPointToStart(branch.thenBlock());
    for (mlir::Operation* op : work_) {
      b_.setLoc(op->getLoc());
      varying_.contains(op) ? CloneWide(op) : static_cast<void>(b_.clone(*op, copies_));
    }
    loop_->moveBefore(branch.elseBlock()->getTerminator());
  }

 private:
  // How much a value that can be computed before the loop grows in each iteration.
  std::optional<int64_t> StrideOf(mlir::Value value) {
    if (loop_.isDefinedOutsideOfLoop(value)) return 0;
    const auto known = strides_.find(value);
    return known == strides_.end() ? std::nullopt : std::optional(known->second);
  }
  bool Varies(mlir::Value value) const { return varying_.contains(value.getDefiningOp()); }
  bool IsCounter(mlir::Value value) { return StrideOf(value).value_or(0) != 0; }

  std::optional<int64_t> StrideOfResult(mlir::Operation* op) {
    llvm::SmallVector<int64_t, 2> in;
    for (const mlir::Value operand : op->getOperands()) {
      const std::optional<int64_t> stride = StrideOf(operand);
      if (!stride || std::abs(*stride) > kMostElementsPerLoop) return std::nullopt;
      in.push_back(*stride);
    }
    if (llvm::count(in, 0) == std::ssize(in)) return 0;
    if (!op->getResult(0).getType().isInteger(32)) return std::nullopt;
    if (mlir::isa<mlir::arith::AddIOp>(op)) return in[0] + in[1];
    if (mlir::isa<mlir::arith::SubIOp>(op)) return in[0] - in[1];
    // If the first value keeps the promise, then so do the others.
    if (auto promise = mlir::dyn_cast<AssumeMultipleOp>(op);
        promise && in[0] % static_cast<int64_t>(promise.getMultiple()) == 0)
      return in[0];
    for (int i = 0; i < 2 && mlir::isa<mlir::arith::MulIOp>(op); ++i) {
      if (const auto factor = mlir::getConstantIntValue(op->getOperand(i)))
        return *factor * in[1 - i];
    }
    return std::nullopt;
  }

  // The vector's sizes from the vectorized axis on, with ones for axes that it lacks.
  llvm::SmallVector<int64_t> InnerShape(mlir::Value vector) const {
    const size_t rank = inner_axes_.value_or(0) + 1;
    const auto shape = VectorTypeOf(vector).getShape().take_back(rank);
    llvm::SmallVector<int64_t> inner(rank - shape.size(), 1);
    llvm::append_range(inner, shape);
    return inner;
  }

  bool IsShort(mlir::Value vector) const {
    const int64_t count = VectorTypeOf(vector).getNumElements();
    return count <= kMostElementsPerIteration && count * trips_ <= kMostElementsPerLoop;
  }

  template <typename Op>
  bool ClassifyAccess(Op op, mlir::Value value) {
    if (op.getMask() || op.getStrides() || StrideOf(op.getRef()) != 0) return false;
    for (const auto [inner, index] : llvm::enumerate(llvm::reverse(op.getIndices()))) {
      const std::optional<int64_t> stride = StrideOf(index);
      if (stride == 0) continue;
      if (!IsVector(value) || !IsShort(value) || inner_axes_.value_or(inner) != inner) return false;
      inner_axes_ = inner;
      if (stride != InnerShape(value)[0]) return false;
      varying_.insert(op);
    }
    return true;
  }

  bool Classify(mlir::Operation* op) {
    if (auto store = mlir::dyn_cast<StoreOp>(op)) {
      work_.push_back(op);
      return ClassifyAccess(store, store.getValue()) && varying_.contains(op);
    }
    if (auto load = mlir::dyn_cast<LoadOp>(op)) {
      work_.push_back(op);
      return ClassifyAccess(load, load.getResult());
    }
    if (op->getNumRegions() > 0 || op->getNumResults() != 1 || !mlir::isMemoryEffectFree(op))
      return false;
    if (const std::optional<int64_t> stride = StrideOfResult(op)) {
      strides_[op->getResult(0)] = *stride;
      addressing_.push_back(op);
      return true;
    }
    work_.push_back(op);
    if (llvm::any_of(op->getOperands(), [&](mlir::Value v) { return IsCounter(v); })) return false;
    if (llvm::none_of(op->getOperands(), [&](mlir::Value v) { return Varies(v); })) return true;
    varying_.insert(op);
    const mlir::Value result = op->getResult(0);
    if (!IsVector(result) || !IsShort(result)) return false;
    if (mlir::isa<mlir::vector::ShapeCastOp>(op))
      return InnerShape(op->getOperand(0)) == InnerShape(result);
    return IsElementwise(op) || KeepsVectorizedAxis(op);
  }

  // Whether each place along that axis comes from the same place of the operands.
  bool KeepsVectorizedAxis(mlir::Operation* op) const {
    const size_t inner_axes = inner_axes_.value_or(0);
    const mlir::Value result = op->getResult(0);
    const auto has_same_axis = [&](mlir::Value vector) {
      return IsVector(vector) && VectorTypeOf(vector).getShape().size() > inner_axes &&
             InnerShape(vector)[0] == InnerShape(result)[0];
    };
    if (!has_same_axis(result) || !llvm::all_of(op->getOperands(), has_same_axis)) return false;
    // It packs rows, or splits them.
    if (mlir::isa<BitcastOp>(op)) return inner_axes == 0;
    return mlir::isa<mlir::vector::BroadcastOp, mlir::vector::ExtractStridedSliceOp, ConcatenateOp>(
        op);
  }

  // With the vectorized axis replaced by `sizes`.
  mlir::VectorType TypeWith(mlir::Value vector, llvm::ArrayRef<int64_t> sizes) const {
    const llvm::SmallVector<int64_t> inner = InnerShape(vector);
    const auto shape = VectorTypeOf(vector).getShape();
    llvm::SmallVector<int64_t> changed(shape.drop_back(std::min(inner.size(), shape.size())));
    llvm::append_range(changed, sizes);
    llvm::append_range(changed, llvm::drop_begin(inner));
    return mlir::VectorType::get(changed, VectorTypeOf(vector).getElementType());
  }
  mlir::VectorType WideType(mlir::Value vector) const {
    return TypeWith(vector, trips_ * InnerShape(vector)[0]);
  }

  // A vector that is the same in every iteration, once for each.
  mlir::Value Repeated(mlir::Value vector) {
    mlir::Value& known = repeated_[vector];
    if (known) return known;
    const int64_t size = InnerShape(vector)[0];
    known = mlir::vector::ShapeCastOp::create(b_, TypeWith(vector, {1, size}),
                                              copies_.lookupOrDefault(vector));
    known = mlir::vector::BroadcastOp::create(b_, TypeWith(vector, {trips_, size}), known);
    return known = mlir::vector::ShapeCastOp::create(b_, WideType(vector), known);
  }

  void CloneWide(mlir::Operation* op) {
    llvm::SmallVector<mlir::Value> operands;
    for (const mlir::Value operand : op->getOperands()) {
      operands.push_back(IsVector(operand) && !Varies(operand) ? Repeated(operand)
                                                               : copies_.lookupOrDefault(operand));
    }
    mlir::Operation* wide = b_.clone(*op, copies_);
    wide->setOperands(operands);
    if (op->getNumResults() == 1) wide->getResult(0).setType(WideType(op->getResult(0)));
    if (mlir::isa<LoadOp, StoreOp>(op)) wide->setAttr(kAdvancesAttrName, b_.getUnitAttr());
    if (auto slice = mlir::dyn_cast<mlir::vector::ExtractStridedSliceOp>(wide))
      slice.setSizesAttr(b_.getI64ArrayAttr(VectorTypeOf(slice).getShape()));
  }

  mlir::scf::ForOp loop_;
  int64_t trips_;
  mlir::ImplicitLocOpBuilder b_;
  std::optional<size_t> inner_axes_;  // How many come after the vectorized one.
  llvm::DenseMap<mlir::Value, int64_t> strides_;
  std::vector<mlir::Operation*> addressing_;  // The ops whose results have strides.
  std::vector<mlir::Operation*> work_;        // The others.
  llvm::DenseSet<mlir::Operation*> varying_;
  mlir::IRMapping copies_;
  llvm::DenseMap<mlir::Value, mlir::Value> repeated_;
};

}  // namespace

void VectorizeLoops(KernelOp kernel) {
  kernel.walk([](mlir::scf::ForOp loop) {
    const auto lower = mlir::getConstantIntValue(loop.getLowerBound());
    const auto upper = mlir::getConstantIntValue(loop.getUpperBound());
    const auto step = mlir::getConstantIntValue(loop.getStep());
    if (!lower || !upper || !step || *step <= 0 || loop.getNumResults() > 0 ||
        !loop.getInductionVar().getType().isInteger(32))
      return;
    const int64_t trips = (*upper - *lower + *step - 1) / *step;
    if (LoopVectorizer vectorizer(loop, trips, *step); trips > 1 && vectorizer.Analyze())
      vectorizer.Rewrite();
  });
}

std::optional<Slot> EmitIndependenceTest(Builder& builder, mlir::Operation* branch) {
  const auto by_columns = branch->getAttrOfType<mlir::BoolAttr>(kVectorizedAttrName);
  if (!by_columns) return std::nullopt;
  ops::TestIndependence test{
      .accesses = {}, .by_columns = by_columns.getValue(), .result = builder.NewScalar()};
  for (mlir::Operation& op : branch->getRegion(0).getOps()) {
    const bool advances = op.hasAttr(kAdvancesAttrName);
    if (auto load = mlir::dyn_cast<LoadOp>(op))
      test.accesses.push_back({PlanLoad(builder, load), /*writes=*/false, advances});
    if (auto store = mlir::dyn_cast<StoreOp>(op))
      test.accesses.push_back({PlanStore(builder, store).address, /*writes=*/true, advances});
  }
  builder.EmitOp(test);
  return test.result;
}

}  // namespace smalti::interp
