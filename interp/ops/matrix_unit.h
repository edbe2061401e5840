// The steps of a matmul on a matrix unit that the kernel drives itself.
#ifndef SMALTI_INTERP_OPS_MATRIX_UNIT_H_
#define SMALTI_INTERP_OPS_MATRIX_UNIT_H_

#include <cstdint>
#include <optional>

#include "interp/machine/program.h"

namespace smalti::interp::ops {

struct MxuPush {
  Slot rhs;
  int unit;
  int staging_register;
  void Run(Core& core) const;
};

struct MxuMultiply {
  Slot lhs;
  int unit;
  std::optional<int> staging_register;
  std::optional<int64_t> accumulator;  // Its address; absent for the queue.
  Slot rhs;                            // These two are for its own use.
  Slot sums;
  void Run(Core& core) const;
};

struct MxuPop {
  int unit;
  std::optional<int64_t> accumulator;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_MATRIX_UNIT_H_
