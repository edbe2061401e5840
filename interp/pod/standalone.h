// Runs one call of a kernel outside any computation, on devices of its own, to time or trace it.
#ifndef SMALTI_INTERP_POD_STANDALONE_H_
#define SMALTI_INTERP_POD_STANDALONE_H_

#include <span>
#include <vector>

#include "interp/runtime/run.h"

namespace smalti::interp {

struct StandaloneDevice {
  int32_t id;                         // Its place in the mesh.
  std::vector<const void*> operands;  // Null for those that are shape-only.
  Timing* timing = nullptr;
};

// If the program needs a pod, `devices` are all those of the mesh, in order. Results are dropped.
RunResult RunStandalone(const Program& program, std::span<const StandaloneDevice> devices,
                        const RunOptions& options);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_STANDALONE_H_
