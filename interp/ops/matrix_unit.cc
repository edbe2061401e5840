#include "interp/ops/matrix_unit.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "interp/machine/core.h"
#include "interp/machine/wording.h"
#include "interp/ops/contract.h"

namespace smalti::interp::ops {

namespace {

void Misuse(Core& core, int unit, const std::string& what) {
  core.Raise(fault::MatrixUnitMisuse{absl::StrCat("matrix unit ", unit, " ", what)});
}

// An address counts half of a register's rows.
std::optional<int64_t> FirstRow(const Core& core, std::optional<int64_t> accumulator) {
  if (!accumulator) return std::nullopt;
  return *accumulator * core.options().chip->sublanes / 2;
}

// Removes them. Those that the unit lacks are zero.
Scalars TakeRows(Core& core, int unit, std::optional<int64_t> first, const ValueType& type) {
  MatrixUnit& state = core.StateOf<MatrixUnits>()[unit];
  if (!first && std::ssize(state.queue) < type.shape[0]) {
    Misuse(core, unit,
           absl::StrCat("has ", state.queue.size(), " rows in its queue, and the kernel pops ",
                        type.shape[0]));
    state.queue.resize(type.shape[0]);
  }
  Scalars scalars;
  for (int64_t i = 0; i < type.shape[0]; ++i) {
    MatrixUnit::Row row;
    if (!first) {
      row = std::move(state.queue.front());
      state.queue.pop_front();
    } else if (auto held = state.accumulators.extract(*first + i)) {
      row = std::move(held.mapped());
    }
    row.resize(type.shape[1]);
    scalars.insert(scalars.end(), row.begin(), row.end());
  }
  return scalars;
}

}  // namespace

void MxuPush::Run(Core& core) const {
  MatrixUnit& state = core.StateOf<MatrixUnits>()[unit];
  if (state.staged.contains(staging_register)) {
    Misuse(
        core, unit,
        absl::StrCat("has not yet loaded what was pushed to staging register ", staging_register));
  }
  VectorValue& staged = state.staged[staging_register] = core.vector(rhs);
  if (staged.lender != nullptr) staged.Detach();
  state.last_push = core.now();
}

void MxuMultiply::Run(Core& core) const {
  MatrixUnit& state = core.StateOf<MatrixUnits>()[unit];
  if (staging_register) {
    auto staged = state.staged.extract(*staging_register);
    if (!staged)
      return Misuse(core, unit,
                    absl::StrCat("has nothing in staging register ", *staging_register));
    state.loaded = std::move(staged.mapped());
  }
  if (!state.loaded) return Misuse(core, unit, "has not loaded a right operand");
  const ValueType& left = *core.vector(lhs).type;
  const ValueType& right = *state.loaded->type;
  if (left.shape[1] != right.shape[0] || IsFloat(left.element) != IsFloat(right.element)) {
    return Misuse(core, unit,
                  absl::StrCat("cannot multiply ", NameOf(left.element), Tuple(left.shape), " by ",
                               NameOf(right.element), Tuple(right.shape)));
  }
  const ValueType type(IsFloat(left.element) ? ElementType::kF32 : ElementType::kI32,
                       {left.shape[0], right.shape[1]});
  core.vector(rhs) = *state.loaded;
  Contraction{.lhs = lhs,
              .rhs = rhs,
              .accumulator = {},
              .lhs_axes = {.batch = {}, .free = {0}, .contracting = {1}},
              .rhs_axes = {.batch = {}, .free = {1}, .contracting = {0}},
              .tpu_precision = MatmulPrecision::kBf16,
              .type = &type,
              .result = sums}
      .Run(core);
  if (core.stop_requested()) return;
  const std::optional<int64_t> first_row = FirstRow(core, accumulator);
  const Scalars product = ScalarsOf(core.vector(sums));
  for (int64_t i = 0; i < type.shape[0]; ++i) {
    MatrixUnit::Row& row =
        first_row ? state.accumulators[*first_row + i] : state.queue.emplace_back();
    row.resize(type.shape[1]);
    for (int64_t j = 0; j < type.shape[1]; ++j)
      row[j] = Sum(type.element, row[j], product[i * type.shape[1] + j]);
  }
  state.last_multiply = core.now();
}

void MxuPop::Run(Core& core) const {
  Assemble(core.vector(result), *type, TakeRows(core, unit, FirstRow(core, accumulator), *type));
}

}  // namespace smalti::interp::ops
