// How many instructions of each kind the TPU compiler makes of an op. The counts are
// estimates: see docs/timing.md.
#include "interp/plan/cost/op_cost.h"

#include <algorithm>
#include <cmath>

#include "dialect/dialect.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace smalti::interp {

namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;
namespace vector = mlir::vector;
using enum Resource;
using mlir::Value;

constexpr double kSublanes = 8;
constexpr double kLanes = 128;
constexpr double kScalarOpsPerCycle = 1.5;
constexpr double kBranchCycles = 6;
constexpr double kDmaStartCycles = 12;
constexpr double kVectorLatency = 2;
constexpr double kScalarLoadLatency = 4;
constexpr double kSubcoreLatency = 12;  // Of anything that crosses a SparseCore's lanes.
constexpr double kVectorToScalarCycles = 42;

// For each register.
struct Instructions {
  double plain;
  double transcendental = 0;
};

bool HasPowerOfTwo(mlir::Value value) {
  llvm::APInt number;
  return mlir::matchPattern(value, mlir::m_ConstantInt(&number)) && number.isPowerOf2();
}

Instructions InstructionsOf(mlir::Operation* op, const Expansions& expansions) {
  const auto costs = [](double plain, double transcendental = 0) {
    return [=](auto) { return Instructions{plain, transcendental}; };
  };
  return llvm::TypeSwitch<mlir::Operation*, Instructions>(op)
      .Case<arith::BitcastOp, BitcastOp, vector::BitCastOp>(costs(0))
      .Case<math::Exp2Op, math::Log2Op, math::TanhOp>(costs(1, 1))
      .Case<math::ExpOp, math::LogOp>(costs(2, 1))
      .Case([&](ReciprocalOp reciprocal) {
        return Instructions{reciprocal.getApprox() ? 1.0 : expansions.reciprocal, 1};
      })
      .Case<arith::DivFOp>(costs(expansions.divide, 1))
      .Case<math::RsqrtOp>(costs(expansions.rsqrt, 1))
      .Case<math::SqrtOp>(costs(expansions.sqrt, 1))
      .Case<math::Log1pOp, math::ErfOp>(costs(8, 1))
      .Case<LogisticOp>(costs(expansions.logistic, 2))
      .Case<math::PowFOp, math::Atan2Op, arith::RemFOp>(costs(40, 2))
      .Case<math::SinOp, math::CosOp, math::TanOp>(costs(expansions.sine))
      .Case([&](arith::MulIOp product) {
        const bool is_one = !mlir::isa<mlir::VectorType>(product.getType()) ||
                            llvm::any_of(product->getOperands(), HasPowerOfTwo);
        return Instructions{is_one ? 1 : expansions.int_multiply};
      })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>([&](auto division) {
        if (!mlir::matchPattern(division.getRhs(), mlir::m_Constant()))
          return Instructions{expansions.int_divide};
        return Instructions{HasPowerOfTwo(division.getRhs()) ? 3 : 19 + expansions.int_multiply};
      })
      .Case<arith::MulSIExtendedOp, arith::MulUIExtendedOp>(costs(19 + expansions.int_multiply))
      .Case<arith::FPToSIOp, arith::FPToUIOp, arith::MaxSIOp, arith::MinSIOp, math::IsFiniteOp>(
          costs(2))
      .Case<math::RoundOp, ReducePrecisionOp>(costs(6))
      .Default(costs(1));
}

bool HasVectorType(Value value) { return mlir::isa<mlir::VectorType>(value.getType()); }
bool HoldsFloats(Value value) {
  return mlir::isa<mlir::FloatType>(mlir::getElementTypeOrSelf(value));
}
unsigned ElementBits(Value value) {
  return mlir::getElementTypeOrSelf(value).getIntOrFloatBitWidth();
}

// A mask takes a whole register, as the values that it selects do.
double BitsOfValue(Value value) { return ElementBits(value) == 1 ? 32 : ElementBits(value); }

