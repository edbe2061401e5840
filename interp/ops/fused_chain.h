// A chain as one pass over each strip, with the kernels of simd/fused.h.
#ifndef SMALTI_INTERP_OPS_FUSED_CHAIN_H_
#define SMALTI_INTERP_OPS_FUSED_CHAIN_H_

#include <cstdint>
#include <span>
#include <vector>

#include "interp/memory/storage.h"
#include "interp/ops/chain.h"
#include "interp/ops/chain_port.h"
#include "interp/simd/fused.h"

namespace smalti::interp::ops {

// Only the rows of a reduction must fit the first-level cache.
inline constexpr int64_t kFusedStripLanes = 4 * kStripLanes;

// Empty if a step has no fused kernel, or if separate passes are as quick.
std::vector<Chain::FusedStep> Fuse(const Chain& chain, std::span<const ElementType> input_types);

// For strips with rows of this length, whose taints need no following.
bool CanRunFused(const Core& core, const Chain& chain, int64_t columns);

// Follows no taints.
class FusedEvaluation {
 public:
  // The ports are the inputs, then the outputs. Only their offsets may change from here on.
  FusedEvaluation(Core& core, const Chain& chain, std::span<const Port> ports, int64_t columns);

  void RunStrip(int64_t rows, int64_t columns);

 private:
  FusedOperand OperandFor(Core& core, Chain::Source source, int64_t columns) const;

  const Chain& chain_;
  const FusedKernels& kernels_ = BestFusedKernels();
  std::span<const Port> ports_;
  Storage memory_;  // The registers that are spilled, the rows to reduce, and then the steps.
  Lane* rows_;
  FusedStep* steps_;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_FUSED_CHAIN_H_
