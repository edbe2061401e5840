#include "interp/ops/strip_taints.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "interp/machine/core.h"
#include "interp/ops/non_finite.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

constexpr std::array<Taint, kStripLanes> kNoTaints{};

template <typename T>
bool AreAllEqual(const T* values, int64_t count) {
  return std::memcmp(values, values + 1, (count - 1) * sizeof(T)) == 0;
}

}  // namespace

StripTaints::StripTaints(Core& core, Chain::Register registers)
    : core_(core), homes_(registers * kStripLanes * sizeof(Taint)), registers_(registers) {}

void StripTaints::Read(Chain::Register reg, const Port& input) {
  if (const std::optional<Taint> taint = input.TaintOfStrip(rows_, columns_))
    return SetUniform(reg, *taint);
  const ElementType type = input.type;
  Taint* home = Home(reg);
  for (int64_t row = 0; row < rows_; ++row) {
    const Taint* first = input.taints() + row * input.row_stride;
    Taint* to = home + row * columns_;
    input.column_stride == 0 ? std::fill_n(to, columns_, *first) : std::copy_n(first, columns_, to);
  }
  if (BitsOf(type) < 32) {
    std::transform(home, home + count(), home, [=](Taint t) { return WidenedTaint(type, t); });
  }
  registers_[reg] = {.lanes = home};
}

const Taint* StripTaints::LanesOf(Chain::Register reg) {
  const Register& held = registers_[reg];
  if (held.lanes != nullptr) return held.lanes;
  if (held.uniform == 0) return kNoTaints.data();
  std::fill_n(Home(reg), count(), held.uniform);
  return Home(reg);
}

bool StripTaints::TryDefined(const Chain::Step& step) {
  const auto is_defined = [&](Chain::Register reg) { return registers_[reg].defined(); };
  if (core_.tracks_nans() ||
      !std::ranges::all_of(std::span(step.operands).first(step.arity), is_defined))
    return false;
  SetUniform(step.reg, 0);
  return true;
}

// Whether the first lane has spoken for all.
bool StripTaints::TryUniform(const Chain::Step& step, const Operands& operands) {
  std::array<Register, 3> in;
  for (int i = 0; i < ArityOf(step.op); ++i) in[i] = registers_[step.operands[i]];
  if (std::ranges::all_of(in, &Register::defined)) {
    SetUniform(step.reg, 0);
    return true;
  }
  if (step.op == LaneOp::kSelect) in[operands[0][0] != 0 ? 2 : 1] = {};
  if (std::ranges::any_of(in, [](const Register& one) { return one.lanes != nullptr; }))
    return false;
  for (int i = 0; i < std::min(ArityOf(step.op), 2); ++i) {
    if (TaintDependsOnValue(step.op, i, in[1 - i].defined()) && !AreAllEqual(operands[i], count()))
      return false;
  }
  Taint taint = 0;
  PropagateTaints(step.op, {operands, {&in[0].uniform, &in[1].uniform, &in[2].uniform}}, &taint, 1);
  SetUniform(step.reg, taint);
  return true;
}

void StripTaints::Compute(const Chain::Step& step, const Operands& operands, const Lane* result) {
  const bool is_uniform = TryUniform(step, operands);
  if (is_uniform && !core_.tracks_nans()) return;
  TaintedLanes in{.values = operands, .taints = {}};
  for (int i = 0; i < 3; ++i)
    in.taints[i] = i < ArityOf(step.op) ? LanesOf(step.operands[i]) : kNoTaints.data();
  Taint* home = Home(step.reg);
  if (is_uniform) {
    std::fill_n(home, count(), registers_[step.reg].uniform);
  } else {
    PropagateTaints(step.op, in, home, count());
  }
  if (core_.tracks_nans()) {
    core_.set_site(step.site);
    FollowNonFinite(core_, step.op, in, result, home, count());
  }
  registers_[step.reg] =
      AreAllEqual(home, count()) ? Register{.uniform = *home} : Register{.lanes = home};
}

void StripTaints::Reduce(Chain::Register reg, ElementType type, Taint* to) {
  const Taint* lanes = LanesOf(reg);
  for (int64_t row = 0; row < rows_; ++row, lanes += columns_) {
    Taint highest = 0;
    if (AnyTaint(lanes, columns_)) {
      for (int64_t i = 0; i < columns_; ++i)
        highest = std::max(highest, NarrowedTaint(type, lanes[i]));
    }
    to[row] = Smeared(highest);
  }
}

void StripTaints::Write(const Chain::Step& step, ElementType type, const Lane* lanes, Taint* to) {
  const Register& held = registers_[step.reg];
  if (held.lanes == nullptr) {
    std::fill_n(to, count(), NarrowedTaint(type, held.uniform));
  } else if (BitsOf(type) == 32) {
    std::copy_n(held.lanes, count(), to);
  } else {
    std::transform(held.lanes, held.lanes + count(), to,
                   [=](Taint t) { return NarrowedTaint(type, t); });
  }
  if (step.op != LaneOp::kRoundToBf16 || !core_.tracks_nans()) return;
  // The largest floats round to an infinity.
  std::array<Lane, kStripLanes> rounded;
  KernelFor(step.op)(rounded.data(), lanes, lanes, lanes, count());
  core_.set_site(step.site);
  FollowNonFinite(core_, step.op, {{lanes, lanes, lanes}, {to, to, to}}, rounded.data(), to,
                  count());
}

}  // namespace smalti::interp::ops
