// What XLA's `tpu_custom_call` says of a kernel, beside its Mosaic module. Needs no MLIR.
#ifndef SMALTI_LOWERING_CUSTOM_CALL_H_
#define SMALTI_LOWERING_CUSTOM_CALL_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "dialect/source_error.h"

namespace smalti {

struct CallArray {
  std::vector<int64_t> shape{};
  // As MLIR spells it, and signless: "f32", "bf16", "i8", "f8E4M3FN". Semaphores are "i32".
  std::string elementType{};
  // Where the call pins the array: "hbm", "vmem", "smem", "semaphore" or "host", perhaps after
  // "sc_scalar_" or "sc_vector_". If it is empty, the backend config decides, which cannot say
  // "smem" of an operand.
  std::string memorySpace{};
  // The author's name for it. Import does not read this.
  std::string name{};
  // "dma" or "regular" if it holds semaphores. Import does not read this either.
  std::string semaphores{};
};

// As JAX's TpuSideEffectType.
enum class SideEffects : uint8_t { kPure, kDataflow, kAlways };

struct CustomCall {
  std::string kernelName{};
  // JSON. Import does not read its `body`, which may be left out.
  std::string backendConfig{};
  SideEffects sideEffects = SideEffects::kPure;
  // JSON text for the `kernel_metadata` frontend attribute, or empty.
  std::string metadata{};
  // The grid's dynamic bounds, then the prefetches, then the inputs.
  std::vector<CallArray> operands{};
  std::vector<CallArray> results{};
  // Pairs of an index into `operands` and an index into `results`.
  std::vector<std::pair<int64_t, int64_t>> aliases{};
  // The innermost first. Columns count from 1, unlike those of Python's tracebacks.
  std::vector<SourceFrame> callSite{};
};

}  // namespace smalti

#endif  // SMALTI_LOWERING_CUSTOM_CALL_H_
