// Runs many iterations of a simple loop at once, on longer vectors.
//
// Each of the loop's loads and stores takes the next elements along one axis, the same for all when
// counted from the last. What lies between them is elementwise, gathers or scatters, or moves
// elements only along other axes. The loop carries only running sums and extremes. It stays as the
// other side of a branch, and runs if an access would be a fault or one iteration would touch
// another's elements: see ops::TestIndependence.
#include <algorithm>
#include <optional>

#include "dialect/dialect.h"
#include "interp/plan/elementwise.h"
#include "interp/plan/fusion.h"
#include "interp/plan/vectorization.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace smalti::interp {

namespace {

// Longer vectors outgrow the cache.
constexpr int64_t kMostElementsPerLoop = int64_t{1} << 17;
// For a loop whose bounds are not constants. Its last few iterations run one by one.
constexpr int64_t kTripsPerChunk = 16;

mlir::VectorType VectorTypeOf(mlir::Value value) {
  return mlir::cast<mlir::VectorType>(value.getType());
}

std::optional<mlir::vector::CombiningKind> CombiningKindOf(mlir::Operation* op) {
  using enum mlir::vector::CombiningKind;
  return llvm::TypeSwitch<mlir::Operation*, std::optional<mlir::vector::CombiningKind>>(op)
      .Case<mlir::arith::AddFOp, mlir::arith::AddIOp>([](auto) { return ADD; })
      .Case([](mlir::arith::MaximumFOp) { return MAXIMUMF; })
      .Case([](mlir::arith::MinimumFOp) { return MINIMUMF; })
      .Case([](mlir::arith::MaxSIOp) { return MAXSI; })
      .Case([](mlir::arith::MinSIOp) { return MINSI; })
      .Default(std::nullopt);
}

class LoopVectorizer {
 public:
  // `inner_axes` come after the vectorized one.
  LoopVectorizer(mlir::scf::ForOp loop, int64_t step, size_t inner_axes)
      : loop_(loop),
        step_(step),
        inner_axes_(inner_axes),
        axes_(1U << inner_axes),
        b_(loop.getLoc(), loop) {
    strides_[loop.getInductionVar()] = step;
  }

  bool Analyze() {
    return llvm::all_of(loop_.getRegionIterArgs(),
                        [&](mlir::BlockArgument carry) { return AddReduction(carry); }) &&
           ClassifyAll(*loop_.getBody()) && !varying_.empty() &&
           longest_ <= kMostElementsPerIteration &&
           llvm::all_of(reductions_, [&](const Reduction& r) { return Varies(r.term); }) &&
           llvm::all_of(work_, [&](mlir::Operation* op) { return CanIndexAtOnce(op); });
  }

  void Rewrite(std::optional<int64_t> trips) {
    trips_ = std::min(trips.value_or(kTripsPerChunk), kMostElementsPerLoop / longest_);
    const mlir::Value condition =
        trips == trips_ ? mlir::arith::ConstantIntOp::create(b_, 1, 1) : StripMine();
    copies_.map(loop_.getInductionVar(), loop_.getLowerBound());
    for (mlir::Operation* op : addressing_) b_.clone(*op, copies_);
    auto branch = mlir::scf::IfOp::create(b_, loop_.getResultTypes(), condition,
                                          /*addThenBlock=*/true, /*addElseBlock=*/true);
    branch->setAttr(kVectorizedAttrName, b_.getI64IntegerAttr(axes_));
    loop_->replaceAllUsesWith(branch);
    b_.setInsertionPointToStart(branch.thenBlock());
    for (mlir::Operation* op : work_) {
      b_.setLoc(op->getLoc());
      Clone(op);
    }
    llvm::SmallVector<mlir::Value> results;
    for (const auto [reduction, start] : llvm::zip(reductions_, loop_.getInitArgs()))
      results.push_back(Reduced(reduction, start));
    mlir::scf::YieldOp::create(b_, results);
    b_.setInsertionPointToStart(branch.elseBlock());
    loop_->moveBefore(mlir::scf::YieldOp::create(b_, loop_.getResults()));
  }

 private:
  // Each iteration combines `term` with the carry, and uses that in no other way.
  struct Reduction {
    mlir::Operation* op;
    mlir::vector::CombiningKind kind;
    mlir::Value term;
  };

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
    const size_t rank = inner_axes_ + 1;
    const auto shape = VectorTypeOf(vector).getShape().take_back(rank);
    llvm::SmallVector<int64_t> inner(rank - shape.size(), 1);
    llvm::append_range(inner, shape);
    return inner;
  }

