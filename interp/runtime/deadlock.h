// Findings for cores whose waits cannot end.
#ifndef SMALTI_INTERP_RUNTIME_DEADLOCK_H_
#define SMALTI_INTERP_RUNTIME_DEADLOCK_H_

#include <cstdint>
#include <string>
#include <vector>

#include "interp/diagnostics/finding.h"
#include "interp/runtime/wait_for_graph.h"

namespace smalti::interp {

// A device that is in no kernel that communicates.
struct MissingDevice {
  int32_t number = 0;
  int32_t host = -1;               // Negative if there is only one.
  bool has_finished_call = false;  // It has finished the calls that the others are stuck in.
  bool has_host_exited = false;    // Its host's program has ended.
};

// The graph must have a waiter.
Finding WordDeadlock(WaitForGraph wait_for, const std::vector<MissingDevice>& missing_devices);
Finding WordTimeout(WaitForGraph wait_for, const std::vector<MissingDevice>& missing_devices,
                    double seconds);
// `how` goes on from "host 1".
Finding WordHostLost(int32_t host, const std::string& how);
// Of those that have not made the call: "devices 2 and 3, of host 1"
std::string DescribeMissing(const std::vector<MissingDevice>& missing_devices);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_RUNTIME_DEADLOCK_H_
