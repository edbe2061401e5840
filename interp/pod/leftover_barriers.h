// Catches a barrier semaphore that is not zero when the program ends. Until then, a later call or
// computation may still wait for what it holds.
// Misses a signal to a device that makes no call with that collective_id.
#ifndef SMALTI_INTERP_POD_LEFTOVER_BARRIERS_H_
#define SMALTI_INTERP_POD_LEFTOVER_BARRIERS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "interp/base/options.h"
#include "interp/diagnostics/finding.h"
#include "interp/machine/device_state.h"
#include "interp/memory/semaphore.h"

namespace smalti::interp {

// One device's latest call with each barrier.
class BarrierUsers {
 public:
  void Note(DeviceState& device_state);
  // Adds a finding for each barrier that is not zero.
  void ReportLeftovers(const PersistentSemaphores& semaphores, int32_t device,
                       std::vector<Finding>& findings) const;

 private:
  struct User {
    std::string kernel;
    int64_t collective_id;
    ProgramPoint called_at;
    std::vector<Acceptance> accepted;
  };

  std::map<int64_t, User> by_key_;  // Only those with the check on.
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_LEFTOVER_BARRIERS_H_
