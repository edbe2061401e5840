// How undefined elements pass through lane ops.
#ifndef SMALTI_INTERP_OPS_LANE_TAINT_H_
#define SMALTI_INTERP_OPS_LANE_TAINT_H_

#include <array>
#include <cstdint>

#include "interp/base/element_type.h"
#include "interp/memory/taint.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp::ops {

// All three must be readable, whatever the op's arity; unused operands are defined.
struct TaintedLanes {
  std::array<const Lane*, 3> values;
  std::array<const Taint*, 3> taints;
};

// A select keeps only the taint of the side that it takes, and bitwise ops follow each nibble. An
// integer times zero is defined. All else, a float times zero too, is undefined if an operand is.
void PropagateTaints(LaneOp op, const TaintedLanes& in, Taint* out, int64_t count);

// Whether those taints depend on the value of the first or second operand, given whether the other
// of the two is defined.
bool TaintDependsOnValue(LaneOp op, int operand, bool other_is_defined);

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_LANE_TAINT_H_