  // Whether the wide vector has all of one iteration's elements before the next one's.
  bool KeepsOrder(mlir::Value vector) const {
    return mlir::ShapedType::getNumElements(InnerShape(vector)) ==
           VectorTypeOf(vector).getNumElements();
  }

  // `value` is what the op makes or stores. Its wide form may need one more axis on the way.
  bool AddVarying(mlir::Operation* op, mlir::Value value) {
    if (!IsVector(value) || VectorTypeOf(value).getRank() >= kMaxRank) return false;
    longest_ = std::max(longest_, VectorTypeOf(value).getNumElements());
    varying_.insert(op);
    return true;
  }

  // A narrower type would be rounded after each term, and single lanes are added in another order.
  bool AddReduction(mlir::BlockArgument carry) {
    if (!IsVector(carry) || !carry.hasOneUse() ||
        VectorTypeOf(carry).getElementTypeBitWidth() != 32 ||
        mlir::ShapedType::getNumElements(InnerShape(carry)) == 1)
      return false;
    mlir::Operation* op = *carry.user_begin();
    const auto kind = CombiningKindOf(op);
    if (!kind || !op->hasOneUse() ||
        loop_.getTiedLoopYieldedValue(carry)->get() != op->getResult(0))
      return false;
    reductions_.push_back({op, *kind, op->getOperand(op->getOperand(0) == carry ? 1 : 0)});
    return true;
  }

  template <typename Op>
  bool ClassifyAccess(Op op, mlir::Value value) {
    work_.push_back(op);
    if (op.getMask() || op.getStrides() || StrideOf(op.getRef()) != 0) return false;
    for (const auto [inner, index] : llvm::enumerate(llvm::reverse(op.getIndices()))) {
      const std::optional<int64_t> stride = StrideOf(index);
      if (stride == 0) continue;
      if (inner != inner_axes_ || !AddVarying(op, value) || stride != InnerShape(value)[0])
        return false;
    }
    return true;
  }

  template <typename Op>
  bool ClassifyIndexed(Op op, mlir::Value value) {
    work_.push_back(op);
    return StrideOf(op.getRef()) == 0 && AddVarying(op, value);
  }

  // Of an inner loop, only the vectorized side is needed: this loop's test covers its own.
  bool ClassifyBranch(mlir::scf::IfOp branch) {
    const auto axes = branch->getAttrOfType<mlir::IntegerAttr>(kVectorizedAttrName);
    if (!axes || branch.getNumResults() > 0 ||
        !mlir::matchPattern(branch.getCondition(), mlir::m_Constant()))
      return false;
    axes_ |= axes.getInt();
    return ClassifyAll(*branch.thenBlock());
  }

  bool ClassifyComputation(mlir::Operation* op) {
    if (op->getNumRegions() > 0 || op->getNumResults() != 1 || !mlir::isMemoryEffectFree(op))
      return false;
    const mlir::Value result = op->getResult(0);
    if (const std::optional<int64_t> stride = StrideOfResult(op)) {
      strides_[result] = *stride;
      addressing_.push_back(op);
      return true;
    }
    work_.push_back(op);
    if (llvm::any_of(op->getOperands(), [&](mlir::Value v) { return IsCounter(v); }))
      return mlir::isa<mlir::vector::BroadcastOp>(op) && AddVarying(op, result);
    if (llvm::none_of(op->getOperands(), [&](mlir::Value v) { return Varies(v); })) return true;
    if (!AddVarying(op, result)) return false;
    if (mlir::isa<mlir::vector::ShapeCastOp>(op))
      return InnerShape(op->getOperand(0)) == InnerShape(result);
    return IsElementwise(op) || KeepsVectorizedAxis(op);
  }

  bool Classify(mlir::Operation* op) {
    if (IsIgnoredHint(op) || std::ranges::count(reductions_, op, &Reduction::op) > 0) return true;
    return llvm::TypeSwitch<mlir::Operation*, bool>(op)
        .Case([&](LoadOp load) { return ClassifyAccess(load, load.getResult()); })
        .Case([&](StoreOp store) {
          return ClassifyAccess(store, store.getValue()) && varying_.contains(op);
        })
        .Case([&](IndexedLoadOp load) { return ClassifyIndexed(load, load.getResult()); })
        .Case([&](IndexedStoreOp store) {
          // Lanes may store to one element, which iterations that are promised apart may not.
          return ClassifyIndexed(store, store.getValue()) && KeepsOrder(store.getValue()) &&
                 (store.getAdd() || !loop_->hasAttr(kIndependentAttrName));
        })
        .Case([&](mlir::scf::IfOp branch) { return ClassifyBranch(branch); })
        .Default([&](mlir::Operation*) { return ClassifyComputation(op); });
  }

