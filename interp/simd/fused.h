// Several elementwise ops in one pass. An accumulator of eight vectors stays in registers, while
// each step jumps to the next with it. The results are those of the kernels in kernels.h.
#ifndef SMALTI_INTERP_SIMD_FUSED_H_
#define SMALTI_INTERP_SIMD_FUSED_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "interp/base/element_type.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp {

// Zero ends the steps. In FusedKernels, it stands for a type or op that is too rare to have one.
using FusedOpcode = uint8_t;

// Rows of adjacent elements.
struct FusedOperand {
  std::byte* data;
  int64_t row_bytes;
  int64_t column_mask;  // Applies to the first column of each accumulator.
};

struct FusedStep {
  FusedOpcode opcode;
  std::array<FusedOperand, 2> operands;  // In the op's order, without the accumulator.
};

struct FusedKernels {
  // The accumulator's. Zero where passes are as quick.
  int64_t lanes = 0;
  // Fewer passes than this take less time than a jump for each.
  int least_passes = 0;

  template <typename T>
  using ByType = std::array<T, kElementTraits.size()>;
  // The second is for one element in all lanes.
  ByType<std::array<FusedOpcode, 2>> loads{};
  ByType<FusedOpcode> stores{};
  FusedOpcode tpu_bf16_store = 0;     // As TpuBf16Kernel.
  FusedOpcode high_halves_store = 0;  // As HighHalvesKernel.
  // By the op, then the operand that the accumulator is, then a bit for each of the step's operands
  // that is one lane for all. Those operands are lanes. A type must be one for all, in any form.
  std::array<std::array<std::array<FusedOpcode, 4>, 3>, static_cast<size_t>(LaneOp::kCount)> ops{};

  // `columns` is a positive multiple of `lanes`.
  void (*run)(const FusedStep* steps, int64_t rows, int64_t columns) = nullptr;
};

const FusedKernels& BestFusedKernels();

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_SIMD_FUSED_H_
