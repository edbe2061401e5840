// One call of a kernel on one device: its cores, and the mail among them.
#ifndef SMALTI_INTERP_POD_DEVICE_CALL_H_
#define SMALTI_INTERP_POD_DEVICE_CALL_H_

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "interp/exec/call.h"
#include "interp/exec/core.h"
#include "interp/exec/team.h"
#include "interp/run.h"

namespace smalti::interp {

class DeviceCall {
 public:
  // The gravest state of any core.
  enum class State : uint8_t { kDone, kBlocked, kPolling, kAwake, kHalted };

  // Starts the cores. A grid that threads can share is run here, and leaves Advance no steps.
  DeviceCall(const Program& program, std::span<const void* const> operands,
             std::span<void* const> results, const RunOptions& options, Seat seat);

  // Runs the cores until none can go on. With `pollers`, also those that only read a semaphore
  // again and again. What they send to other devices is left in the team's outbox.
  void Advance(bool pollers);
  State state() const;
  // What any of its cores knows.
  Clock Knowledge() const;
  void Learn(const Clock& clock);
  // Ignores one for an earlier call, whose cores may have been others.
  void TakeReceipt(const Message& receipt);

  // Makes the results final. They are undefined unless every core is done, or if `abandoned`.
  void Close(bool abandoned);
  // The findings since it was last called.
  RunResult TakeResult();

  Team& team() { return team_; }
  const Team& team() const { return team_; }
  const Program& program() const { return call_.program(); }
  const RunOptions& options() const { return call_.options(); }

 private:
  bool TrySplit();
  bool DeliverOwnMail();

  Call call_;
  Team team_;
  std::deque<Core> cores_;
  std::vector<Core*> by_priority_;
  std::string interrupted_at_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_DEVICE_CALL_H_
