// The SIMD kernels, for the best instruction set of this CPU. They accept any count and alignment,
// touch nothing outside their arrays, and give the same bits on every instruction set, NaN payloads
// apart. Strides count elements.
#ifndef SMALTI_INTERP_SIMD_KERNELS_H_
#define SMALTI_INTERP_SIMD_KERNELS_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "interp/base/element_type.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp {

// `out` may be one of the operands. Operands past the op's arity are not read.
using LaneKernel = void (*)(Lane* out, const Lane* a, const Lane* b, const Lane* c, int64_t count);
LaneKernel KernelFor(LaneOp op);

struct RowOperands {
  std::array<const Lane*, 3> lanes{};
  std::array<int64_t, 3> row_strides{};

  const Lane* Row(int operand, int64_t row) const {
    return lanes[operand] + row * row_strides[operand];
  }
};

// Likewise, for rows that need not be adjacent.
using RowKernel = void (*)(Lane* out, int64_t out_stride, const RowOperands& in, int64_t rows,
                           int64_t columns);
// Indexed by a bit for each operand that is broadcast, and so has only one lane in each row. Null
// for the rarer ops, and where all operands are broadcast.
using RowKernels = std::array<RowKernel, 8>;
const RowKernels& RowKernelsFor(LaneOp op);

// Between stored form and lane form. Narrowing rounds floats to nearest even and truncates
// integers; it undoes widening for every bit pattern, NaNs included.
using WidenKernel = void (*)(Lane* out, const std::byte* stored, int64_t count);
using NarrowKernel = void (*)(std::byte* stored, const Lane* in, int64_t count);
WidenKernel WidenKernelFor(ElementType type);
NarrowKernel NarrowKernelFor(ElementType type);
// kTpuRoundToBf16 and narrowing to bf16, in one pass.
NarrowKernel TpuBf16Kernel();
// Narrowing to bf16, for lanes that it holds exactly.
NarrowKernel HighHalvesKernel();

void FillLanes(Lane* out, Lane value, int64_t count);

// Reduces each of `rows` rows of `columns` >= 1 lanes to out[row], in an order that depends only on
// `columns`. `op` is an addition, multiplication, minimum, maximum, and, or, or exclusive or.
void ReduceRows(LaneOp op, Lane* out, const Lane* in, int64_t row_stride, int64_t rows,
                int64_t columns);

// out[column * out_stride + row] = in[row * in_stride + column], for elements of 1, 2 or 4 bytes.
void Transpose(int element_bytes, std::byte* out, int64_t out_stride, const std::byte* in,
               int64_t in_stride, int64_t rows, int64_t columns);

// Between `count` 32-bit words and the 32 / `bits` rows that they pack, the first in the lowest
// bits. `bits` is 4, 8 or 16. The arrays do not overlap.
void JoinRows(int bits, std::byte* words, const std::byte* rows, int64_t row_stride, int64_t count);
void ExtractRow(int bits, int part, std::byte* row, const std::byte* words, int64_t count);

// The index of the first element, of 2 or 4 bytes, whose bits within `mask` are `pattern`; or
// `count`.
int64_t FindPattern(int element_bytes, const std::byte* in, int64_t count, uint32_t pattern,
                    uint32_t mask = ~0U);
// Likewise, of the first whose bits are not.
int64_t SkipPattern(int element_bytes, const std::byte* in, int64_t count, uint32_t pattern,
                    uint32_t mask);

// Such as "AVX3" or "NEON".
const char* InstructionSetName();

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_SIMD_KERNELS_H_
