// Reductions along axes.
#ifndef SMALTI_INTERP_OPS_REDUCE_H_
#define SMALTI_INTERP_OPS_REDUCE_H_

#include <cstdint>

#include "interp/base/dims.h"
#include "interp/machine/program.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp::ops {

// Narrow floats are summed in f32 and rounded once.
struct Reduce {
  LaneOp op;
  Slot source;
  Slot accumulator;  // A vector of the result's type, which may have rank 0.
  Dims axes;         // Ascending.
  Slot result;
  void Run(Core& core) const;
};

// A NaN beats any number. Of several extremes the one in the last lane wins, and then the one in
// the first register; under `exact` numerics, the first.
struct ArgReduce {
  bool greatest;
  Slot source;
  int axis;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_REDUCE_H_
