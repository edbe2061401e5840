#include "interp/ops/non_finite.h"

#include <algorithm>
#include <vector>

#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

Taint WithoutNonFinite(Core& core, Taint taint) {
  return IsGuess(taint) && core.origins().Of(taint).is_non_finite() ? 0 : taint;
}

// `operands` is the worst of their classes.
Taint TaintOf(Core& core, FloatClass result, FloatClass operands, Taint inherited) {
  if (result == FloatClass::kFinite) return WithoutNonFinite(core, inherited);
  if (result <= operands || WithoutNonFinite(core, inherited) != 0) return inherited;
  return core.origins().TaintForNonFinite(result == FloatClass::kNan, core.now());
}

// Whether a comparison is how the kernel looks for such values.
bool TestsForNonFinite(LaneOp op, Lane a, Lane b, Taint of_a, Taint of_b) {
  if (op == LaneOp::kIsFinite) return true;
  if (op != LaneOp::kEqF && op != LaneOp::kLtF && op != LaneOp::kLeF) return false;
  const bool with_itself = a == b && of_a == of_b;
  return with_itself || (of_a == 0 && ClassOf(a) == FloatClass::kInfinite) ||
         (of_b == 0 && ClassOf(b) == FloatClass::kInfinite);
}

}  // namespace

void FollowNonFinite(Core& core, LaneOp op, const TaintedLanes& in, const Lane* result,
                     Taint* taints, int64_t count) {
  const Lane* a = in.values[0];
  const Lane* b = ArityOf(op) > 1 ? in.values[1] : a;
  for (int64_t i = 0; i < count; ++i) {
    const FloatClass made = ClassOf(result[i]);
    if (made == FloatClass::kFinite && taints[i] == 0) continue;
    if (CanOverflow(op)) {
      taints[i] = TaintOf(core, made, std::max(ClassOf(a[i]), ClassOf(b[i])), taints[i]);
    } else if (op == LaneOp::kSelect) {
      // To choose by such a value is how a kernel discards it.
      taints[i] = Picked(WithoutNonFinite(core, in.taints[0][i]), in.taints[a[i] != 0 ? 1 : 2][i]);
    } else if (TestsForNonFinite(op, a[i], b[i], in.taints[0][i], in.taints[1][i])) {
      taints[i] = WithoutNonFinite(core, taints[i]);
    }
  }
}

void FollowNonFinite(Core& core, VectorValue& result, std::span<const Terms> terms) {
  const ValueType& type = *result.type;
  if (!IsFloat(type.element)) return;
  Scalars scalars = ScalarsOf(result);
  if (std::ranges::all_of(scalars, [](ScalarValue each) {
        return each.taint == 0 && ClassOf(each.bits) == FloatClass::kFinite;
      }))
    return;
  std::vector<FloatClass> worst(type.count);
  for (const auto& [operand, strides, result_strides] : terms) {
    if (!IsFloat(operand.type->element)) continue;
    const Dims& shape = operand.type->shape;
    const Scalars elements = ScalarsOf(operand);
    std::vector<FloatClass> lines(Reach(shape, strides) + 1);
    ForEachElement(shape, strides, operand.type->dense, [&](int64_t line, int64_t i) {
      lines[line] = std::max(lines[line], ClassOf(elements[i].bits));
    });
    ForEachElement(type.shape, type.dense, result_strides,
                   [&](int64_t i, int64_t line) { worst[i] = std::max(worst[i], lines[line]); });
  }
  for (int64_t i = 0; i < type.count; ++i)
    scalars[i].taint = TaintOf(core, ClassOf(scalars[i].bits), worst[i], scalars[i].taint);
  Assemble(result, type, scalars);
}

}  // namespace smalti::interp::ops
