// What a host tells the others after each round.
#ifndef SMALTI_INTERP_POD_ROUND_REPORT_H_
#define SMALTI_INTERP_POD_ROUND_REPORT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "interp/diagnostics/finding.h"
#include "interp/machine/message.h"
#include "interp/runtime/wait_for_graph.h"

namespace smalti::interp {

// One run of a computation. Every host that takes part gives the same.
struct RunConfig {
  int64_t run = 0;
  // In the mesh's order: each device's number, and its host.
  std::vector<int32_t> devices{};
  std::vector<int32_t> hosts{};
  uint64_t seed = 0;
  double timeout_seconds = 60;
};

enum class Phase : uint8_t {
  kOutside,     // In no kernel that communicates, but it may be on its way to one.
  kMissing,     // Likewise, and it has been waited for in vain.
  kHostExited,  // Its host's program has ended.
  kAtEntry,
  kAwake,
  kPolling,
  kBlocked,
  kDone,
  kClosed,  // Its results are final.
  kHalted,
};

constexpr bool IsInKernel(Phase phase) { return phase >= Phase::kAtEntry; }

// All that the schedule goes by, of one device.
struct DeviceStatus {
  int32_t device = 0;
  Phase phase = Phase::kOutside;
  int64_t calls = 0;
  CallId call{};
  bool awaits_other_calls = false;   // Another call than its peers' present one could end its wait.
  bool awaits_late_data = false;     // DMAs that none of its waits covers may reach its results.
  bool has_pending_message = false;  // It has been sent something that it has not yet come for.
  bool holds_messages = false;       // Some of that is for another call than it is in.
  bool has_finished_call = false;    // It has finished the calls that others are stuck in.
};

struct RoundReport {
  RunConfig config{};
  std::vector<DeviceStatus> statuses{};
  std::vector<Message> messages{};    // Those for the host that gets the report.
  std::vector<int32_t> recipients{};  // The targets of those for any host.
  VectorClock at_entry{};             // The join of the clocks of its devices that wait to enter.
  std::vector<Finding> errors{};
  WaitForGraph wait_for{};
  // Since anything last happened; and for how much of that its process had nothing to do.
  double stalled_seconds = 0;
  double idle_seconds = 0;
  std::string abort_reason{};  // If this is its last report of the run, what became of the host.
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_ROUND_REPORT_H_