llvm::ArrayRef<int64_t> ShapeOf(Value value) {
  const auto type = mlir::dyn_cast<mlir::VectorType>(value.getType());
  return type ? type.getShape() : llvm::ArrayRef<int64_t>();
}

}  // namespace

class WorkCounter::Op {
 public:
  Op(WorkCounter& counter, mlir::Operation* op)
      : counter_(counter),
        issue_(counter.figures_.issue),
        op_(op),
        is_sparse_(coreTypeOf(op) != CoreType::TensorCore) {}

  Work Count() {
    llvm::TypeSwitch<mlir::Operation*>(op_)
        .Case<LoadOp, StoreOp, MatmulOp, MxuPushOp, MxuMultiplyOp, IotaOp, ConcatenateOp, RotateOp,
              GatherOp, ArgReduceOp, SliceOp, DelayOp, vector::BroadcastOp, vector::ShapeCastOp,
              vector::TransposeOp, vector::ExtractOp, vector::ExtractStridedSliceOp,
              vector::MultiDimReductionOp>([&](auto typed) { Add(typed); })
        .Case<DmaStartOp, IndirectDmaStartOp>([&](auto) { work_.idle += kDmaStartCycles; })
        .Case<DmaWaitOp, IndirectDmaWaitOp, SemaphoreWaitOp, SemaphoreSignalOp, SemaphoreReadOp,
              SubcoreBarrierOp>([&](auto) { work_.idle += 3; })
        .Case<mlir::scf::IfOp, mlir::scf::ForOp, mlir::scf::ConditionOp>(
            [&](auto) { work_.idle += kBranchCycles; })
        .Case([&](mlir::scf::YieldOp) {
          if (!mlir::isa<mlir::scf::IfOp>(op_->getParentOp()) &&
              !op_->getParentOp()->hasAttr(kUnrollAttrName))
            work_.idle += is_sparse_ ? 1 : kBranchCycles;
        })
        .Case([&](mlir::arith::ConstantOp) { layout_ = {true, true, true}; })
        .Case<IndexedLoadOp>([&](auto load) { Use(kLoad, 2 * Registers(load)); })
        .Case<IndexedStoreOp>([&](auto store) { Use(kStore, 2 * Registers(store.getValue())); })
        .Case<ScanOp, ScanCountOp, SortOp, MaskReduceOp>(
            [&](auto) { CrossLanes(Registers(op_->getOperand(0))); })
        .Case<PrngBitsOp>([&](auto bits) {
          work_[kRandom] = counter_.figures_.calibrated.random_cycles * Registers(bits);
        })
        .Default([&](mlir::Operation*) { AddElementwise(); });
    for (const Value result : op_->getResults()) {
      if (!HasVectorType(result)) continue;
      counter_.layouts_[result] = layout_;
      AddSpills(result);
    }
    ExtendPath();
    return work_;
  }

 private:
  // One register's way through the op. Other registers follow it down the same pipelines.
  void ExtendPath() {
    double ready = counter_.stretch_began_;
    for (const Value operand : op_->getOperands())
      ready = std::max(ready, counter_.ready_.lookup(operand));
    const bool is_free = work_.cycles == ByResource{};
    const double least = work_[kVector] > 0 ? kVectorLatency : is_free ? 0 : 1;
    ready += std::max(depth_ + work_.latency, least);
    for (const Value result : op_->getResults()) counter_.ready_[result] = ready;
    work_.path = std::max(ready - counter_.last_ready_, 0.0);
    counter_.last_ready_ += work_.path;
  }

  // The sizes of a vector, as planes of rows of lanes.
  struct Extent {
    double planes = 1;
    double rows = 1;
    double lanes = 1;
  };

  Layout LayoutOf(Value value) const {
    return HasVectorType(value) ? counter_.layouts_.lookup(value) : Layout{true, true, true};
  }