  bool ClassifyAll(mlir::Block& block) {
    return llvm::all_of(block.without_terminator(),
                        [&](mlir::Operation& op) { return Classify(&op); });
  }

  // Whether each place along that axis comes from the same place of the operands.
  bool KeepsVectorizedAxis(mlir::Operation* op) const {
    const mlir::Value result = op->getResult(0);
    const auto has_same_axis = [&](mlir::Value vector) {
      return IsVector(vector) && VectorTypeOf(vector).getShape().size() > inner_axes_ &&
             InnerShape(vector)[0] == InnerShape(result)[0];
    };
    if (!has_same_axis(result) || !llvm::all_of(op->getOperands(), has_same_axis)) return false;
    // It packs rows, or splits them.
    if (mlir::isa<BitcastOp>(op)) return inner_axes_ == 0;
    return mlir::isa<mlir::vector::BroadcastOp, mlir::vector::ExtractStridedSliceOp, ConcatenateOp>(
        op);
  }

  // A gather or scatter may reach any element of its buffer.
  bool CanIndexAtOnce(mlir::Operation* op) const {
    if (!mlir::isa<IndexedLoadOp, IndexedStoreOp>(op)) return true;
    const auto ref_of = [](mlir::Operation* access) {
      return llvm::TypeSwitch<mlir::Operation*, mlir::Value>(access)
          .Case<LoadOp, StoreOp, IndexedLoadOp, IndexedStoreOp>(
              [](auto typed) { return typed.getRef(); })
          .Default(nullptr);
    };
    return llvm::none_of(work_, [&](mlir::Operation* other) {
      return other != op && ref_of(other) && MayShareBuffer(ref_of(other), ref_of(op)) &&
             (mlir::isa<IndexedStoreOp>(op) || mlir::isa<StoreOp>(other));
    });
  }

  mlir::Value Constant(int64_t value) {
    return mlir::arith::ConstantOp::create(b_, b_.getI32IntegerAttr(static_cast<int32_t>(value)));
  }

