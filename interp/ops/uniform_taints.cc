#include "interp/ops/uniform_taints.h"

#include <algorithm>
#include <array>

#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/ops/lane_taint.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

UniformTaints::UniformTaints(Core& core, const Chain& chain, std::span<const Port> ports)
    : chain_(chain), ports_(ports), registers_(chain.registers), outputs_(chain.outputs.size()) {
  for (const auto& [reg, slot] : chain.uniforms)
    registers_[reg] = {.taint = core.scalar(slot).taint, .scalar = core.scalar(slot).bits};
}

bool UniformTaints::TryFollow(int64_t rows, int64_t columns) {
  rows_ = rows;
  columns_ = columns;
  for (const Chain::Step& step : chain_.steps) {
    Register& reg = registers_[step.reg];
    if (step.action == Chain::Action::kRead) {
      const Port& input = ports_[step.port];
      reg = {.taint = input.TaintOfStrip(rows, columns), .input = &input};
    } else if (step.action == Chain::Action::kCompute) {
      reg = {.taint = Compute(step)};
    } else if (reg.taint) {
      const Taint taint = NarrowedTaint(chain_.outputs[step.port].type->element, *reg.taint);
      outputs_[step.port] = chain_.ReductionOf(step.port) >= 0 ? Smeared(taint) : taint;
    } else {
      return false;
    }
  }
  Write();
  return true;
}

std::optional<Lane> UniformTaints::ValueOf(const Register& reg) const {
  const Port* input = reg.input;
  if (input == nullptr) return reg.scalar;
  if (!input->IsUniform(input->data(), input->bytes, rows_, columns_)) return std::nullopt;
  return WidenScalar(input->type, ReadWord(input->bytes, input->data(), 0));
}

std::optional<Taint> UniformTaints::Compute(const Chain::Step& step) const {
  std::array<std::optional<Taint>, 3> in = {0, 0, 0};
  for (int i = 0; i < step.arity; ++i) in[i] = registers_[step.operands[i]].taint;
  if (std::ranges::count(in, Taint{0}) == 3) return 0;
  if (step.op == LaneOp::kSelect) {
    std::optional<Taint> taken = in[1];
    if (in[1] != in[2]) {
      const std::optional<Lane> condition = ValueOf(registers_[step.operands[0]]);
      taken = condition ? in[*condition != 0 ? 1 : 2] : std::nullopt;
    }
    return in[0] && taken ? std::optional(Picked(*in[0], *taken)) : std::nullopt;
  }
  std::array<Lane, 3> values{};
  std::array<Taint, 3> taints{};
  for (int i = 0; i < step.arity; ++i) {
    const bool matters = i < 2 && TaintDependsOnValue(step.op, i, in[1 - i] == 0);
    const std::optional<Lane> value = matters ? ValueOf(registers_[step.operands[i]]) : 0;
    const std::optional<Taint> taint = in[i];
    if (!taint || !value) return std::nullopt;
    values[i] = *value;
    taints[i] = *taint;
  }
  Taint taint = 0;
  PropagateTaints(step.op,
                  {{&values[0], &values[1], &values[2]}, {&taints[0], &taints[1], &taints[2]}},
                  &taint, 1);
  return taint;
}

void UniformTaints::Write() const {
  const std::span ports = ports_.last(outputs_.size());
  for (size_t i = 0; i < ports.size(); ++i)
    std::fill_n(ports[i].taints(), ports[i].column_stride == 0 ? rows_ : rows_ * columns_,
                outputs_[i]);
}

}  // namespace smalti::interp::ops
