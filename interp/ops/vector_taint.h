// How undefined elements pass through ops that combine many elements into one.
#ifndef SMALTI_INTERP_OPS_VECTOR_TAINT_H_
#define SMALTI_INTERP_OPS_VECTOR_TAINT_H_

#include "interp/base/dims.h"
#include "interp/memory/taint.h"

namespace smalti::interp::ops {

// The strides that walk `shape` over the dense result of reducing it along `axes`.
Dims ReducedStrides(const Dims& shape, const Dims& axes);

// Taints each element of `to` that any undefined element of `from` maps to, when `shape` is walked
// with both strides.
void SpreadTaints(const Dims& shape, Taint* to, const Dims& to_strides, const Taint* from,
                  const Dims& from_strides);

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_VECTOR_TAINT_H_
