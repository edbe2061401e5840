// Chooses what the devices of a computation do next. Every host comes to the same choice, from the
// round reports alone, so neither threads nor hosts nor the order of arrival have a say in it.
//
// Seed 0 keeps the devices in step: all run in each round, and all leave a kernel together. Any
// other seed runs only its most preferred device that can run, and lets that go on to its next
// call.
#ifndef SMALTI_INTERP_POD_SCHEDULER_H_
#define SMALTI_INTERP_POD_SCHEDULER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "interp/pod/round_report.h"

namespace smalti::interp {

struct Action {
  enum class Kind : uint8_t {
    kIdle,   // No device is in a kernel.
    kAwait,  // For the devices that are in no kernel.
    kEnter,  // The barrier at the entry opens.
    kRun,
    kPoll,
    kRunAhead,  // One device closes, before the others.
    kClose,
    kRelease,
    kForceDelivery,
    kStall,
    kDeadlock,
    kTimeout,
    kAbort,
  };

  Kind kind = Kind::kIdle;
  std::vector<int32_t> devices{};
};

struct SchedulerInput {
  std::span<const DeviceStatus> statuses;  // By device.
  std::span<const int32_t> recipients;     // In this round.
  int64_t stalled_rounds = 0;
  double stalled_seconds = 0;
  double idle_seconds = 0;
};

Action ChooseAction(const RunConfig& config, const SchedulerInput& input);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_SCHEDULER_H_