  // Puts the loop into one over chunks of its iterations. Returns whether a chunk is whole.
  mlir::Value StripMine() {
    namespace arith = mlir::arith;
    const mlir::Value span = Constant(trips_ * step_);
    auto chunks = mlir::scf::ForOp::create(
        b_, loop_.getLowerBound(), loop_.getUpperBound(), span, loop_.getInitArgs(),
        [](mlir::OpBuilder&, mlir::Location, mlir::Value, mlir::ValueRange) {});
    chunks->setDiscardableAttrs(loop_->getDiscardableAttrDictionary());
    loop_->replaceAllUsesWith(chunks);
    b_.setInsertionPointToStart(chunks.getBody());
    loop_->moveBefore(mlir::scf::YieldOp::create(b_, loop_.getResults()));
    b_.setInsertionPoint(loop_);
    // Unsigned, so that no bounds can make it overflow.
    const mlir::Value first = chunks.getInductionVar();
    const mlir::Value left = arith::SubIOp::create(b_, chunks.getUpperBound(), first);
    loop_.setLowerBound(first);
    loop_.setUpperBound(arith::AddIOp::create(b_, first, arith::MinUIOp::create(b_, left, span)));
    loop_.getInitArgsMutable().assign(chunks.getRegionIterArgs());
    return arith::CmpIOp::create(b_, arith::CmpIPredicate::ugt, left,
                                 Constant((trips_ - 1) * step_));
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

  // With an axis that counts `trips` iterations, before the vectorized one.
  mlir::VectorType StackedType(mlir::Value vector, int64_t trips) const {
    return TypeWith(vector, {trips, InnerShape(vector)[0]});
  }

  int64_t AxisOfTrips(mlir::Value vector) const {
    return StackedType(vector, 1).getRank() - static_cast<int64_t>(inner_axes_) - 2;
  }

  mlir::Value Reshaped(mlir::VectorType type, mlir::Value vector) {
    return mlir::vector::ShapeCastOp::create(b_, type, vector);
  }

  // A vector that is the same in every iteration, once for each.
  mlir::Value Repeated(mlir::Value vector) {
    mlir::Value& known = repeated_[vector];
    if (known) return known;
    known = Reshaped(StackedType(vector, 1), copies_.lookupOrDefault(vector));
    known = mlir::vector::BroadcastOp::create(b_, StackedType(vector, trips_), known);
    return known = Reshaped(WideType(vector), known);
  }

  mlir::Value WideCounter(mlir::Value counter, mlir::Value vector) {
    const auto splat = [&](mlir::Value scalar) {
      return mlir::vector::BroadcastOp::create(b_, WideType(vector), scalar);
    };
    const mlir::Value trip = Reshaped(
        WideType(vector), IotaOp::create(b_, StackedType(vector, trips_), AxisOfTrips(vector)));
    return mlir::arith::AddIOp::create(
        b_, splat(copies_.lookup(counter)),
        mlir::arith::MulIOp::create(b_, trip, splat(Constant(strides_.lookup(counter)))));
  }

  void Clone(mlir::Operation* op) {
    if (!varying_.contains(op)) {
      b_.clone(*op, copies_)->removeAttr(kAdvancesAttrName);
      return;
    }
    if (auto splat = mlir::dyn_cast<mlir::vector::BroadcastOp>(op);
        splat && IsCounter(splat.getSource()))
      return copies_.map(splat.getResult(), WideCounter(splat.getSource(), splat));
    llvm::SmallVector<mlir::Value> operands;
    for (const mlir::Value operand : op->getOperands()) {
      operands.push_back(IsVector(operand) && !Varies(operand) ? Repeated(operand)
                                                               : copies_.lookupOrDefault(operand));
    }
    mlir::Operation* wide = b_.clone(*op, copies_);
    wide->setOperands(operands);
    if (op->getNumResults() == 1) wide->getResult(0).setType(WideType(op->getResult(0)));
    // One of an inner loop advances only if it does so there too.
    if (mlir::isa<LoadOp, StoreOp>(op) && op->getParentOp() == loop_)
      wide->setAttr(kAdvancesAttrName, b_.getUnitAttr());
    if (auto slice = mlir::dyn_cast<mlir::vector::ExtractStridedSliceOp>(wide))
      slice.setSizesAttr(b_.getI64ArrayAttr(VectorTypeOf(slice).getShape()));
  }

  // ops::Reduce takes rows in order, and its accumulator last. So a float sum starts with a row.
  mlir::Value Reduced(const Reduction& reduction, mlir::Value start) {
    b_.setLoc(reduction.op->getLoc());
    const mlir::Value term = reduction.term;
    const mlir::VectorType type = TypeWith(term, InnerShape(term)[0]);
    mlir::Value terms = Reshaped(StackedType(term, trips_), copies_.lookup(term));
    mlir::Value accumulator;
    if (mlir::isa<mlir::arith::AddFOp>(reduction.op)) {
      terms = ConcatenateOp::create(b_, StackedType(term, trips_ + 1),
                                    mlir::ValueRange{Reshaped(StackedType(term, 1), start), terms},
                                    AxisOfTrips(term));
      accumulator = mlir::arith::ConstantOp::create(b_, mlir::DenseElementsAttr::get(type, -0.0F));
    } else {
      accumulator = Reshaped(type, start);
    }
    return Reshaped(VectorTypeOf(term),
                    mlir::vector::MultiDimReductionOp::create(
                        b_, reduction.kind, terms, accumulator, llvm::ArrayRef(AxisOfTrips(term))));
  }

  mlir::scf::ForOp loop_;
  int64_t step_;
  size_t inner_axes_;
  int64_t axes_;  // See kVectorizedAttrName.
  mlir::ImplicitLocOpBuilder b_;
  int64_t longest_ = 1;  // Of the vectors that vary.
  int64_t trips_ = 0;    // Those that run at once.
  std::vector<Reduction> reductions_;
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
    // A chunk's span must fit in 32 bits.
    constexpr int64_t kLongestStep = (int64_t{1} << 30) / kMostElementsPerLoop;
    const auto lower = mlir::getConstantIntValue(loop.getLowerBound());
    const auto upper = mlir::getConstantIntValue(loop.getUpperBound());
    const int64_t step = mlir::getConstantIntValue(loop.getStep()).value_or(0);
    if (step <= 0 || step > kLongestStep || !loop.getInductionVar().getType().isInteger(32)) return;
    const auto trips = lower && upper ? std::optional(llvm::divideCeilSigned(*upper - *lower, step))
                                      : std::nullopt;
    if (trips && *trips < 2) return;
    for (size_t inner_axes = 0; inner_axes + 1 < kMaxRank; ++inner_axes) {
      if (LoopVectorizer vectorizer(loop, step, inner_axes); vectorizer.Analyze())
        return vectorizer.Rewrite(trips);
    }
  });
}

}  // namespace smalti::interp
