#include "interp/ops/non_finite.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "interp/machine/core.h"

namespace smalti::interp::ops {

namespace {

std::optional<float> FirstNonFinite(const VectorValue& vec) {
  if (!IsFloat(vec.type->element)) return std::nullopt;
  const VectorValue dense = vec.Densified();
  const VectorValue wide = dense.Widened();
  const auto* lanes = reinterpret_cast<const Lane*>(wide.data);
  for (int64_t i = 0; i < vec.type->count; ++i) {
    if (IsFinite(lanes[i]) || (dense.taints != nullptr && dense.taints[i] != 0)) continue;
    return std::bit_cast<float>(lanes[i]);
  }
  return std::nullopt;
}

}  // namespace

void LookForNans(Core& core, const VectorValue& result,
                 std::initializer_list<const VectorValue*> operands) {
  if (!core.tracks_nans()) return;
  const std::optional<float> made = FirstNonFinite(result);
  if (made &&
      std::ranges::none_of(operands, [](auto* in) { return FirstNonFinite(*in).has_value(); })) {
    core.Raise(fault::NonFinite{*made});
  }
}

}  // namespace smalti::interp::ops