  static Extent ExtentOf(Value value, const Layout& layout) {
    llvm::ArrayRef<int64_t> shape = ShapeOf(value);
    Extent extent;
    if (!layout.is_column && !shape.empty())
      extent.lanes = static_cast<double>(shape.consume_back());
    if (!shape.empty()) extent.rows = static_cast<double>(shape.consume_back());
    for (const int64_t size : shape) extent.planes *= static_cast<double>(size);
    return extent;
  }

  // A register that is replicated along an axis counts once.
  double Registers(Value value, const Layout& layout, double bits) const {
    const Extent extent = ExtentOf(value, layout);
    if (is_sparse_) return std::ceil(extent.planes * extent.rows * extent.lanes * bits / 32 / 16);
    return (layout.same_planes ? 1 : extent.planes) *
           (layout.same_rows ? 1 : std::ceil(extent.rows * bits / 32 / kSublanes)) *
           (layout.same_lanes ? 1 : std::ceil(extent.lanes / kLanes));
  }
  double Registers(Value value) const {
    return Registers(value, LayoutOf(value), BitsOfValue(value));
  }
  double ResultRegisters() const {
    return Registers(op_->getResult(0), layout_, BitsOfValue(op_->getResult(0)));
  }

  void Use(Resource resource, double instructions) {
    const ByResource rates = {1,
                              issue_.vector_ops,
                              issue_.loads,
                              issue_.stores,
                              issue_.cross_lane_ops,
                              issue_.transcendentals,
                              kScalarOpsPerCycle,
                              1};
    const ByResource subcore_rates = {1, 3, 1, 1, 1, 1, kScalarOpsPerCycle, 1};
    work_[resource] +=
        instructions / (is_sparse_ ? subcore_rates : rates)[static_cast<size_t>(resource)];
  }

  void CrossLanes(double instructions) {
    Use(kCrossLane, instructions);
    work_.latency = is_sparse_ ? kSubcoreLatency : issue_.rotation_latency;
  }

  // A value with several users that is too large to stay in registers spills to VMEM.
  void AddSpills(Value value) {
    const double registers = Registers(value);
    if (registers <= counter_.figures_.registers / 2.0 || value.hasOneUse() ||
        work_.cycles == ByResource{})
      return;
    const double users = static_cast<double>(value.getNumUses());
    Use(kStore, mlir::isa<LoadOp>(op_) ? 0 : registers);
    Use(kLoad, registers * (users - 1));
  }

  void AddElementwise() {
    if (op_->getNumResults() == 0 || op_->getNumRegions() > 0 ||
        mlir::isa<RefType>(op_->getResult(0).getType()))
      return;
    const Value result = op_->getResult(0);
    const Instructions each = InstructionsOf(op_, issue_.expansions);
    if (!HasVectorType(result)) {
      // A scalar transcendental goes to the vector unit and back.
      work_.idle += each.transcendental * kVectorToScalarCycles;
      return Use(kScalar, std::min(each.plain, 10.0));
    }
    layout_ = {true, true, true};
    double widest = BitsOfValue(result);
    double narrowest = widest;
    for (const Value operand : op_->getOperands()) {
      if (mlir::isa<RefType>(operand.getType())) continue;
      const Layout other = LayoutOf(operand);
      layout_ = {layout_.same_planes && other.same_planes, layout_.same_rows && other.same_rows,
                 layout_.same_lanes && other.same_lanes, layout_.is_column || other.is_column};
      if (ElementBits(operand) == 1) continue;
      widest = std::max(widest, BitsOfValue(operand));
      narrowest = std::min(narrowest, BitsOfValue(operand));
    }
    if (op_->getNumOperands() == 0) layout_ = {};
    if (mlir::isa<BitcastOp, vector::BitCastOp>(op_)) return;
    if (op_->getNumOperands() == 1 && widest != narrowest) return AddConversion(narrowest);
    const bool is_packed = widest == 16 && issue_.has_bf16_vectors;
    const double registers = Registers(result, layout_, is_packed ? 16 : 32);
    const double unpacking = widest < 32 && !is_packed ? 2 : 0;  // And packing again.
    // About half of a long expansion's instructions depend on one another.
    depth_ = kVectorLatency * (std::max(std::min(each.plain, 2.0), each.plain / 2) + unpacking);
    Use(kVector, registers * (each.plain + unpacking));
    Use(kTranscendental, registers * each.transcendental);
    if (each.transcendental > 0) work_.latency = issue_.transcendental_latency;
  }

