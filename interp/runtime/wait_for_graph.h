// The wait-for graph of blocked cores: what each waits for, and what it would send if it could go
// on.
#ifndef SMALTI_INTERP_RUNTIME_WAIT_FOR_GRAPH_H_
#define SMALTI_INTERP_RUNTIME_WAIT_FOR_GRAPH_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "interp/machine/message.h"
#include "interp/runtime/device_call.h"

namespace smalti::interp {

// A blocked core. Its sites are global ones, so it can be sent to another host.
struct Waiter {
  CoreId core{};
  std::string kernel{};
  ProgramPoint at{};
  ProgramPoint called_at{};
  bool at_entry = false;  // It waits for the other devices to enter, and not on a semaphore.
  SemaphoreAddress semaphore{};
  std::string name{};
  bool counts_bytes = false;
  bool polling = false;
  int64_t wants = 0;
  int64_t holds = 0;
  int64_t received = 0;
  ProgramPoint last_signal{};
};

// The first signal or DMA that one core would send to one semaphore.
struct PendingSignal {
  CoreId from{};
  CoreId to{};
  SemaphoreAddress semaphore{};
  ProgramPoint at{};
};

struct WaitForGraph {
  std::vector<Waiter> waiters;
  std::vector<PendingSignal> pending_signals;
};

// Lets the cores run on past their waits for a while, so the calls' results are then worthless.
WaitForGraph CollectWaiters(std::span<DeviceCall* const> calls);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_RUNTIME_WAIT_FOR_GRAPH_H_
