// One device during one run of a computation: its calls, its inbox, and what outlasts a call.
#ifndef SMALTI_INTERP_POD_DEVICE_H_
#define SMALTI_INTERP_POD_DEVICE_H_

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "interp/pod/leftover_barriers.h"
#include "interp/pod/round_report.h"
#include "interp/runtime/delivery.h"
#include "interp/runtime/device_call.h"
#include "interp/runtime/run.h"

namespace smalti::interp {

class Trace;

// A call whose thread waits for its result.
struct PendingCall {
  const Program* program = nullptr;
  uint64_t kernel = 0;  // The same on every host.
  std::span<const void* const> operands{};
  std::span<void* const> results{};
  RunOptions options{};
  RunConfig config{};
  // One of XLA's collectives may lie between the device's previous call and this.
  bool follows_collective = false;
  std::function<void(std::string_view)> notice{};  // Takes a line about a long wait.
  std::promise<RunResult> result{};
};

class Device {
 public:
  Device(int32_t index, int32_t number) : index_(index), number_(number) {}

  // Takes over the counts that an earlier run has left.
  void Inherit(Device& earlier);
  void BeginCall(PendingCall& pending, const RunConfig& config, Trace* trace);
  void SetMissing(bool missing) { missing_ = missing; }
  void Enter(const VectorClock& all_at_entry);
  // Returns the call's findings.
  RunResult Close(bool abandoned);
  // Lets the caller's thread go on, with the `findings` and `accepted` of `found`.
  void Release(RunResult found);
  // For when the run has failed.
  void ForgetSemaphores() { persistent_.clear(); }
  // For when the program has ended.
  void ReportLeftovers(std::vector<Finding>& found) const {
    barrier_users_.ReportLeftovers(persistent_, number_, found);
  }

  void Receive(Message message) { inbox_.push_back(std::move(message)); }
  // Delivers what is for the present call or outlasts calls; with `force`, whatever it holds. Adds
  // to `found` for what comes too late, or to a device that is missing.
  void RouteInbox(bool force, Trace* trace, std::vector<Finding>& found);
  // For when the run has been aborted.
  void DropMessages();
  int64_t pending_write_bytes() const;
  void ApplyPendingWrites();

  Phase phase() const;
  DeviceStatus status(std::span<const CallId> stuck) const;
  DeviceCall* call() const { return call_.get(); }
  const PendingCall* pending() const { return pending_; }

 private:
  bool MayOverlapPendingWrite(const Transfer& transfer) const;
  bool is_open() const { return call_ != nullptr && !closed_; }
  bool HasFinished(CallId call) const;
  bool IsMeantForThisCall(const Message& message) const;
  // Returns whether it is done with the message.
  bool Route(Message& message, bool force, Trace* trace, std::vector<Finding>& found);

  int32_t index_;
  int32_t number_;
  PersistentSemaphores persistent_;
  BarrierUsers barrier_users_;
  VectorClock clock_;
  absl::flat_hash_map<uint64_t, int64_t> calls_by_kernel_;
  int64_t calls_ = 0;
  bool missing_ = false;
  std::vector<Message> inbox_;
  std::vector<PendingWrite> pending_writes_;

  PendingCall* pending_ = nullptr;
  std::unique_ptr<DeviceCall> call_;
  RunResult outcome_;
  bool at_entry_ = false;
  bool closed_ = false;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_DEVICE_H_
