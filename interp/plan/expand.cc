// Rewrites some ops as several simpler ones, so that they need no instructions or checks of their
// own.
#include "dialect/dialect.h"
#include "interp/plan/emit.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/TypeUtilities.h"

namespace smalti::interp {

namespace {

namespace arith = mlir::arith;
namespace scf = mlir::scf;
namespace vector = mlir::vector;
using mlir::Value;
using mlir::VectorType;

class Expander {
 public:
  explicit Expander(KernelOp kernel) : kernel_(kernel), b_(kernel.getLoc(), kernel.getContext()) {}

  void Visit(mlir::Operation* op) {
    b_.setLoc(op->getLoc());
    b_.setInsertionPoint(op);
    const bool replaced =
        llvm::TypeSwitch<mlir::Operation*, bool>(op)
            .Case<LoadOp, StoreOp, PrintOp, SubcoreBarrierOp, OwnPartOp, MaskReduceOp, PackLanesOp,
                  UnpackLanesOp, MatmulOp, vector::BitCastOp>(
                [&](auto typed) { return Replace(typed); })
            .Default(false);
    if (replaced) op->erase();
  }

 private:
  static VectorType TypeOf(Value value) { return mlir::cast<VectorType>(value.getType()); }
  static bool ReplaceResult(mlir::Operation* op, Value value) {
    op->getResult(0).replaceAllUsesWith(value);
    return true;
  }

  Value Int(int64_t value) { return arith::ConstantIntOp::create(b_, value, 32); }
  Value Splat(Value scalar, VectorType like) {
    return vector::BroadcastOp::create(b_, like.clone(scalar.getType()), scalar);
  }
  Value Reshaped(Value value, llvm::ArrayRef<int64_t> shape) {
    return vector::ShapeCastOp::create(b_, VectorType::get(shape, TypeOf(value).getElementType()),
                                       value);
  }
  Value Transposed(Value matrix) {
    return vector::TransposeOp::create(b_, matrix, llvm::ArrayRef<int64_t>{1, 0});
  }
  Value Ones(Value mask) {
    return arith::ExtUIOp::create(b_, TypeOf(mask).clone(b_.getI32Type()), mask);
  }
  Value Subcore() {
    const Value position = kernel_.getPosition(AxisSemantics::SubcoreParallel);
    return position ? position : Int(0);
  }

  // The indices of a compressed access, in which a row's selected elements are contiguous in
  // memory.
  llvm::SmallVector<Value> CompressedIndices(mlir::ValueRange first, Value mask) {
    const Value ones = Ones(mask);
    const VectorType type = TypeOf(ones);
    llvm::SmallVector<Value> indices;
    for (const auto [in_ref, start] : llvm::enumerate(first)) {
      const int64_t axis = static_cast<int64_t>(in_ref) + type.getRank() - std::ssize(first);
      Value step = Splat(Int(0), type);
      if (axis == type.getRank() - 1) {
        step =
            arith::SubIOp::create(b_, ScanOp::create(b_, type, ScanKind::Add, ones, nullptr), ones);
      } else if (axis >= 0) {
        step = IotaOp::create(b_, type, axis);
      }
      indices.push_back(arith::AddIOp::create(b_, Splat(start, type), step));
    }
    return indices;
  }

  bool Replace(LoadOp op) {
    return op.getCompressed() &&
           ReplaceResult(op, IndexedLoadOp::create(b_, op.getType(), op.getRef(),
                                                   CompressedIndices(op.getIndices(), op.getMask()),
                                                   op.getMask()));
  }

  bool Replace(StoreOp op) {
    const Value value = op.getValue();
    if (op.getCompressed()) {
      IndexedStoreOp::create(b_, value, op.getRef(),
                             CompressedIndices(op.getIndices(), op.getMask()), op.getMask(),
                             op.getAdd());
      return true;
    }
    if (!op.getAdd()) return false;
    const Value old =
        LoadOp::create(b_, value.getType(), op.getRef(), op.getIndices(), nullptr, nullptr);
    op.getValueMutable().set(mlir::isa<mlir::FloatType>(mlir::getElementTypeOrSelf(value))
                                 ? Value(arith::AddFOp::create(b_, old, value))
                                 : Value(arith::AddIOp::create(b_, old, value)));
    op.setAdd(false);
    return false;
  }

  bool Replace(PrintOp op) {
    if (op.getValues().empty() || !IsVector(op.getValues()[0])) return false;
    Value value = op.getValues()[0];
    if (TypeOf(value).getElementType().isInteger(1)) value = Ones(value);
    const VectorType type = TypeOf(value);
    b_.createBlock(&ScopeOp::create(b_, mlir::TypeRange()).getRegion());
    const auto ref =
        RefType::get(b_.getContext(), type.getShape(), type.getElementType(), MemorySpace::Cmem);
    const Value held = AllocOp::create(b_, ref, "", nullptr);
    StoreOp::create(b_, value, held, llvm::SmallVector<Value>(type.getRank(), Int(0)), nullptr,
                    nullptr);
    const std::string label = op.getParsedFormat().texts[0];
    PrintRefOp::create(b_, label.empty() ? label : label + " ", held);
    YieldOp::create(b_);
    return true;
  }

  Value BarrierSemaphore() {
    if (barrier_) return barrier_;
    const mlir::OpBuilder::InsertionGuard guard(b_);
    b_.setInsertionPointToStart(kernel_.getBody());
    for (const DeclarationOpInterface declaration : kernel_.getDeclarations())
      b_.setInsertionPointAfter(declaration);
    const auto type = RefType::get(b_.getContext(), {}, SemaphoreType::get(b_.getContext()),
                                   MemorySpace::Semaphore);
    return barrier_ = ScratchOp::create(b_, type, "subcore_barrier", nullptr);
  }

