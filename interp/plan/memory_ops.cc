// Ops on refs: views, loads, stores, DMAs and semaphores.
#include "dialect/effects.h"
#include "interp/ops/debug.h"
#include "interp/ops/shape.h"
#include "interp/ops/sync.h"
#include "interp/ops/view.h"
#include "interp/plan/emit.h"

namespace smalti::interp {

namespace {

// Where a load repeats one element along an axis, the address has only that element.
template <typename Op>
ops::Address AddressOf(Builder& builder, Op op, mlir::Type value) {
  const auto vector = mlir::dyn_cast<mlir::VectorType>(value);
  ops::Address address{
      .ref = builder.Use(op.getRef()),
      .indices = builder.Use(op.getIndices()),
      .shape = Dims::Filled(op.getIndices().size() - (vector ? vector.getRank() : 0), 1),
      .steps = DimsOf(op.getStrides().value_or(llvm::ArrayRef<int64_t>()))};
  if (vector) {
    for (const int64_t size : vector.getShape()) address.shape.push_back(size);
  }
  for (int axis = 0; axis < address.steps.size(); ++axis) {
    if (address.steps[axis] == 0) address.shape[axis] = 1;
    if (address.shape[axis] == 1) address.steps[axis] = 1;
  }
  return address;
}

ops::Slice PlanSlice(Builder& builder, SliceOp op) {
  ops::Slice slice{.source = builder.Use(op.getSource()),
                   .result = 0,
                   .starts = builder.Use(op.getOffsets()),
                   .sizes = {}};
  auto dynamic = op.getDynamicSizes().begin();
  for (const int64_t size : op.getType().getShape()) {
    slice.sizes.push_back(size < 0 ? builder.Use(*dynamic++) : builder.Constant(size));
  }
  return slice;
}

void Emit(Builder& builder, SliceOp op) {
  ops::Slice slice = PlanSlice(builder, op);
  slice.result = builder.Define(op);
  builder.EmitOp(std::move(slice));
}

void Emit(Builder& builder, SqueezeOp op) {
  uint32_t axes = (1U << op.getSource().getType().getRank()) - 1;
  for (const int64_t kept : op.getKeptAxes()) axes &= ~(1U << kept);
  if (!IsFusedIntoUser(op.getSource().getDefiningOp())) {
    return builder.EmitOp(ops::Squeeze{builder.Use(op.getSource()), builder.Define(op), axes});
  }
  ops::Slice slice = PlanSlice(builder, op.getSource().getDefiningOp<SliceOp>());
  slice.result = builder.Define(op);
  slice.squeezed_axes = axes;
  builder.EmitOp(std::move(slice));
}

void Emit(Builder& builder, ReshapeOp op) {
  builder.EmitOp(ops::ReshapeRef{builder.Use(op.getSource()), builder.Define(op),
                                 DimsOf(op.getType().getShape())});
}

// The buffer is already kept in a TPU's order (see IsOnlyReinterpreted), so this is a reshape.
void Emit(Builder& builder, ReinterpretOp op) {
  if (!isUntiled(op.getSource()) && !IsLinear(op.getSource().getType()) &&
      !IsOnlyReinterpreted(op.getSource())) {
    return builder.Fail(FindingKind::kUnsupported,
                        "Smalti can reinterpret only an allocation, or an unaliased HBM array of "
                        "whole tiles, that the kernel uses in no other way");
  }
  builder.EmitOp(ops::ReshapeRef{builder.Use(op.getSource()), builder.Define(op),
                                 DimsOf(op.getType().getShape())});
}

void Emit(Builder& builder, UnionOp op) {
  ops::Overlay overlay;
  mlir::ValueRange rest = op.getRefs();
  for (const int64_t size : op.getGroups()) {
    overlay.groups.push_back(builder.Use(rest.take_front(size)));
    rest = rest.drop_front(size);
  }
  builder.EmitOp(std::move(overlay));
}

void Emit(Builder& builder, RefBitcastOp op) {
  builder.EmitOp(ops::BitcastRef{builder.Use(op.getSource()), builder.Define(op),
                                 ElementTypeOf(op.getType())});
}

void Emit(Builder& builder, PadOp op) {
  builder.EmitOp(ops::PadRef{builder.Use(op.getSource()), builder.Define(op),
                             DimsOf(op.getType().getShape())});
}

void EmitSameView(Builder& builder, mlir::Operation* op) {
  builder.EmitOp(ops::Squeeze{builder.Use(op->getOperand(0)), builder.Define(op->getResult(0)), 0});
}
void Emit(Builder& builder, SpaceCastOp op) { EmitSameView(builder, op); }
void Emit(Builder& builder, AnnotateOp op) { EmitSameView(builder, op); }

void Emit(Builder& builder, InSpaceOp op) {
  const mlir::Value root = rootOf(op.getRef());
  MemorySpace space = mlir::cast<RefType>(root.getType()).getSpace();
  if (space == MemorySpace::Any) {
    auto operand = root.getDefiningOp<WindowOpInterface>();
    space = (operand ? operand.getPlacement() : std::nullopt).value_or(MemorySpace::Hbm);
  }
  builder.Bind(op, builder.Constant(space == op.getSpace() ? ~Lane{0} : 0));
}

void Emit(Builder& builder, LoadOp op) {
  const ops::Address address = PlanLoad(builder, op);
  if (!IsVector(op)) return builder.EmitOp(ops::ScalarLoad{address, builder.Define(op)});
  const ValueType* type = builder.TypeOf(op.getType());
  const bool repeats = Product(address.shape) != type->count;
  const std::optional<Slot> mask = builder.UseIfAny(op.getMask());
  const auto next_slot = [&](bool last) {
    return last ? builder.Define(op) : builder.NewTemporary();
  };

  Slot value = next_slot(!repeats && !mask);
  builder.EmitOp(
      ops::Load{address, repeats ? builder.TypeOf(type->element, address.shape) : type, value});
  if (repeats) {
    ops::Restride broadcast{
        .source = value, .start = {}, .axes = {}, .type = type, .result = next_slot(!mask)};
    for (int axis = 0; axis < address.shape.size(); ++axis) {
      broadcast.axes.push_back({axis, address.shape[axis] == 1 ? 0 : 1});
    }
    value = broadcast.result;
    builder.EmitOp(std::move(broadcast));
  }
  if (mask) builder.EmitOp(ops::MaskLoaded{address.ref, value, *mask, builder.Define(op)});
}

void Emit(Builder& builder, StoreOp op) {
  ops::Store store = PlanStore(builder, op);
  store.value = builder.Use(SkipFusedOp(op.getValue()));
  if (!IsVector(op.getValue())) return builder.EmitOp(ops::ScalarStore{store.address, store.value});
  store.mask = builder.UseIfAny(op.getMask());
  builder.AddWork(Product(store.address.shape));
  builder.EmitOp(std::move(store));
}

template <typename Op>
ops::Peer PeerOf(Builder& builder, Op op, mlir::Value semaphore) {
  return {.device = builder.UseIfAny(op.getDevice()),
          .core = builder.UseIfAny(op.getCore()),
          .subcore = builder.UseIfAny(op.getSubcore()),
          .kind = OwnerOf(semaphore)};
}

void Emit(Builder& builder, DmaStartOp op) {
  // A local copy signals one semaphore, when both of its sides are done.
  const mlir::Value sent = op.isRemote() ? op.getSourceSemaphore() : nullptr;
  const mlir::Value arrived =
      sent || !op.getSourceSemaphore() ? op.getTargetSemaphore() : op.getSourceSemaphore();
  builder.EmitOp(ops::DmaStart{.source = builder.Use(op.getSource()),
                               .target = builder.Use(op.getTarget()),
                               .source_semaphore = builder.UseIfAny(sent),
                               .target_semaphore = builder.Use(arrived),
                               .peer = PeerOf(builder, op, arrived)});
  if (const RefType moved = op.getTarget().getType(); moved.hasStaticShape())
    builder.AddWork(moved.getNumElements());
}

void Emit(Builder& builder, DmaWaitOp op) {
  EmitDmaWait(builder, op, op.getAwaitedSemaphore(), op.getAwaitedRef());
}

void Emit(Builder& builder, SemaphoreSignalOp op) {
  builder.EmitOp(ops::Signal{builder.Use(op.getSemaphore()), builder.Use(op.getAmount()),
                             PeerOf(builder, op, op.getSemaphore())});
}

void Emit(Builder& builder, SemaphoreWaitOp op) {
  builder.EmitOp(ops::Wait{builder.Use(op.getSemaphore()), builder.Use(op.getAmount())});
}

void Emit(Builder& builder, SemaphoreReadOp op) {
  builder.EmitOp(
      ops::ReadSemaphore{builder.Use(op.getSemaphore()), builder.Define(op), IsInPollingLoop(op)});
}

void Emit(Builder& builder, BarrierSemaphoreOp op) {
  std::deque<LocalPlan>& locals = builder.program().locals;
  const auto is_barrier = [](const LocalPlan& local) { return local.spec.role == Role::kBarrier; };
  if (llvm::none_of(locals, is_barrier)) PlanLocal(builder, op, "barrier", Role::kBarrier);
  builder.EmitOp(ops::Squeeze{*llvm::find_if(locals, is_barrier)->ref, builder.Define(op), 0});
}

void Emit(Builder& builder, PrintRefOp op) {
  builder.EmitOp(ops::PrintRef{op.getLabel().str(), builder.Use(op.getRef()), op.getIsUnsigned()});
}

}  // namespace

void EmitDmaWait(Builder& builder, mlir::Operation* wait, mlir::Value semaphore,
                 mlir::Value awaited) {
  const auto bits = wait->getAttrOfType<mlir::IntegerAttr>(kAwaitedBitsAttrName);
  builder.EmitOp(ops::DmaWait{builder.Use(semaphore), builder.Use(awaited),
                              bits ? std::optional(bits.getInt()) : std::nullopt});
}

ops::Address PlanLoad(Builder& builder, LoadOp load) {
  return AddressOf(builder, load, load.getType());
}

ops::Store PlanStore(Builder& builder, StoreOp store) {
  return {.address = AddressOf(builder, store, store.getValue().getType()), .value = 0, .mask = {}};
}

bool EmitMemoryOp(Builder& builder, mlir::Operation* op) {
  return Dispatch<UnionOp, SliceOp, SqueezeOp, ReshapeOp, ReinterpretOp, RefBitcastOp, PadOp,
                  SpaceCastOp, AnnotateOp, InSpaceOp, LoadOp, StoreOp, DmaStartOp, DmaWaitOp,
                  SemaphoreSignalOp, SemaphoreWaitOp, SemaphoreReadOp, BarrierSemaphoreOp,
                  PrintRefOp>(op, [&](auto typed) { Emit(builder, typed); });
}

}  // namespace smalti::interp
