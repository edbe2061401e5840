// Blocks and structured control flow, as jumps.
#include <algorithm>

#include "interp/ops/debug.h"
#include "interp/ops/scalar.h"
#include "interp/ops/view.h"
#include "interp/plan/cost/segments.h"
#include "interp/plan/coverage.h"
#include "interp/plan/debug_info.h"
#include "interp/plan/emit.h"
#include "interp/plan/refusals.h"
#include "interp/plan/vectorization.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace smalti::interp {

namespace {

namespace scf = mlir::scf;

// A parallel copy: a source may be the target of an earlier move.
void EmitMoves(Builder& builder, mlir::ValueRange values, llvm::ArrayRef<Slot> targets) {
  const auto move = [&](bool is_vector, Slot to, Slot from) {
    if (to == from) return;
    builder.Emit({.run = is_vector ? ops::MoveVector : ops::MoveScalar, .result = to, .a = from});
    builder.Forward(from, is_vector, to, is_vector);
  };
  std::vector<Slot> sources = builder.Use(values);
  for (size_t i = 0; i < sources.size(); ++i) {
    const bool is_vector = IsVector(values[i]);
    const bool overwritten = llvm::any_of(llvm::seq(i), [&](size_t earlier) {
      return IsVector(values[earlier]) == is_vector && targets[earlier] == sources[i];
    });
    if (!overwritten) continue;
    const Slot saved = is_vector ? builder.NewTemporary() : builder.NewScalar();
    move(is_vector, saved, std::exchange(sources[i], saved));
  }
  for (size_t i = 0; i < sources.size(); ++i) move(IsVector(values[i]), targets[i], sources[i]);
}

void ReleaseTemporaries(Builder& builder) {
  for (const Slot slot : builder.TakeTemporaries()) builder.ReleaseVector(slot);
}

std::vector<Slot> DefineAll(Builder& builder, mlir::ValueRange values) {
  std::vector<Slot> slots;
  for (const mlir::Value value : values) slots.push_back(builder.Define(value));
  return slots;
}

void BindAll(Builder& builder, mlir::ValueRange values, llvm::ArrayRef<Slot> slots) {
  for (const auto [value, slot] : llvm::zip(values, slots)) builder.Bind(value, slot);
}

// While in scope, multiplies the builder's estimate of work by a loop's trip count.
class LoopWeight {
 public:
  LoopWeight(Builder& builder, std::optional<int64_t> trips)
      : builder_(builder), outer_(builder.repeats) {
    constexpr int64_t kGuessedTrips = 8;
    builder.repeats *= static_cast<double>(trips.value_or(kGuessedTrips));
  }
  ~LoopWeight() { builder_.repeats = outer_; }

