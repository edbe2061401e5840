#include "interp/ops/scalar.h"

#include <array>
#include <bit>
#include <utility>

#include "interp/machine/core.h"
#include "interp/ops/lane_taint.h"
#include "interp/ops/non_finite.h"
#include "interp/simd/kernels.h"
#include "interp/simd/rough.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

[[gnu::noinline]] const Instruction* FinishUnusual(LaneOp op, Lane bits, Core& core,
                                                   const Instruction* instruction) {
  const ScalarValue a = core.scalar(instruction->a);
  const ScalarValue b = core.scalar(instruction->b);
  const ScalarValue c = core.scalar(instruction->c);
  Taint taint = 0;
  const TaintedLanes in{{&a.bits, &b.bits, &c.bits}, {&a.taint, &b.taint, &c.taint}};
  PropagateTaints(op, in, &taint, 1);
  if (core.tracks_nans()) {
    core.set_site(instruction->site);
    FollowNonFinite(core, op, in, &bits, &taint, 1);
  }
  core.scalar(instruction->result) = {.bits = bits, .taint = taint};
  return core.Continue(instruction, instruction + 1);
}

// From a vector's result, since the error depends on its last bits.
Lane RoughResult(LaneOp op, const Chip& chip, Lane a, Lane b) {
  Lane result = 0;
  KernelFor(op)(&result, &a, &b, &a, 1);
  Roughen(op, chip.accuracy, &result, 1);
  return result;
}

template <LaneOp op>
Lane ScalarResult(const Core& core, Lane a, Lane b, Lane c) {
  if constexpr (OnTpu(op) != op) {
    if (core.options().numerics != Numerics::kExact) return Scalar<OnTpu(op)>(a, b, c);
  } else if constexpr (scalar::IsTranscendental(op)) {
    if (core.options().numerics == Numerics::kRough)
      return RoughResult(op, *core.options().chip, a, b);
  }
  return Scalar<op>(a, b, c);
}

template <LaneOp op>
const Instruction* RunScalar(Core& core, const Instruction* instruction) {
  const ScalarValue a = core.scalar(instruction->a);
  const ScalarValue b = ArityOf(op) > 1 ? core.scalar(instruction->b) : ScalarValue{};
  const ScalarValue c = ArityOf(op) > 2 ? core.scalar(instruction->c) : ScalarValue{};
  const Lane bits = ScalarResult<op>(core, a.bits, b.bits, c.bits);
  if ((a.taint | b.taint | c.taint) != 0 ||
      (CanOverflow(op) && ClassOf(bits) != FloatClass::kFinite)) [[unlikely]] {
    return FinishUnusual(op, bits, core, instruction);
  }
  core.scalar(instruction->result) = {.bits = bits};
  SMALTI_RUN_NEXT(core, instruction + 1);
}

template <size_t... ops>
constexpr std::array<Handler, sizeof...(ops)> ScalarHandlers(std::index_sequence<ops...>) {
  return {&RunScalar<static_cast<LaneOp>(ops)>...};
}

}  // namespace

Handler ScalarHandler(LaneOp op) {
  static constexpr auto kHandlers =
      ScalarHandlers(std::make_index_sequence<static_cast<size_t>(LaneOp::kCount)>());
  return kHandlers[static_cast<size_t>(op)];
}

const Instruction* MoveScalar(Core& core, const Instruction* instruction) {
  core.scalar(instruction->result) = core.scalar(instruction->a);
  SMALTI_RUN_NEXT(core, instruction + 1);
}

const Instruction* MoveVector(Core& core, const Instruction* instruction) {
  core.vector(instruction->result) = core.vector(instruction->a);
  SMALTI_RUN_NEXT(core, instruction + 1);
}

const Instruction* ReleaseVector(Core& core, const Instruction* instruction) {
  core.vector(instruction->a).Release();
  SMALTI_RUN_NEXT(core, instruction + 1);
}

const Instruction* GridSize(Core& core, const Instruction* instruction) {
  const int64_t size = core.grid()[static_cast<int>(instruction->a)];
  core.scalar(instruction->result) = {.bits = static_cast<Lane>(size)};
  return instruction + 1;
}

const Instruction* DeviceId(Core& core, const Instruction* instruction) {
  core.scalar(instruction->result) = {.bits = static_cast<Lane>(core.options().device_id)};
  return instruction + 1;
}

const Instruction* AssumeMultiple(Core& core, const Instruction* instruction) {
  const ScalarValue value = core.scalar(instruction->a);
  const int32_t multiple = core.scalar(instruction->b).AsInt();
  if (value.taint != 0) {
    // Had the earlier steps run first, there might have been a value to check.
    if (core.speculative()) core.Halt();
  } else if (value.AsInt() % multiple != 0) {
    core.set_site(instruction->site);
    core.Raise(fault::FalseMultiple{value.AsInt(), multiple});
  }
  return core.Continue(instruction, instruction + 1);
}

const Instruction* Jump(Core& core, const Instruction* instruction) {
  return core.Continue(instruction, instruction + instruction->jump);
}

const Instruction* JumpUnlessKind(Core& core, const Instruction* instruction) {
  return instruction +
         (core.name().kind == static_cast<CoreKind>(instruction->a) ? 1 : instruction->jump);
}

const Instruction* JumpUnless(Core& core, const Instruction* instruction) {
  const ScalarValue condition = core.scalar(instruction->a);
  const Instruction* next = instruction + (condition.bits != 0 ? 1 : instruction->jump);
  if (condition.taint == 0) [[likely]] {
    SMALTI_RUN_NEXT(core, next);
  }
  core.set_site(instruction->site);
  core.RequireDefined(condition.taint, Decision::kBranch);
  return core.Continue(instruction, next);
}

const Instruction* EnterLoop(Core& core, const Instruction* instruction) {
  const ScalarValue begin = core.scalar(instruction->a);
  const ScalarValue end = core.scalar(instruction->b);
  const ScalarValue step = core.scalar(instruction->c);
  core.set_site(instruction->site);
  core.RequireDefined(Merged(begin.taint, Merged(end.taint, step.taint)), Decision::kLoopBound);
  core.scalar(instruction->result) = {.bits = begin.bits};
  const bool runs = begin.AsInt() < end.AsInt();
  if (runs && step.AsInt() <= 0 && !core.halted()) {
    core.log().Unsupported("a loop whose step is not positive");
  }
  return core.Continue(instruction, instruction + (runs ? 1 : instruction->jump));
}

const Instruction* RepeatLoop(Core& core, const Instruction* instruction) {
  ScalarValue& counter = core.scalar(instruction->result);
  const int64_t next = int64_t{counter.AsInt()} + core.scalar(instruction->c).AsInt();
  if (next >= core.scalar(instruction->b).AsInt()) return instruction + 1;
  counter = {.bits = static_cast<Lane>(next)};
  return core.Continue(instruction, instruction + instruction->jump);
}

const Instruction* EndSegment(Core& core, const Instruction* instruction) {
  core.Notify(&Observer::OnSegment, static_cast<int32_t>(instruction->a));
  return instruction + 1;
}

const Instruction* CountBlock(Core& core, const Instruction* instruction) {
  if (!core.ignores_waits()) ++core.block_counts[instruction->a];
  return instruction + 1;
}

const Instruction* End(Core&, const Instruction*) { return nullptr; }

}  // namespace smalti::interp::ops
