#include "interp/ops/non_finite.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "interp/exec/core.h"

namespace smalti::interp::ops {

namespace {

std::optional<float> FirstNonFinite(const Block& block) {
  if (!IsFloat(block.type->element)) return std::nullopt;
  const Block dense = block.Densified();
  const Block wide = dense.Widened();
  const auto* lanes = reinterpret_cast<const Lane*>(wide.data);
  for (int64_t i = 0; i < block.type->count; ++i) {
    if (IsFinite(lanes[i]) || (dense.taints != nullptr && dense.taints[i] != 0)) continue;
    return std::bit_cast<float>(lanes[i]);
  }
  return std::nullopt;
}

}  // namespace

void LookForNans(Core& core, const Block& result, std::initializer_list<const Block*> operands) {
  if (!core.tracks_nans) return;
  const std::optional<float> made = FirstNonFinite(result);
  if (made &&
      std::ranges::none_of(operands, [](auto* in) { return FirstNonFinite(*in).has_value(); })) {
    core.Notify(&Observer::OnNonFinite, *made);
  }
}

}  // namespace smalti::interp::ops