  // Each halving or doubling of the width is an instruction for each register that it gives.
  void AddConversion(double narrowest) {
    const bool changes_kind = HoldsFloats(op_->getOperand(0)) != HoldsFloats(op_->getResult(0));
    const double steps = narrowest >= 16 && !changes_kind ? 1 : 3;
    Use(kVector, steps * Registers(op_->getResult(0), layout_,
                                   std::max(BitsOfValue(op_->getResult(0)), 16.0)));
  }

  void Add(LoadOp op) {
    if (!HasVectorType(op)) {
      depth_ = kScalarLoadLatency;
      return Use(kScalar, 3);
    }
    Use(kLoad, ResultRegisters());
  }

  void Add(StoreOp op) {
    const Value value = op.getValue();
    if (!HasVectorType(value)) return Use(kScalar, 2);
    const double registers = Registers(value, {}, BitsOfValue(value));
    Use(kStore, registers);
    // A store to a part of a word is a load, a blend and a store.
    const double packing = 32 / BitsOfValue(value);
    if (op.getMask() || std::fmod(ExtentOf(value, {}).rows, packing) != 0) {
      Use(kLoad, registers);
      Use(kVector, registers);
    }
  }

  void Add(SliceOp op) {
    for (const Value offset : op.getOffsets())
      Use(kScalar, mlir::matchPattern(offset, mlir::m_Constant()) ? 0 : 3);
  }

  void Add(DelayOp op) {
    llvm::APInt nanoseconds;
    if (mlir::matchPattern(op.getNanoseconds(), mlir::m_ConstantInt(&nanoseconds)))
      work_.idle +=
          std::max<double>(nanoseconds.getSExtValue(), 0) * 1e-9 * counter_.figures_.hertz;
  }

  // How much faster than bf16 these operands pass through a unit.
  double SpeedUp(Value lhs, Value rhs) const {
    const unsigned bits = std::max(ElementBits(lhs), ElementBits(rhs));
    if (bits > 8) return 1;
    if (HoldsFloats(lhs)) return issue_.float8_speed_up;
    return issue_.int8_speed_up * (bits <= 4 && issue_.int8_speed_up > 1 ? 2 : 1);
  }

  struct Product {
    double batches;
    double m;
    double k;
    double n;
    double passes;
    double speed_up;
    bool has_wide_weights;
  };

  // To fill a unit with as many rows of the right operand as it has.
  double WeightCycles(const Product& p) const {
    const double side = issue_.matrix_side;
    const double filled = std::ceil(p.k / kSublanes) * kSublanes / (std::ceil(p.k / side) * side);
    return issue_.weight_cycles * filled / p.speed_up * (p.has_wide_weights ? 2 : 1);
  }

  double MatrixCycles(const Product& p) const {
    const double side = issue_.matrix_side;
    const double tiles = p.batches * p.passes * std::ceil(p.k / side) * std::ceil(p.n / side);
    // With fewer tiles than units, several units take the same tile and split the rows.
    const double sharers = std::max(issue_.matrix_units / tiles, 1.0);
    const double rows = std::ceil(p.m / sharers / kSublanes) * kSublanes;
    return tiles * sharers / issue_.matrix_units *
           std::max(rows / issue_.matrix_rows / p.speed_up, WeightCycles(p));
  }

