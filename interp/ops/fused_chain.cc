#include "interp/ops/fused_chain.h"

#include <algorithm>
#include <optional>

#include "interp/machine/core.h"

namespace smalti::interp::ops {

namespace {

using Source = Chain::Source;

// Binding the steps to memory must be a small part of running them.
constexpr int64_t kLeastFusedLanes = 256;

// Each step's result replaces the accumulator. It is also spilled, if a later step needs it.
class Fuser {
 public:
  Fuser(const Chain& chain, std::span<const ElementType> input_types)
      : chain_(chain), input_types_(input_types), registers_(chain.registers) {
    for (const auto& [reg, scalar] : chain.uniforms)
      registers_[reg].source = {.kind = Source::kUniform, .index = scalar};
  }

  std::vector<Chain::FusedStep> Run() {
    for (const Chain::Step& step : chain_.steps) {
      if (step.action == Chain::Action::kRead) Read(step);
      if (step.action == Chain::Action::kCompute) Compute(step);
      if (step.action == Chain::Action::kWrite) Write(step);
    }
    std::vector<Chain::FusedStep> steps;
    for (const auto& [step, spill] : steps_) {
      if (step.opcodes[0] == 0 || step.exact_opcodes[0] == 0) return {};
      steps.push_back(step);
      if (spill) steps.push_back(StepOf(kernels_.stores[kLanesType], *spill));
    }
    if (passes_ < kernels_.least_passes) return {};
    return steps;
  }

 private:
  static constexpr auto kLanesType = static_cast<size_t>(ElementType::kI32);

  struct Planned {
    Chain::FusedStep step;
    std::optional<Source> spill = std::nullopt;
  };

  struct Register {
    Source source;
    size_t step = 0;  // That computes it, if its source is a spill.
  };

  static Chain::FusedStep StepOf(FusedOpcode opcode, Source operand) {
    return StepOf({opcode, opcode}, operand);
  }
  static Chain::FusedStep StepOf(std::array<FusedOpcode, 2> forms, Source operand) {
    const Chain::FusedStep::Opcodes opcodes = {forms[0], forms[1]};
    return {.opcodes = opcodes, .exact_opcodes = opcodes, .operands = {operand}};
  }

  void Define(Chain::Register reg, const Chain::FusedStep& step) {
    registers_[reg] = {.source = {.kind = Source::kSpill, .index = reg}, .step = steps_.size()};
    steps_.push_back({step});
    held_ = reg;
    ++passes_;
  }

  Source InMemory(Chain::Register reg) {
    const auto& [source, step] = registers_[reg];
    if (source.kind == Source::kSpill) steps_[step].spill = source;
    return source;
  }

  void Hold(Chain::Register reg) {
    if (held_ != reg) steps_.push_back({StepOf(kernels_.loads[kLanesType], InMemory(reg))});
    held_ = reg;
  }

  void Read(const Chain::Step& step) {
    const Source port = {.kind = Source::kPort, .index = static_cast<uint32_t>(step.port)};
    const ElementType type = input_types_[step.port];
    if (StoredBytes(type) != sizeof(Lane))
      return Define(step.reg, StepOf(kernels_.loads[static_cast<size_t>(type)], port));
    registers_[step.reg] = {.source = port};
    if (held_ == step.reg) held_.reset();
  }

  void Compute(const Chain::Step& step) {
    const auto operands = std::span(step.operands).first(step.arity);
    auto held = std::ranges::find(operands, held_);
    if (held == operands.end()) {
      // A broadcast is cheaper as the other operand.
      held = std::ranges::min_element(operands, {}, [&](Chain::Register reg) {
        return registers_[reg].source.kind == Source::kUniform;
      });
      Hold(*held);
    }
    const size_t position = held - operands.begin();
    Chain::FusedStep fused = {
        .opcodes = kernels_.ops[static_cast<size_t>(OnTpu(step.op))][position],
        .exact_opcodes = kernels_.ops[static_cast<size_t>(step.op)][position]};
    for (size_t i = 0; i < operands.size(); ++i) {
      if (i != position) fused.operands[i > position ? i - 1 : i] = InMemory(operands[i]);
    }
    const bool takes_type = step.op == LaneOp::kEncodeFloat || step.op == LaneOp::kDecodeFloat;
    if (takes_type && (position != 0 || fused.operands[0].kind != Source::kUniform))
      fused.opcodes = {};
    Define(step.reg, fused);
  }