 private:
  Builder& builder_;
  double outer_;
};

void Emit(Builder& builder, scf::IfOp op) {
  const std::vector<Slot> results = DefineAll(builder, op.getResults());
  const Slot condition = EmitIndependenceTest(builder, op).value_or(builder.Use(op.getCondition()));
  const int32_t branch = builder.Emit({.run = ops::JumpUnless, .a = condition});
  EmitBlock(builder, *op.thenBlock(), results);
  if (op.elseBlock() == nullptr ||
      (results.empty() && op.elseBlock()->without_terminator().empty())) {
    return builder.SetJump(branch, builder.here());
  }
  const int32_t skip = builder.Emit({.run = ops::Jump});
  builder.SetJump(branch, builder.here());
  EmitBlock(builder, *op.elseBlock(), results);
  builder.SetJump(skip, builder.here());
}

void Emit(Builder& builder, scf::ForOp op) {
  const std::vector<Slot> carried = DefineAll(builder, op.getResults());
  BindAll(builder, op.getRegionIterArgs(), carried);
  EmitMoves(builder, op.getInitArgs(), carried);
  ReleaseTemporaries(builder);
  const auto note = [&](LoopEvent event) {
    if (op->hasAttr(kIndependentAttrName)) builder.EmitOp(ops::NoteIndependentLoop{event});
  };
  note(LoopEvent::kEnter);
  Instruction loop{.run = ops::EnterLoop,
                   .result = builder.Define(op.getInductionVar()),
                   .a = builder.Use(op.getLowerBound()),
                   .b = builder.Use(op.getUpperBound()),
                   .c = builder.Use(op.getStep())};
  const int32_t entry = builder.Emit(loop);
  const std::optional<llvm::APInt> trips = op.getStaticTripCount();
  const LoopWeight weight(builder,
                          trips ? std::optional<int64_t>(trips->getZExtValue()) : std::nullopt);
  EmitBlock(builder, *op.getBody(), carried);
  builder.At(op);
  note(LoopEvent::kNextIteration);
  loop.run = ops::RepeatLoop;
  builder.SetJump(builder.Emit(loop), entry + 1);
  builder.SetJump(entry, builder.here());
  note(LoopEvent::kLeave);
}

void Emit(Builder& builder, scf::WhileOp op) {
  const std::vector<Slot> carried = DefineAll(builder, op.getBeforeArguments());
  std::vector<Slot> results = DefineAll(builder, op.getResults());
  BindAll(builder, op.getAfterArguments(), results);
  EmitMoves(builder, op.getInits(), carried);
  ReleaseTemporaries(builder);
  const LoopWeight weight(builder, std::nullopt);
  const int32_t top = builder.here();
  const Slot condition = builder.NewScalar();
  results.insert(results.begin(), condition);
  EmitBlock(builder, *op.getBeforeBody(), results);
  builder.At(op);
  const int32_t exit = builder.Emit({.run = ops::JumpUnless, .a = condition});
  EmitBlock(builder, *op.getAfterBody(), carried);
  builder.At(op);
  builder.SetJump(builder.Emit({.run = ops::Jump}), top);
  builder.SetJump(exit, builder.here());
  if (builder.debugging()) return;
  for (const mlir::Value argument : op.getBeforeArguments()) builder.Release(argument);
}

void Emit(Builder& builder, ScopeOp op) {
  EmitBlock(builder, *op.getBody(), DefineAll(builder, op.getResults()));
}

void Emit(Builder& builder, SubcoresOp op) {
  const int32_t branch =
      builder.Emit({.run = ops::JumpUnlessKind, .a = static_cast<Slot>(KindOf(op.getKind()))});
  EmitBlock(builder, *op.getBody(), {});
  builder.SetJump(branch, builder.here());
}

// A union takes as much memory as its largest group.
bool IsInSmallerGroup(AllocOp op) {
  const auto found = llvm::find_if(op->getUsers(), llvm::IsaPred<UnionOp>);
  if (found == op->user_end()) return false;
  auto shared = mlir::cast<UnionOp>(*found);
  mlir::ValueRange rest = shared.getRefs();
  mlir::ValueRange largest;
  const auto bits = [](mlir::ValueRange refs) {
    int64_t total = 0;
    for (const mlir::Type type : refs.getTypes())
      total += mlir::cast<RefType>(type).getNumElements() * BitsOf(ElementTypeOf(type));
    return total;
  };
  for (const int64_t size : shared.getGroups()) {
    if (bits(rest.take_front(size)) > bits(largest)) largest = rest.take_front(size);
    rest = rest.drop_front(size);
  }
  return !llvm::is_contained(largest, op.getRef());
}

void Emit(Builder& builder, AllocOp op) {
  const int local = PlanLocal(builder, op.getRef(), op.getName(), Role::kScoped);
  builder.scoped.push_back(local);
  builder.program().locals[local].shares_memory = IsInSmallerGroup(op);
  builder.EmitOp(ops::Allocate{.local = local, .result = builder.Define(op.getRef())});
}

void SetPipelinePoint(Builder& builder, std::vector<Slot> point) {
  if (point == builder.pipeline_point) return;
  builder.pipeline_point = point;
  builder.EmitOp(ops::SetPipelinePoint{std::move(point)});
}

void Emit(Builder& builder, PipelineStepOp op) {
  SetPipelinePoint(builder, builder.Use(op.getPoint().take_front(kMaxRank)));
}

void EmitOp(Builder& builder, mlir::Operation* op) {
  if (const std::optional<int64_t> segment = SegmentEndedBy(op)) {
    builder.Emit({.run = ops::EndSegment, .a = static_cast<Slot>(*segment)});
    return;
  }
  if (const std::optional<int64_t> block = BlockCountedBy(op)) {
    builder.Emit({.run = ops::CountBlock, .a = static_cast<Slot>(*block)});
    return;
  }
  if (const std::optional<size_t> number = RefusalWatchedBy(op)) {
    return builder.EmitOp(
        ops::WatchIndex{.index = builder.Use(op->getOperand(0)),
                        .values = builder.program().refusals[*number].index_values});
  }
  if (EmitVectorOp(builder, op) || EmitScalarOp(builder, op) || EmitMemoryOp(builder, op) ||
      EmitSparseOp(builder, op) || EmitMatrixUnitOp(builder, op))
    return;
  const auto emit = [&](auto typed) { Emit(builder, typed); };
  if (Dispatch<scf::IfOp, scf::ForOp, scf::WhileOp, ScopeOp, SubcoresOp, AllocOp, PipelineStepOp>(
          op, emit))
    return;
  builder.Fail(FindingKind::kUnsupported,
               "Smalti cannot run " + op->getName().getStringRef().str());
}

void MaterializeResultsIfPlain(Builder& builder, mlir::Operation* op) {
  if (!builder.plain() || builder.failure()) return;
  for (const mlir::Value result : op->getResults()) {
    if (IsVector(result))
      builder.MaterializeIfPlain(builder.Use(result), builder.TypeOf(result.getType()));
  }
}

// Semaphores are freed first. A DMA that is never awaited is then reported as such, and not again
// when its buffer is freed.
void FreeScoped(Builder& builder, size_t kept) {
  Program& program = builder.program();
  std::vector<int>& scoped = builder.scoped;
  if (scoped.size() == kept) return;
  program.scoped_sets.push_back(scoped);
  std::ranges::sort(llvm::drop_begin(scoped, kept), {}, [&](int local) {
    return std::pair(program.locals[local].spec.space != Space::kSemaphore, local);
  });
  for (const int local : llvm::drop_begin(scoped, kept)) {
    builder.At(program.locals[local].spec.site);
    builder.EmitOp(ops::Free{.local = local});
  }
  scoped.resize(kept);
}

}  // namespace

