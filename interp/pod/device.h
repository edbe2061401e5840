// One device during one run of a computation: its calls, its mail, and what outlasts a call.
#ifndef SMALTI_INTERP_POD_DEVICE_H_
#define SMALTI_INTERP_POD_DEVICE_H_

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "interp/pod/delivery.h"
#include "interp/pod/device_call.h"
#include "interp/pod/frame.h"
#include "interp/run.h"

namespace smalti::interp {

// A call whose thread waits for its result.
struct Guest {
  const Program* program = nullptr;
  uint64_t kernel = 0;  // The same on every host.
  std::span<const void* const> operands{};
  std::span<void* const> results{};
  RunOptions options{};
  Terms terms{};
  std::function<void(std::string_view)> notice{};  // Takes a line about a long wait.
  std::promise<RunResult> result{};
};

class Device {
 public:
  Device(int32_t index, int32_t number) : index_(index), number_(number) {}

  // Takes over the counts that an earlier run has left.
  void Inherit(Device& earlier);
  void Arrive(Guest& guest, const Terms& terms);
  void SetAbsent(bool absent) { absent_ = absent; }
  void Enter(const Clock& all_at_entry);
  // Returns the call's findings.
  RunResult Close(bool abandoned);
  // Lets the guest's thread go on, with the `findings` and `accepted` of `found`.
  void Release(RunResult found);
  // For when the run has failed.
  void ForgetSemaphores() { lasting_.clear(); }

  void Receive(Message message) { inbox_.push_back(std::move(message)); }
  // Delivers what is for the present call or outlasts calls; with `force`, whatever it holds. Adds
  // to `found` for what comes too late, or to a device that is absent.
  void SortMail(bool force, std::vector<Finding>& found);
  // For when the run has been broken off.
  void DropMail();
  int64_t bytes_to_land() const;
  void Land();

  Phase phase() const;
  Standing standing(std::span<const CallId> stuck) const;
  DeviceCall* call() const { return call_.get(); }
  const Guest* guest() const { return guest_; }

 private:
  bool is_open() const { return call_ != nullptr && !closed_; }
  bool HasFinished(CallId call) const;
  bool IsMeantForThisCall(const Message& message) const;
  // Returns whether it is done with the message.
  bool Route(Message& message, bool force, std::vector<Finding>& found);

  int32_t index_;
  int32_t number_;
  LastingSemaphores lasting_;
  Clock clock_;
  std::map<uint64_t, int64_t> calls_by_kernel_;
  int64_t calls_ = 0;
  bool absent_ = false;
  std::vector<Message> inbox_;
  std::vector<Landing> landings_;

  Guest* guest_ = nullptr;
  std::unique_ptr<DeviceCall> call_;
  RunResult outcome_;
  bool at_entry_ = false;
  bool closed_ = false;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_DEVICE_H_
