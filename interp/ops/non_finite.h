// For the `nan` check. An element that an op makes a NaN or an infinity gets a taint that names the
// op, and keeps it for as long as it is not finite. Nothing here runs unless the core tracks NaNs.
#ifndef SMALTI_INTERP_OPS_NON_FINITE_H_
#define SMALTI_INTERP_OPS_NON_FINITE_H_

#include <cstdint>
#include <span>

#include "interp/base/element_type.h"
#include "interp/machine/program.h"
#include "interp/ops/lane_taint.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp::ops {

// Whether the op can give a NaN or an infinity from finite operands.
constexpr bool CanOverflow(LaneOp op) {
  return op <= LaneOp::kLogistic || op == LaneOp::kRoundToBf16;
}

enum class FloatClass : uint8_t { kFinite, kInfinite, kNan };

constexpr FloatClass ClassOf(Lane lane) {
  constexpr Lane kInfinity = 0x7F800000;
  const Lane magnitude = lane & 0x7FFFFFFF;
  if (magnitude < kInfinity) return FloatClass::kFinite;
  return magnitude == kInfinity ? FloatClass::kInfinite : FloatClass::kNan;
}

// Corrects the taints that PropagateTaints has given to the lanes of `result`.
void FollowNonFinite(Core& core, LaneOp op, const TaintedLanes& in, const Lane* result,
                     Taint* taints, int64_t count);

// An operand of a sum or a matmul. The elements that go into the result's at an index are those
// with the same offset, by these strides.
struct Terms {
  const VectorValue& operand;
  Dims strides;
  Dims result_strides;
};

// Likewise for a result that has its operands' taints.
void FollowNonFinite(Core& core, VectorValue& result, std::span<const Terms> terms);

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_NON_FINITE_H_
