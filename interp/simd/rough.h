// Gives transcendentals an error of the size that a chip's have. The bits are not the chip's.
#ifndef SMALTI_INTERP_SIMD_ROUGH_H_
#define SMALTI_INTERP_SIMD_ROUGH_H_

#include <cstdint>

#include "interp/base/element_type.h"
#include "interp/simd/lane_op.h"
#include "target/chips.h"

namespace smalti::interp {

// Moves each of `op`'s results by an amount that depends only on that result, so that its whole
// error is within the chip's worst. None passes a power of two, so that `tanh` stays within 1.
void Roughen(LaneOp op, const Accuracy& accuracy, Lane* results, int64_t count);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_SIMD_ROUGH_H_
