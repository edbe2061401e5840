// The instructions with which a traced program follows its data.
#include <algorithm>

#include "dialect/effects.h"
#include "dialect/source.h"
#include "interp/plan/emit.h"
#include "interp/provenance/flow.h"
#include "llvm/ADT/SetVector.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace smalti::interp {

namespace {

// A value's own op comes first, and then those of its operands.
std::vector<SiteId> SitesBehind(Builder& builder, mlir::ValueRange values) {
  constexpr size_t kMostValues = 100;
  llvm::SetVector<mlir::Value> seen(values.begin(), values.end());
  llvm::SetVector<SiteId, std::vector<SiteId>> sites;
  for (size_t i = 0; i < std::min(seen.size(), kMostValues); ++i) {
    mlir::Operation* op = seen[i].getDefiningOp();
    if (auto window = mlir::dyn_cast_if_present<WindowOpInterface>(op)) {
      // Only a window that an index or a mask is loaded from, not the one that is accessed.
      const bool is_loaded = llvm::any_of(seen[i].getUsers(), [&](mlir::Operation* user) {
        return mlir::isa<LoadOp>(user) && seen.contains(user->getResult(0));
      });
      if (is_loaded && !window.getIndexMap().empty()) sites.insert(IndexSite(builder, window));
      continue;
    }
    if (op == nullptr || mlir::isa<DeclarationOpInterface, AllocOp>(op) ||
        op->hasTrait<mlir::OpTrait::ConstantLike>())
      continue;
    sites.insert(builder.SiteOf(op->getLoc()));
    seen.insert(op->operand_begin(), op->operand_end());
  }
  return sites.takeVector();
}

std::vector<SiteId> GuardSites(Builder& builder, mlir::Operation* op) {
  std::vector<SiteId> sites;
  for (op = op->getParentOp(); !mlir::isa<KernelOp>(op); op = op->getParentOp()) {
    if (!mlir::isa<mlir::scf::IfOp, mlir::scf::ForOp, mlir::scf::WhileOp>(op)) continue;
    sites.push_back(builder.SiteOf(op->getLoc()));
    auto loop = mlir::dyn_cast<mlir::scf::ForOp>(op);
    llvm::append_range(
        sites,
        SitesBehind(builder, loop ? op->getOperands().take_front(loop.getNumControlOperands())
                                  : op->getOperands()));
  }
  return sites;
}

FlowValue FlowValueOf(Builder& builder, mlir::Value value) {
  return {.slot = builder.Use(value),
          .is_vector = IsVector(value),
          .type = builder.TypeOf(value.getType()),
          .is_uniform = builder.UniformOf(value).has_value()};
}

std::vector<std::vector<int64_t>> AttributesOf(mlir::Operation* op) {
  namespace vector = mlir::vector;
  using Lists = std::vector<std::vector<int64_t>>;
  const auto list = [](const auto& numbers) {
    return std::vector<int64_t>(numbers.begin(), numbers.end());
  };
  return llvm::TypeSwitch<mlir::Operation*, Lists>(op)
      .Case([&](vector::TransposeOp typed) { return Lists{list(typed.getPermutation())}; })
      .Case([&](vector::ExtractOp typed) { return Lists{list(typed.getStaticPosition())}; })
      .Case([](vector::ExtractStridedSliceOp typed) {
        Lists offsets(1);
        for (const auto offset : typed.getOffsets().getAsRange<mlir::IntegerAttr>())
          offsets[0].push_back(offset.getInt());
        return offsets;
      })
      .Case([&](vector::MultiDimReductionOp typed) {
        return Lists{list(typed.getReductionDims()),
                     {typed.getKind() == vector::CombiningKind::ADD},
                     {typed.getKind() == vector::CombiningKind::MAXIMUMF ||
                      typed.getKind() == vector::CombiningKind::MAXSI}};
      })
      .Case<ArgReduceOp, ConcatenateOp, GatherOp>(
          [](auto typed) { return Lists{{static_cast<int64_t>(typed.getAxis())}}; })
      .Case([](RotateOp typed) {
        return Lists{{static_cast<int64_t>(typed.getAxis())},
                     {static_cast<int64_t>(typed.getStride().value_or(0))},
                     {static_cast<int64_t>(typed.getStrideAxis().value_or(0))}};
      })
      .Case([&](MatmulOp typed) {
        const MatmulAxes lhs = typed.getLhsAxes();
        const MatmulAxes rhs = typed.getRhsAxes();
        return Lists{list(lhs.batch), list(lhs.free), list(lhs.contracting),
                     list(rhs.batch), list(rhs.free), list(rhs.contracting)};
      })
      .Default(Lists{});
}

void DescribeAccess(Builder& builder, mlir::Operation* op, mlir::Value value, Flow& flow) {
  llvm::SmallVector<mlir::Value> address;
  llvm::copy_if(op->getOperands(), std::back_inserter(address),
                [&](mlir::Value operand) { return operand != value; });
  // Which semaphore a DMA signals does not bear on its data.
  llvm::erase_if(address, [](mlir::Value operand) {
    const auto ref = mlir::dyn_cast<RefType>(operand.getType());
    return ref && ref.holdsSemaphores();
  });
  flow.address_sites = SitesBehind(builder, address);
  flow.guard_sites = GuardSites(builder, op);
}

template <typename Op>
void DescribeStore(Builder& builder, Op op, Flow& flow) {
  flow.kind = Flow::Kind::kStore;
  flow.operands = {FlowValueOf(builder, SkipFusedOp(op.getValue()))};
  mlir::Operation* root = rootOf(op.getRef()).getDefiningOp();
  if (auto name = root->getAttrOfType<mlir::StringAttr>("name")) flow.buffer = name.str();
  DescribeAccess(builder, op, op.getValue(), flow);
}

void DescribeComputation(Builder& builder, mlir::Operation* op, Flow& flow) {
  flow.attributes = AttributesOf(op);
  flow.has_hidden_operands = mlir::isa<MxuPopOp, FetchAndAddOp>(op);
  // A comparison of integers is taken for a mask of positions, whatever they were loaded from.
  if (flow.has_hidden_operands || mlir::isa<mlir::arith::CmpIOp>(op)) return;
  for (const mlir::Value operand : op->getOperands()) {
    flow.operands.push_back(FlowValueOf(builder, operand));
    flow.operand_sites.push_back(SitesBehind(builder, operand));
  }
}

void EmitFlow(Builder& builder, Flow flow) {
  builder.EmitOp(std::move(flow));
  builder.program().flows.push_back(static_cast<const Flow*>(builder.program().ops.back().get()));
}

Flow FlowFor(Builder& builder, mlir::Operation* op) {
  return {.op = op->getName().getStringRef().str(), .site = builder.SiteOf(op->getLoc())};
}

}  // namespace

