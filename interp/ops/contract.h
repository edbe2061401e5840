// Matmuls over any batch and contracting axes.
#ifndef SMALTI_INTERP_OPS_CONTRACT_H_
#define SMALTI_INTERP_OPS_CONTRACT_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "interp/base/dims.h"
#include "interp/base/element_type.h"
#include "interp/machine/program.h"
#include "interp/matmul/matmul.h"

namespace smalti::interp::ops {

struct ContractionAxes {
  Dims batch;
  Dims free;
  Dims contracting;
};

struct Factor {
  const std::byte* data;
  ElementType type;
  const Dims& shape;
  const Dims& strides;
  const ContractionAxes& axes;
  int64_t skipped_lines = 0;  // The last along the free axes, whose results are left unwritten.
};

// `out` is dense: the batch axes, the free axes of `lhs`, then those of `rhs`. It is left
// unfinished once `should_stop`, which any thread may call, says so.
void Contract(const Factor& lhs, const Factor& rhs, MatmulPrecision precision, bool accumulate,
              int threads, Lane* out, absl::FunctionRef<bool()> should_stop);

struct Contraction {
  Slot lhs;
  Slot rhs;
  std::optional<Slot> accumulator;  // Absent if it is zero.
  ContractionAxes lhs_axes;
  ContractionAxes rhs_axes;
  MatmulPrecision tpu_precision;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_CONTRACT_H_