  MatrixAlternatives AlternativesTo(const Product& p, bool is_f32) const {
    Product longer = p;
    for (double* size : {&longer.m, &longer.k, &longer.n})
      *size *= counter_.cut_sizes_.contains(static_cast<int64_t>(*size)) ? 2 : 1;
    Product narrower = p;
    narrower.passes = 1;
    narrower.has_wide_weights = false;
    if (!is_f32)
      narrower.speed_up = std::max({p.speed_up, issue_.int8_speed_up, issue_.float8_speed_up});
    const double products = p.m * p.k * p.n;
    const double each_cycle = counter_.figures_.flops_per_second() / counter_.figures_.hertz / 2;
    return {.at_peak = p.batches * products * p.passes / p.speed_up / each_cycle,
            .in_longer_blocks = MatrixCycles(longer) * products / (longer.m * longer.k * longer.n),
            .in_narrower_type = MatrixCycles(narrower)};
  }

  void Add(MatmulOp op) {
    const auto size = [](Value value, llvm::ArrayRef<int64_t> axes) {
      double product = 1;
      for (const int64_t axis : axes) product *= static_cast<double>(ShapeOf(value)[axis]);
      return product;
    };
    const MatmulAxes left = op.getLhsAxes();
    const MatmulAxes right = op.getRhsAxes();
    const double batches = size(op.getLhs(), left.batch);
    const double m = size(op.getLhs(), left.free);
    const double k = size(op.getLhs(), left.contracting);
    const double n = size(op.getRhs(), right.free);
    work_.flops = 2 * batches * m * n * k;
    const bool is_f32 = BitsOfValue(op.getLhs()) == 32 || BitsOfValue(op.getRhs()) == 32;
    const double passes = !is_f32 || op.getPrecision() == Precision::Default ? 1
                          : op.getPrecision() == Precision::High             ? 3
                          : op.getPrecision() == Precision::Highest          ? 6
                                                                             : 9;
    const Product product{batches,
                          m,
                          k,
                          n,
                          passes,
                          SpeedUp(op.getLhs(), op.getRhs()),
                          BitsOfValue(op.getRhs()) == 32};
    work_[kMatrix] = MatrixCycles(product);
    work_.latency = issue_.matrix_latency + WeightCycles(product);
    if (work_.flops > 0) work_.matrix = AlternativesTo(product, is_f32);

    const double depth_tiles = std::ceil(k / issue_.matrix_side);
    const bool from_zero = mlir::matchPattern(op.getAcc(), mlir::m_Constant());
    const double sums = ResultRegisters();
    Use(kVector,
        sums * ((issue_.sums_in_place ? 0 : passes * depth_tiles - 1) + (from_zero ? 0 : 1)));
    if (passes > 1) Use(kVector, passes * (Registers(op.getLhs()) + Registers(op.getRhs())));
    const int64_t last = std::ssize(ShapeOf(op.getLhs())) - 1;
    if (!llvm::is_contained(left.contracting, last)) Transpose(op.getLhs());
  }

  void Add(MxuPushOp /*op*/) { work_.latency = issue_.weight_cycles; }

  void Add(MxuMultiplyOp op) {
    const Extent extent = ExtentOf(op.getLhs(), {});
    work_[kMatrix] =
        extent.rows / issue_.matrix_rows / SpeedUp(op.getLhs(), op.getLhs()) / issue_.matrix_units;
    work_.matrix = {work_[kMatrix], work_[kMatrix], work_[kMatrix]};
    work_.latency = issue_.matrix_latency;
    work_.flops = 2 * extent.rows * extent.lanes * issue_.matrix_side;
  }

  void Add(IotaOp op) {
    const int64_t from_end = std::ssize(ShapeOf(op)) - op.getAxis();
    layout_ = {from_end <= 2, from_end != 2, from_end != 1};
    Use(kVector, ResultRegisters());
  }

  void Add(vector::BroadcastOp op) {
    const Layout from = LayoutOf(op.getSource());
    const Extent source = ExtentOf(op.getSource(), {});
    const Extent result = ExtentOf(op, {});
    layout_ = {from.same_planes || source.planes == 1, from.same_rows || source.rows == 1,
               from.same_lanes || source.lanes == 1};
    if (source.lanes < result.lanes && !from.same_lanes) CrossLanes(Registers(op.getSource()));
    if (source.rows < result.rows && !from.same_rows) Use(kVector, ResultRegisters());
  }

