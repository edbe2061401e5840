// Matrix multiplication of one block, on one thread.
#ifndef SMALTI_INTERP_MATMUL_MATMUL_H_
#define SMALTI_INTERP_MATMUL_MATMUL_H_

#include <cstddef>
#include <cstdint>

#include "interp/base/element_type.h"

namespace smalti::interp {

// Elements in stored form. Strides count elements, and may be anything from zero up.
struct MatrixView {
  const std::byte* data;
  ElementType type;
  int64_t row_stride;
  int64_t column_stride;
};

// How float operands enter the products. Sums are always f32.
enum class MatmulPrecision : uint8_t {
  kBf16,    // Rounded to bf16. Subnormals flush.
  kBf16x3,  // Split into two bf16 parts; the product of the low parts is dropped.
  kF32,     // As they are. Subnormals follow the thread's floating-point mode.
};

struct MatmulProblem {
  int64_t m;
  int64_t n;
  int64_t k;
  MatrixView lhs;  // m x k
  MatrixView rhs;  // k x n
  Lane* out;       // m x n: i32 if both operands are integers, otherwise f32.
  int64_t out_row_stride;
  bool accumulate;  // Add to `out` instead of overwriting it.
  MatmulPrecision precision;
};

// Each run of 128 products along k is summed from zero, and those sums are added to the result in
// order. So an element's bits depend only on its row and column of the operands: not on m, n, the
// strides, or whether an operand that bf16 holds exactly arrives as bf16 or as f32.
//
// Nor do they depend on the instruction set, NaN payloads apart: a run is a chain of fused
// multiply-adds in the order 1, 0, 3, 2, ..., as x86's bf16 instruction has it. In kBf16x3 the
// chain passes over the run three times: high x high, high x low, low x high.
//
// Integer sums wrap. An integer beside a float operand is converted to f32. `out` must not overlap
// an operand.
void Matmul(const MatmulProblem& problem);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MATMUL_MATMUL_H_
