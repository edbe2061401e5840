// A dot product outside any kernel, summed exactly as a kernel's matmul is, so that a kernel and
// its plain JAX reference agree here as they do on a TPU.
#ifndef SMALTI_INTERP_RUNTIME_DOT_H_
#define SMALTI_INTERP_RUNTIME_DOT_H_

#include <cstdint>
#include <span>

#include "interp/base/element_type.h"
#include "interp/matmul/matmul.h"

namespace smalti::interp {

inline constexpr int kMaxDotRank = 12;  // Of each operand.

struct DotOperand {
  const void* data;  // Dense, row-major, and of a float type of at least 8 bits.
  ElementType type;
  std::span<const int64_t> shape;
  std::span<const int64_t> batch_dims;
  std::span<const int64_t> contracting_dims;
};

// The axes of `out` are the batch axes, the other axes of `lhs`, then those of `rhs`. Subnormals
// flush.
void Dot(const DotOperand& lhs, const DotOperand& rhs, MatmulPrecision precision, int threads,
         float* out);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_RUNTIME_DOT_H_
