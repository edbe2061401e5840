// The ops of a vector subcore that are left after Expand.
#include "interp/ops/indexed.h"
#include "interp/ops/indirect_dma.h"
#include "interp/ops/scan.h"
#include "interp/ops/sync.h"
#include "interp/plan/emit.h"

namespace smalti::interp {

namespace {

template <typename Op>
ops::Addresses AddressesOf(Builder& builder, Op op) {
  return {builder.Use(op.getRef()), builder.Use(op.getIndices()), builder.UseIfAny(op.getMask())};
}

void Emit(Builder& builder, IndexedLoadOp op) {
  builder.EmitOp(
      ops::IndexedLoad{AddressesOf(builder, op), builder.TypeOf(op.getType()), builder.Define(op)});
}

void Emit(Builder& builder, IndexedStoreOp op) {
  builder.EmitOp(
      ops::IndexedStore{AddressesOf(builder, op), builder.Use(op.getValue()), op.getAdd()});
}

void Emit(Builder& builder, FetchAndAddOp op) {
  const ops::Address address{.ref = builder.Use(op.getRef()),
                             .indices = builder.Use(op.getIndices()),
                             .shape = Dims::Filled(op.getIndices().size(), 1),
                             .steps = {}};
  builder.EmitOp(ops::FetchAndAdd{address, builder.Use(op.getAmount()),
                                  builder.Use(op.getSubcore()), builder.Define(op)});
}

void Emit(Builder& builder, IndirectDmaStartOp op) {
  builder.EmitOp(ops::IndirectDma{.source = builder.Use(op.getSource()),
                                  .target = builder.Use(op.getTarget()),
                                  .offsets = builder.Use(op.getOffsets()),
                                  .offsets_are_ref = !IsVector(op.getOffsets()),
                                  .semaphore = builder.Use(op.getSemaphore()),
                                  .skipped = builder.UseIfAny(op.getSkipped()),
                                  .gathers = op.isGather(),
                                  .adds = op.getAdd()});
}

void Emit(Builder& builder, IndirectDmaWaitOp op) {
  EmitDmaWait(builder, op, op.getSemaphore(), op.isGather() ? op.getTarget() : op.getSource());
}

LaneOp LaneOpFor(ScanKind kind, bool is_float) {
  if (kind == ScanKind::Add) return is_float ? LaneOp::kAddF : LaneOp::kAddI;
  if (kind == ScanKind::Max) return is_float ? LaneOp::kMaximumF : LaneOp::kMaxU;
  return is_float ? LaneOp::kMinimumF : LaneOp::kMinU;
}

// JAX gives these ops a mask even if it selects every lane.
std::optional<Slot> UseUnlessFull(Builder& builder, mlir::Value mask) {
  const bool is_full = mask && builder.UniformOf(mask) == builder.Constant(~Lane{0});
  return is_full ? std::nullopt : builder.UseIfAny(mask);
}

void Emit(Builder& builder, ScanOp op) {
  builder.EmitOp(ops::Scan{LaneOpFor(op.getKind(), IsFloat(ElementTypeOf(op.getType()))),
                           builder.Use(op.getSource()), UseUnlessFull(builder, op.getMask()),
                           builder.Define(op)});
}

void Emit(Builder& builder, ScanCountOp op) {
  builder.EmitOp(ops::ScanCount{builder.Use(op.getSource()), builder.Use(op.getMask()),
                                builder.TypeOf(op.getCounts().getType()),
                                builder.Define(op.getIsLast()), builder.Define(op.getCounts())});
}

void Emit(Builder& builder, SortOp op) {
  builder.EmitOp(ops::Sort{builder.Use(op.getKeys()), builder.Use(op.getValues()),
                           UseUnlessFull(builder, op.getMask()), op.getDescending(),
                           builder.TypeOf(op.getCounted().getType()),
                           builder.Define(op.getCounted()), builder.Define(op.getSortedKeys()),
                           builder.Define(op.getSortedValues())});
}

}  // namespace

bool EmitSparseOp(Builder& builder, mlir::Operation* op) {
  return Dispatch<IndexedLoadOp, IndexedStoreOp, FetchAndAddOp, IndirectDmaStartOp,
                  IndirectDmaWaitOp, ScanOp, ScanCountOp, SortOp>(
      op, [&](auto typed) { Emit(builder, typed); });
}

}  // namespace smalti::interp