void EmitBlock(Builder& builder, mlir::Block& block, llvm::ArrayRef<Slot> results) {
  const size_t outer_scoped = builder.scoped.size();
  const std::vector<Slot> outer_point = builder.pipeline_point;
  const FusedBlock fused(block, builder.fuses());
  std::optional<DebugScope> debug_scope;
  if (builder.debugging()) debug_scope.emplace(builder, block);
  for (const FusionGroup& group : fused.groups()) {
    if (builder.failure()) break;
    mlir::Operation* first = group.chain.empty() ? group.op : group.chain[0];
    if (debug_scope) debug_scope->AdvanceTo(first);
    builder.At(first);
    if (builder.tracing()) EmitFlowBefore(builder, first);
    if (!group.chain.empty()) {
      EmitChain(builder, fused, group);
    } else if (group.op->hasTrait<mlir::OpTrait::IsTerminator>()) {
      EmitMoves(builder, group.op->getOperands(), results);
    } else {
      EmitOp(builder, group.op);
      MaterializeResultsIfPlain(builder, group.op);
    }
    if (builder.tracing() && !builder.failure()) EmitFlowAfter(builder, first);
    ReleaseTemporaries(builder);
    if (debug_scope) continue;
    for (const mlir::Value value : group.last_used) builder.Release(value);
  }
  if (debug_scope && !builder.failure()) debug_scope->AdvanceTo(nullptr);
  SetPipelinePoint(builder, outer_point);
  FreeScoped(builder, outer_scoped);
}

}  // namespace smalti::interp
