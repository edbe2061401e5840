// One run of a computation, as one host sees it. It goes in rounds: the chosen devices run until
// they wait, the hosts exchange reports, and then the messages are delivered. One host works in the
// same way.
#ifndef SMALTI_INTERP_POD_EXECUTION_H_
#define SMALTI_INTERP_POD_EXECUTION_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "interp/checks/orders/trace.h"
#include "interp/pod/device.h"
#include "interp/pod/idle_detector.h"
#include "interp/pod/round_report.h"
#include "interp/pod/scheduler.h"
#include "interp/runtime/deadlock.h"

namespace smalti::interp {

class Execution {
 public:
  using Send = std::function<void(int32_t host, const RoundReport&)>;

  // `on_failure` is called before any call that has failed returns.
  Execution(RunConfig config, int32_t host, Send send, std::function<void()> on_failure);

  // The device must be this host's.
  const std::shared_ptr<Device>& device(int32_t index) { return devices_.at(index); }
  void Submit(PendingCall& pending);
  void Receive(int32_t host, RoundReport report);
  // The host's program has ended, after the reports that have come.
  void NoteHostExited(int32_t host) { exited_hosts_.insert(host); }
  // Likewise, but the run then ends when it next needs the host.
  void NoteHostLost(int32_t host, const std::string& how) { lost_.emplace(host, how); }
  // The run ends at its next step.
  void NoteOutOfMemory() { out_of_memory_ = has_new_call_ = true; }

  // Frees what is kept for later calls to be searched with.
  void DropTrace() {
    if (trace_ != nullptr) trace_->DropEarlierSections();
  }

  // Does what it can without waiting. Returns whether there was anything.
  bool Step();
  bool is_idle() const;

 private:
  bool TryStep();
  bool IsReadyToSend();
  void SendReports();
  bool HasAllReports() const;
  void Exchange();
  void Deliver(std::span<const int32_t> forced);
  void Perform(const Action& action);
  void Run(const Action& action);
  void ReportStall(Action::Kind verdict, WaitForGraph wait_for);
  void NoticeStall();
  void ReportLost(int32_t host, const std::string& how);

  void Close(Device& device, bool abandoned);
  void SearchOrdersIfAllClosed();
  void Release(Device& device);
  void Fail();
  // Without the other hosts' agreement. `how` tells them what became of this one.
  void AbortLocally(const std::string& how);
  void AbortLocally();
  void Record(Finding finding);

  std::vector<Device*> Local(std::span<const int32_t> indices) const;
  std::vector<Device*> InKernel() const;
  std::vector<MissingDevice> MissingDevices() const;

  RunConfig config_;
  int32_t host_;
  Send send_;
  std::function<void()> on_failure_;
  std::map<int32_t, std::shared_ptr<Device>> devices_;
  std::map<int32_t, std::deque<RoundReport>> reports_;  // By each other host.
  std::set<int32_t> exited_hosts_;
  std::map<int32_t, std::string> lost_;
  std::vector<PendingCall*> queued_;  // For devices that are in another call.
  RunOptions options_;                // The latest call's.
  std::unique_ptr<Trace> trace_;      // Null on several hosts, of which none sees all the events.

  std::vector<DeviceStatus> statuses_;
  Action::Kind last_action_ = Action::Kind::kIdle;
  RoundReport own_;
  bool has_sent_ = false;
  bool has_new_call_ = false;  // A device has begun a call since the last report.
  int64_t stalled_rounds_ = 0;
  IdleDetector idle_detector_;
  double last_sent_ = 0;
  bool has_noticed_ = false;

  RunResult found_;  // What the next call to end will return.
  bool has_error_ = false;
  bool failed_ = false;
  bool out_of_memory_ = false;
  bool aborted_ = false;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_EXECUTION_H_