  // The other subcores signal subcore 0, which waits for them all and then signals each one.
  bool Replace(SubcoreBarrierOp /*op*/) {
    const int64_t subcores = kernel_.getSize(AxisSemantics::SubcoreParallel);
    const Value semaphore = BarrierSemaphore();
    const auto signal = [&](int64_t subcore) {
      SemaphoreSignalOp::create(b_, semaphore, Int(1), nullptr, nullptr, Int(subcore));
    };
    const Value is_first = arith::CmpIOp::create(b_, arith::CmpIPredicate::eq, Subcore(), Int(0));
    auto branch = scf::IfOp::create(b_, is_first, /*withElseRegion=*/true);
    b_.setInsertionPointToStart(branch.thenBlock());
    SemaphoreWaitOp::create(b_, semaphore, Int(subcores - 1));
    for (int64_t subcore = 1; subcore < std::min<int64_t>(subcores, CoreName::kMost); ++subcore)
      signal(subcore);
    b_.setInsertionPointToStart(branch.elseBlock());
    signal(0);
    SemaphoreWaitOp::create(b_, semaphore, Int(1));
    return true;
  }

  bool Replace(OwnPartOp op) {
    const RefType part = op.getType();
    llvm::SmallVector<Value> offsets(part.getRank(), Int(0));
    offsets.back() = arith::MulIOp::create(b_, Subcore(), Int(part.getShape().back()));
    return ReplaceResult(op,
                         SliceOp::create(b_, part, op.getSource(), offsets, mlir::ValueRange()));
  }

  bool Replace(MaskReduceOp op) {
    const VectorType type = op.getMask().getType().clone(b_.getI32Type());
    const bool counts = op.getKind() == MaskReduction::Count;
    const Value none = Int(counts ? 0 : type.getNumElements());
    const Value terms = counts
                            ? Ones(op.getMask())
                            : arith::SelectOp::create(b_, op.getMask(), IotaOp::create(b_, type, 0),
                                                      Splat(none, type));
    const Value total = vector::MultiDimReductionOp::create(
        b_, terms, none, llvm::ArrayRef<bool>{true},
        counts ? vector::CombiningKind::ADD : vector::CombiningKind::MINSI);
    return ReplaceResult(op, Splat(total, op.getType()));
  }

  bool Replace(PackLanesOp op) {
    const VectorType wide = op.getFirst().getType();
    const int64_t lanes = wide.getNumElements();
    const Value joined =
        ConcatenateOp::create(b_, VectorType::get({2 * lanes}, wide.getElementType()),
                              mlir::ValueRange{op.getFirst(), op.getSecond()}, 0);
    Value rows = Reshaped(joined, {2, lanes});
    if (op.getType().getRank() == 1) rows = Transposed(rows);
    rows = Reshaped(rows, op.getType().getShape());
    if (mlir::isa<mlir::FloatType>(wide.getElementType()))
      return ReplaceResult(op, arith::TruncFOp::create(b_, op.getType(), rows));
    return ReplaceResult(op, arith::TruncIOp::create(b_, op.getType(), rows));
  }

  bool Replace(UnpackLanesOp op) {
    const VectorType wide = op.getType();
    const int64_t lanes = wide.getNumElements();
    const Value rows = op.getSource().getType().getRank() == 1
                           ? Transposed(Reshaped(op.getSource(), {lanes, 2}))
                           : Reshaped(op.getSource(), {2, lanes});
    const Value half = vector::ExtractOp::create(b_, rows, op.getIndex());
    if (mlir::isa<mlir::FloatType>(wide.getElementType()))
      return ReplaceResult(op, arith::ExtFOp::create(b_, wide, half));
    if (op.getIsUnsigned()) return ReplaceResult(op, arith::ExtUIOp::create(b_, wide, half));
    return ReplaceResult(op, arith::ExtSIOp::create(b_, wide, half));
  }

  // The matmul kernels sum in floats only if an operand is one. bf16 holds every 8-bit integer.
  bool Replace(MatmulOp op) {
    VectorType lhs = op.getLhs().getType();
    if (lhs.getElementType().isFloat() || op.getRhs().getType().getElementType().isFloat() ||
        op.getType().getElementType().isInteger())
      return false;
    const mlir::Type element =
        lhs.getElementTypeBitWidth() <= 8 ? b_.getBF16Type() : b_.getF32Type();
    op.getLhsMutable().assign(arith::SIToFPOp::create(b_, lhs.clone(element), op.getLhs()));
    return false;
  }

  // vector.bitcast packs along the last axis, and smalti.bitcast along rows. They agree on a
  // column.
  bool Replace(vector::BitCastOp op) {
    const VectorType result = op.getResultVectorType();
    if (result.getShape() == op.getSourceVectorType().getShape())
      return ReplaceResult(op, BitcastOp::create(b_, result, op.getSource()));
    const Value column = Reshaped(op.getSource(), {op.getSourceVectorType().getNumElements(), 1});
    return ReplaceResult(
        op, Reshaped(BitcastOp::create(
                         b_, VectorType::get({result.getNumElements(), 1}, result.getElementType()),
                         column),
                     result.getShape()));
  }

  KernelOp kernel_;
  mlir::ImplicitLocOpBuilder b_;
  Value barrier_;
};

}  // namespace

void Expand(KernelOp kernel) {
  Expander expander(kernel);
  kernel.walk([&](mlir::Operation* op) { expander.Visit(op); });
}

}  // namespace smalti::interp
