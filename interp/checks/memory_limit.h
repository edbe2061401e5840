// Whether a kernel fits in a chip's VMEM and SMEM. That needs no run.
#ifndef SMALTI_INTERP_CHECKS_MEMORY_LIMIT_H_
#define SMALTI_INTERP_CHECKS_MEMORY_LIMIT_H_

#include <cstdint>
#include <vector>

#include "interp/diagnostics/refusal.h"
#include "interp/machine/program.h"
#include "target/chips.h"

namespace smalti::interp {

struct MemoryFit {
  // Of a TensorCore: its buffers and the estimate of its spills. 0 if the kernel runs on none.
  int64_t vmem_bytes = 0;
  int64_t vmem_limit_bytes = 0;
  std::vector<Refusal> of_buffers;
  std::vector<Refusal> of_values;  // At most one, and only if it says more than those.
};

// `scoped_vmem_bytes` is the limit of a kernel that sets none.
MemoryFit CheckMemory(const Program& program, const Chip& chip, int64_t scoped_vmem_bytes);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_MEMORY_LIMIT_H_