  void Write(const Chain::Step& step) {
    const bool is_held = held_ == step.reg;
    Hold(step.reg);
    if (const int64_t reduction = chain_.ReductionOf(step.port); reduction >= 0) {
      const Source rows = {.kind = Source::kRows, .index = static_cast<uint32_t>(reduction)};
      steps_.push_back({StepOf(kernels_.stores[kLanesType], rows)});
      return;
    }
    const ElementType type = chain_.outputs[step.port].type->element;
    const auto port = static_cast<uint32_t>(chain_.inputs.size() + step.port);
    Chain::FusedStep store =
        StepOf(kernels_.stores[static_cast<size_t>(type)], {.kind = Source::kPort, .index = port});
    if (type == ElementType::kBf16) {
      const bool rounds = step.op == LaneOp::kRoundToBf16;
      store.opcodes.fill(rounds ? kernels_.tpu_bf16_store : kernels_.high_halves_store);
      if (!rounds) store.exact_opcodes = store.opcodes;
    }
    steps_.push_back({store});
    if (!is_held || StoredBytes(type) != sizeof(Lane)) ++passes_;
  }

  const Chain& chain_;
  std::span<const ElementType> input_types_;
  const FusedKernels& kernels_ = BestFusedKernels();
  std::vector<Register> registers_;
  std::vector<Planned> steps_;
  std::optional<Chain::Register> held_;
  int passes_ = 0;  // That the chain takes otherwise.
};

}  // namespace

std::vector<Chain::FusedStep> Fuse(const Chain& chain, std::span<const ElementType> input_types) {
  const int64_t lanes = BestFusedKernels().lanes;
  if (lanes == 0 || chain.lanes < kLeastFusedLanes || chain.lanes % lanes != 0) return {};
  return Fuser(chain, input_types).Run();
}

bool CanRunFused(const Core& core, const Chain& chain, int64_t columns) {
  return !chain.fused.empty() && core.options().numerics != Numerics::kRough &&
         !core.tracks_nans() && columns % BestFusedKernels().lanes == 0;
}

FusedEvaluation::FusedEvaluation(Core& core, const Chain& chain, std::span<const Port> ports,
                                 int64_t columns)
    : chain_(chain), ports_(ports) {
  const int64_t spilled_lanes = chain.registers * kernels_.lanes;
  const int64_t row_lanes = std::ssize(chain.reductions) * kFusedStripLanes;
  memory_ = Storage((spilled_lanes + row_lanes) * sizeof(Lane) +
                    (chain.fused.size() + 1) * sizeof(FusedStep));
  rows_ = memory_.data<Lane>() + spilled_lanes;
  steps_ = reinterpret_cast<FusedStep*>(rows_ + row_lanes);
  const bool is_exact = core.options().numerics == Numerics::kExact;
  FusedStep* bound = steps_;
  for (const Chain::FusedStep& step : chain.fused) {
    unsigned broadcast = 0;
    for (size_t i = 0; i < step.operands.size(); ++i) {
      const Source source = step.operands[i];
      bound->operands[i] = OperandFor(core, source, columns);
      const bool is_one = source.kind == Source::kUniform ||
                          (source.kind == Source::kPort && ports[source.index].column_stride == 0);
      broadcast |= (is_one ? 1U : 0U) << i;
    }
    (bound++)->opcode = (is_exact ? step.exact_opcodes : step.opcodes)[broadcast];
  }
  bound->opcode = 0;
}

FusedOperand FusedEvaluation::OperandFor(Core& core, Source source, int64_t columns) const {
  const auto at = [](Lane* lanes, int64_t row_stride = 0, int64_t column_mask = 0) {
    return FusedOperand{reinterpret_cast<std::byte*>(lanes), row_stride * int64_t{sizeof(Lane)},
                        column_mask};
  };
  if (source.kind == Source::kUniform) return at(&core.scalar(source.index).bits);
  if (source.kind == Source::kRows) return at(rows_ + source.index * kFusedStripLanes, columns, -1);
  if (source.kind == Source::kSpill)
    return at(memory_.data<Lane>() + source.index * kernels_.lanes);
  const Port& port = ports_[source.index];
  return {nullptr, port.row_stride * port.bytes, port.column_stride == 0 ? 0 : port.column_mask};
}

void FusedEvaluation::RunStrip(int64_t rows, int64_t columns) {
  FusedStep* bound = steps_;
  for (const Chain::FusedStep& step : chain_.fused) {
    for (size_t i = 0; i < step.operands.size(); ++i) {
      if (step.operands[i].kind == Source::kPort)
        bound->operands[i].data = ports_[step.operands[i].index].data();
    }
    ++bound;
  }
  kernels_.run(steps_, rows, columns);
  const std::span totals = ports_.last(chain_.reductions.size());
  for (size_t i = 0; i < totals.size(); ++i) {
    ReduceRows(chain_.reductions[i].reduce.op, reinterpret_cast<Lane*>(totals[i].data()),
               rows_ + i * kFusedStripLanes, columns, rows, columns);
  }
}

}  // namespace smalti::interp::ops