void EmitFlowBefore(Builder& builder, mlir::Operation* op) {
  if (!mlir::isa<DmaStartOp, IndirectDmaStartOp>(op)) return;
  Flow flow = FlowFor(builder, op);
  flow.kind = Flow::Kind::kDma;
  DescribeAccess(builder, op, nullptr, flow);
  EmitFlow(builder, std::move(flow));
}

void EmitFlowAfter(Builder& builder, mlir::Operation* op) {
  const auto is_ref = llvm::IsaPred<RefType>;
  if (op->getNumRegions() > 0 || llvm::any_of(op->getResultTypes(), is_ref)) return;
  Flow flow = FlowFor(builder, op);
  for (const mlir::Value result : op->getResults())
    flow.results.push_back(FlowValueOf(builder, result));
  if (auto store = mlir::dyn_cast<StoreOp>(op)) {
    DescribeStore(builder, store, flow);
    flow.address = PlanStore(builder, store).address;
    if (store.getMask()) flow.operands.push_back(FlowValueOf(builder, store.getMask()));
  } else if (auto scatter = mlir::dyn_cast<IndexedStoreOp>(op)) {
    DescribeStore(builder, scatter, flow);
    flow.addresses = {builder.Use(scatter.getRef()), builder.Use(scatter.getIndices()),
                      builder.UseIfAny(scatter.getMask())};
    flow.adds = scatter.getAdd();
  } else if (auto load = mlir::dyn_cast<LoadOp>(op)) {
    flow.kind = Flow::Kind::kLoad;
    flow.address = PlanLoad(builder, load);
    DescribeAccess(builder, op, nullptr, flow);
  } else if (auto gather = mlir::dyn_cast<IndexedLoadOp>(op)) {
    flow.kind = Flow::Kind::kLoad;
    flow.addresses = {builder.Use(gather.getRef()), builder.Use(gather.getIndices()),
                      builder.UseIfAny(gather.getMask())};
    DescribeAccess(builder, op, nullptr, flow);
  } else if (flow.results.empty()) {
    return;
  } else if (mlir::isa<FetchAndAddOp>(op) || llvm::none_of(op->getOperandTypes(), is_ref)) {
    DescribeComputation(builder, op, flow);
    // A scalar op that changes no bits shares its operand's slot.
    const auto is_result = [&](const FlowValue& operand) {
      return !operand.is_vector && !flow.results[0].is_vector &&
             operand.slot == flow.results[0].slot;
    };
    if (llvm::any_of(flow.operands, is_result)) return;
  }
  EmitFlow(builder, std::move(flow));
}

}  // namespace smalti::interp
