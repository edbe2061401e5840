// Noticing the ops that make a NaN or an infinity.
#ifndef SMALTI_INTERP_OPS_NON_FINITE_H_
#define SMALTI_INTERP_OPS_NON_FINITE_H_

#include <initializer_list>

#include "interp/base/element_type.h"
#include "interp/machine/program.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp::ops {

// Whether the op can give a NaN or an infinity from finite operands.
constexpr bool CanOverflow(LaneOp op) {
  return op <= LaneOp::kLogistic || op == LaneOp::kRoundToBf16;
}

constexpr bool IsFinite(Lane lane) { return (lane & 0x7F800000) != 0x7F800000; }

// Tells the observers if a defined result is not finite, though every defined operand is.
void LookForNans(Core& core, const VectorValue& result,
                 std::initializer_list<const VectorValue*> operands);

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_NON_FINITE_H_
