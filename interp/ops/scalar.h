// Scalar arithmetic and control flow. These use an instruction's own slots and have no op.
#ifndef SMALTI_INTERP_OPS_SCALAR_H_
#define SMALTI_INTERP_OPS_SCALAR_H_

#include "interp/machine/program.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp::ops {

// result = op(a, b, c)
Handler ScalarHandler(LaneOp op);

// result = a
const Instruction* MoveScalar(Core& core, const Instruction* instruction);
const Instruction* MoveVector(Core& core, const Instruction* instruction);
// Releases the vector in a.
const Instruction* ReleaseVector(Core& core, const Instruction* instruction);

// result = the size of grid axis number a, or this device's id
const Instruction* GridSize(Core& core, const Instruction* instruction);
const Instruction* DeviceId(Core& core, const Instruction* instruction);
// Checks that a is a multiple of b.
const Instruction* AssumeMultiple(Core& core, const Instruction* instruction);

const Instruction* Jump(Core& core, const Instruction* instruction);
const Instruction* JumpUnless(Core& core, const Instruction* instruction);      // a
const Instruction* JumpUnlessKind(Core& core, const Instruction* instruction);  // a is a CoreKind.
// A loop of `result` from a up to b by c: EnterLoop jumps past it, and RepeatLoop back into it.
const Instruction* EnterLoop(Core& core, const Instruction* instruction);
const Instruction* RepeatLoop(Core& core, const Instruction* instruction);
// Tells the observers that segment number a has run.
const Instruction* EndSegment(Core& core, const Instruction* instruction);
const Instruction* CountBlock(Core& core, const Instruction* instruction);
const Instruction* End(Core& core, const Instruction* instruction);

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_SCALAR_H_
