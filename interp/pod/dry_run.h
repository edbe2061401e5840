// Times a kernel without its arrays, on devices of its own.
#ifndef SMALTI_INTERP_POD_DRY_RUN_H_
#define SMALTI_INTERP_POD_DRY_RUN_H_

#include <span>
#include <vector>

#include "interp/runtime/run.h"
#include "interp/timing/profile.h"

namespace smalti::interp {

struct DryDevice {
  int32_t id;                         // Its place in the mesh.
  std::vector<const void*> operands;  // Null for those that are shape-only.
  Timing timing;
};

// `program` is planned dry. If it needs a pod, `devices` are all those of the mesh, in order.
RunResult RunDry(const Program& program, std::span<DryDevice> devices, const RunOptions& options);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_DRY_RUN_H_
