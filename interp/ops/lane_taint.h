// How undefined elements pass through lane ops.
#ifndef SMALTI_INTERP_OPS_LANE_TAINT_H_
#define SMALTI_INTERP_OPS_LANE_TAINT_H_

#include <array>
#include <cstdint>

#include "interp/element_type.h"
#include "interp/memory/taint.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp::ops {

// All three must be readable, whatever the op's arity; unused operands are defined.
struct TaintedLanes {
  std::array<const Lane*, 3> values;
  std::array<const Taint*, 3> taints;
};

// A select keeps only the taint of the side that it takes, and bitwise ops follow each nibble. All
// else, a multiplication by zero too, is undefined if an operand is.
void PropagateTaints(LaneOp op, const TaintedLanes& in, Taint* out, int64_t count);

// Whether the op can give a NaN or an infinity from finite operands.
constexpr bool CanOverflow(LaneOp op) {
  return op <= LaneOp::kLogistic || op == LaneOp::kRoundToBf16;
}

constexpr bool IsFinite(Lane lane) { return (lane & 0x7F800000) != 0x7F800000; }

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_LANE_TAINT_H_
