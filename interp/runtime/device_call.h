// One call of a kernel on one device: its cores, and the messages among them.
#ifndef SMALTI_INTERP_RUNTIME_DEVICE_CALL_H_
#define SMALTI_INTERP_RUNTIME_DEVICE_CALL_H_

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "interp/machine/call.h"
#include "interp/machine/core.h"
#include "interp/machine/device_state.h"
#include "interp/runtime/run.h"
#include "interp/runtime/speculation.h"

namespace smalti::interp {

class DeviceCall {
 public:
  // The last of these that any core is in.
  enum class State : uint8_t { kDone, kBlocked, kPolling, kAwake, kHalted };

  // Starts the cores. A grid that threads can share is run here, and leaves Advance no steps.
  DeviceCall(const Program& program, std::span<const void* const> operands,
             std::span<void* const> results, const RunOptions& options, DeviceContext context);

  // Runs the cores until none can go on. With `pollers`, also those that only read a semaphore
  // again and again. What they send to other devices is left in the device's outbox.
  void Advance(bool pollers);
  State state() const;
  // The join of its cores' vector clocks.
  VectorClock JoinedClock() const;
  void JoinClock(const VectorClock& clock);
  // Ignores one for an earlier call, whose cores may have been others.
  void TakeAck(const Message& ack);

  // Makes the results final. They are undefined unless every core is done, or if `abandoned`.
  void Close(bool abandoned);
  // The findings since it was last called.
  RunResult TakeResult();

  DeviceState& device_state() { return device_state_; }
  const DeviceState& device_state() const { return device_state_; }
  const Program& program() const { return call_.program(); }
  const RunOptions& options() const { return call_.options(); }

 private:
  Speculation TrySpeculation();
  bool DeliverLocalMessages();

  Call call_;
  DeviceState device_state_;
  std::deque<Core> cores_;
  std::vector<Core*> by_priority_;
  Speculation speculation_;
  std::string interrupted_at_;
  Finding timeout_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_RUNTIME_DEVICE_CALL_H_