  void Add(vector::ShapeCastOp op) {
    layout_ = LayoutOf(op.getSource());
    if (layout_.same_planes && layout_.same_rows && layout_.same_lanes) return;
    const Extent source = ExtentOf(op.getSource(), layout_);
    layout_.is_column = layout_.is_column && ShapeOf(op).back() != 1 &&
                        ShapeOf(op).back() == ShapeOf(op.getSource()).back() &&
                        ShapeOf(op).size() <= ShapeOf(op.getSource()).size();
    const Extent result = ExtentOf(op, layout_);
    if (source.lanes == result.lanes && source.rows == result.rows) return;
    layout_.same_planes = layout_.same_rows = false;
    const double tile_rows = kSublanes * 32 / BitsOfValue(op);
    const bool keeps_tiles =
        std::fmod(source.rows, tile_rows) == 0 && std::fmod(result.rows, tile_rows) == 0;
    if (is_sparse_ || (source.lanes == result.lanes && keeps_tiles)) return;
    if (source.lanes != result.lanes) layout_.same_lanes = false;
    const double registers = std::max(Registers(op.getSource()), ResultRegisters());
    Use(kVector, 3 * registers);
    if (source.lanes != result.lanes &&
        (std::fmod(source.lanes, kLanes) != 0 || std::fmod(result.lanes, kLanes) != 0))
      CrossLanes(registers);
  }

  // The transpose unit works on 128 x 128 squares, and pads a partial one.
  void Transpose(Value source) {
    const Extent extent = ExtentOf(source, {});
    const double squares =
        extent.planes * std::ceil(extent.rows / kLanes) * std::ceil(extent.lanes / kLanes);
    const double longer = std::min(std::max(extent.rows, extent.lanes), kLanes);
    CrossLanes(squares * std::ceil(longer * BitsOfValue(source) / 32 / kSublanes));
  }

  void Add(vector::TransposeOp op) {
    const llvm::ArrayRef<int64_t> order = op.getPermutation();
    const int64_t rank = std::ssize(order);
    if (order.back() != rank - 1) {
      // A matrix unit transposes its right operand as it takes it.
      const bool is_absorbed = llvm::all_of(op->getUses(), [](mlir::OpOperand& use) {
        return mlir::isa<MatmulOp>(use.getOwner()) && use.getOperandNumber() == 1;
      });
      if (!is_absorbed) Transpose(op.getVector());
    } else if (rank > 1 && order[rank - 2] != rank - 2) {
      Use(kVector, 3 * std::max(Registers(op.getVector()), ResultRegisters()));
    }
  }

  // For a piece that starts `offset` elements along an axis, counted from the last.
  void Shift(Value piece, int64_t from_end, int64_t offset) {
    if (is_sparse_) return;
    const auto tile_rows = static_cast<int64_t>(kSublanes * 32 / BitsOfValue(piece));
    const double registers = Registers(piece, {}, BitsOfValue(piece));
    if (from_end == 1 && offset % static_cast<int64_t>(kLanes) != 0) {
      CrossLanes(registers);
      Use(kVector, registers);
    } else if (from_end == 2 && offset % tile_rows != 0) {
      Use(kVector, 2 * registers);
    }
  }

  void Add(vector::ExtractStridedSliceOp op) {
    layout_ = LayoutOf(op.getSource());
    const int64_t rank = std::ssize(ShapeOf(op));
    for (const auto [axis, offset] :
         llvm::enumerate(op.getOffsets().getAsRange<mlir::IntegerAttr>()))
      Shift(op, rank - static_cast<int64_t>(axis), offset.getInt());
  }

  void Add(ConcatenateOp op) {
    const int64_t from_end = std::ssize(ShapeOf(op)) - op.getAxis();
    if (llvm::all_equal(op.getSources())) return Repeat(op.getSources().front(), from_end);
    int64_t offset = 0;
    for (const Value source : op.getSources()) {
      Shift(source, from_end, offset);
      offset += ShapeOf(source)[op.getAxis()];
    }
  }

  // A piece that is smaller than a register is doubled until it fills one, which is then
  // replicated.
  void Repeat(Value piece, int64_t from_end) {
    layout_ = LayoutOf(piece);
    const Extent extent = ExtentOf(piece, {});
    if (from_end == 1 && extent.lanes <= kLanes) {
      const double doublings = layout_.same_lanes ? 0 : std::log2(kLanes / extent.lanes);
      if (doublings > 0) CrossLanes(doublings * Registers(piece));
      Use(kVector, doublings * Registers(piece));
      layout_.same_lanes = true;
    }
    layout_.same_rows |= from_end == 2 && extent.rows <= kSublanes * 32 / BitsOfValue(piece);
  }

  void Add(vector::ExtractOp op) {
    if (HasVectorType(op)) return;
    Use(kVector, 1);
    work_.latency = is_sparse_ ? kSubcoreLatency : kVectorToScalarCycles;
  }

  void Add(RotateOp op) {
    llvm::APInt amount;
    const bool is_constant =
        mlir::matchPattern(op.getAmount(), mlir::m_ConstantInt(&amount)) && !op.getStride();
    Shift(op, std::ssize(ShapeOf(op)) - op.getAxis(), is_constant ? amount.getSExtValue() : 1);
  }

  void Add(GatherOp op) { Shift(op, std::ssize(ShapeOf(op)) - op.getAxis(), 1); }

  void Reduce(Value source, llvm::ArrayRef<int64_t> axes, double instructions) {
    const int64_t rank = std::ssize(ShapeOf(source));
    const bool over_lanes = llvm::is_contained(axes, rank - 1) && !LayoutOf(source).is_column;
    const bool over_rows =
        llvm::is_contained(axes, LayoutOf(source).is_column ? rank - 1 : rank - 2);
    layout_ = {.same_lanes = over_lanes || LayoutOf(source).same_lanes,
               .is_column = over_lanes && !over_rows};
    const Value result = op_->getResult(0);
    const double before = Registers(source, LayoutOf(source), 32);
    const double after = Registers(result, layout_, 32);
    Use(kVector, instructions * (std::max(before - after, 0.0) + (over_rows ? 6 * after : 0)));
    if (over_lanes) CrossLanes(after);
    if (over_lanes && !is_sparse_) work_.latency = issue_.reduction_latency;
    depth_ = kVectorLatency * (std::log2(std::max(before / after, 1.0)) + (over_rows ? 6 : 0));
    if (!HasVectorType(result)) work_.latency += kVectorToScalarCycles;
  }

  void Add(vector::MultiDimReductionOp op) { Reduce(op.getSource(), op.getReductionDims(), 1); }
  void Add(ArgReduceOp op) { Reduce(op.getSource(), {op.getAxis()}, 4); }

  WorkCounter& counter_;
  const Issue& issue_;
  mlir::Operation* op_;
  bool is_sparse_;
  Work work_;
  Layout layout_;     // Of the results.
  double depth_ = 0;  // Cycles of its own dependent instructions, besides the work's latency.
};

WorkCounter::WorkCounter(const Figures& figures, KernelOp kernel) : figures_(figures) {
  llvm::DenseSet<int64_t> whole_sizes;
  for (WindowOpInterface window : kernel.getOps<WindowOpInterface>()) {
    for (const auto [block, array] :
         llvm::zip(window.getRef().getType().getShape(), window.getArrayType().getShape()))
      (block < array ? cut_sizes_ : whole_sizes).insert(block);
  }
  for (const int64_t size : whole_sizes) cut_sizes_.erase(size);
}

Work WorkCounter::Count(mlir::Operation* op) { return Op(*this, op).Count(); }

}  // namespace smalti::interp
