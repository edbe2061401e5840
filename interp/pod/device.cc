#include "interp/pod/device.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "interp/checks/orders/trace.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

Finding WordUndelivered(const Message& message, int32_t target, bool too_late) {
  const std::string what = absl::StrCat(message.transfer != nullptr ? "a DMA" : "a signal",
                                        " from ", DescribeCore(message.sent.device, -1));
  Finding finding{.device = target};
  AddLabel(finding, message.sent, "sent here");
  if (!too_late) {
    finding.kind = FindingKind::kRace;
    finding.message =
        absl::StrCat(what, " goes to device ", target, ", which has not entered the kernel");
    finding.notes.emplace_back("on a TPU, it reaches whatever that device is running");
    finding.help = "send only to a device that has signalled this one's barrier semaphore";
  } else if (message.semaphore.key == 0) {
    finding.kind = FindingKind::kSemaphoreLeak;
    finding.message = absl::StrCat(what, " reaches device ", target, " after its kernel has ended");
    finding.notes.emplace_back("on a TPU, this lets a later kernel's wait end early");
    finding.help = "have each device wait for all that is sent to it";
  } else {
    finding.message = absl::StrCat("Smalti cannot run ", what, " that starts after device ", target,
                                   " has returned from the kernel");
    finding.help = "have the target signal the sender's barrier semaphore in the same kernel";
  }
  return finding;
}

}  // namespace

void Device::Inherit(Device& earlier) {
  for (const auto& [key, semaphore] : earlier.persistent_) {
    persistent_[key].Add({.amount = semaphore.count, .sent = semaphore.last_signal});
    persistent_[key].last_wait = semaphore.last_wait;
  }
  earlier.persistent_.clear();
  barrier_users_ = std::move(earlier.barrier_users_);
}

void Device::BeginCall(PendingCall& pending, const RunConfig& config, Trace* trace) {
  DeviceContext context{
      .devices = config.devices,
      .call = {.kernel = pending.kernel, .count = ++calls_by_kernel_[pending.kernel]},
      .execution = static_cast<uint64_t>(config.run),
      .persistent = &persistent_,
      .clock = clock_};
  ++calls_;
  auto call = std::make_unique<DeviceCall>(*pending.program, pending.operands, pending.results,
                                           pending.options, std::move(context));
  barrier_users_.Note(call->device_state());
  if (trace != nullptr) trace->BeginCall(call->device_state(), pending.follows_collective);
  call_ = std::move(call);
  pending_ = &pending;
  at_entry_ = pending.program->starts_with_barrier;
  closed_ = missing_ = false;
}

void Device::Enter(const VectorClock& all_at_entry) {
  at_entry_ = false;
  call_->JoinClock(all_at_entry);
}

RunResult Device::Close(bool abandoned) {
  call_->Close(abandoned);
  closed_ = true;
  clock_ = call_->JoinedClock();
  for (auto& [key, semaphore] : persistent_) {
    semaphore.last_signal = call_->device_state().WithGlobalSite(semaphore.last_signal);
    semaphore.last_wait = call_->device_state().WithGlobalSite(semaphore.last_wait);
  }
  outcome_ = call_->TakeResult();
  return {.findings = std::move(outcome_.findings), .accepted = std::move(outcome_.accepted)};
}

void Device::Release(RunResult found) {
  call_.reset();
  std::erase_if(persistent_, [](const auto& entry) { return entry.second.count == 0; });
  outcome_.findings = std::move(found.findings);
  outcome_.accepted = std::move(found.accepted);
  outcome_.notice = std::move(found.notice);
  // The caller's thread may destroy the promise as soon as it has the value.
  std::promise<RunResult> promise = std::move(std::exchange(pending_, nullptr)->result);
  promise.set_value(std::exchange(outcome_, {}));
}

bool Device::HasFinished(CallId call) const {
  const auto made = calls_by_kernel_.find(call.kernel);
  return made != calls_by_kernel_.end() && made->second >= call.count &&
         !(is_open() && call_->device_state().context().call == call);
}

// It is if it comes from the same call, or if this call's start happens before the send, and after
// the start of the sender's call.
bool Device::IsMeantForThisCall(const Message& message) const {
  const DeviceState& device_state = call_->device_state();
  return device_state.context().call == message.call ||
         (message.clock->Covers(device_state.entry) &&
          message.known_at_entry < device_state.entry.time);
}

bool Device::Route(Message& message, bool force, Trace* trace, std::vector<Finding>& found) {
  if (message.kind == Message::Kind::kAck) {
    if (is_open()) call_->TakeAck(message);
    return true;
  }
  Core* core = is_open() ? call_->device_state().Find(message.to.core) : nullptr;
  const bool has_core = core != nullptr;
  const bool is_meant = has_core && (force || IsMeantForThisCall(message));
  if (message.transfer == nullptr && message.semaphore.key != 0 &&
      !(is_meant && SemaphoreAt(*core, message.semaphore))) {
    Semaphore& semaphore = persistent_[{message.to.core, message.semaphore.key}];
    if (trace != nullptr) trace->NoteArrival(message, semaphore.count);
    semaphore.Add(message.AsCredit());
    if (has_core) core->fruitless_polls = 0;
    return true;
  }
  if (is_meant) {
    if (message.transfer != nullptr && MayOverlapPendingWrite(*message.transfer))
      ApplyPendingWrites();
    if (auto write = DeliverMessage(*core, message)) pending_writes_.push_back(*std::move(write));
    return true;
  }
  const bool too_late = HasFinished(message.call);
  const bool too_early = force || (missing_ && message.semaphore.key == 0);
  if (too_late || (too_early && !std::exchange(message.is_reported, true))) {
    found.push_back(WordUndelivered(message, number_, too_late));
  }
  return too_late || force;
}

void Device::RouteInbox(bool force, Trace* trace, std::vector<Finding>& found) {
  std::vector<Message> held;
  for (Message& message : inbox_) {
    if (!Route(message, force, trace, found)) held.push_back(std::move(message));
  }
  inbox_ = std::move(held);
}

void Device::DropMessages() {
  inbox_.clear();
  pending_writes_.clear();
  if (call_ != nullptr) call_->device_state().outbox.clear();
}

int64_t Device::pending_write_bytes() const {
  int64_t bytes = 0;
  for (const PendingWrite& write : pending_writes_) {
    bytes += Product(write.place.region.shape) * StoredBytes(write.place.type);
  }
  return bytes;
}

// The race check compares an arrival with the data that it overwrites.
bool Device::MayOverlapPendingWrite(const Transfer& transfer) const {
  constexpr size_t kMostCompared = 64;
  const Region region = transfer.written.region;
  return pending_writes_.size() > kMostCompared ||
         std::ranges::any_of(pending_writes_, [&](const PendingWrite& write) {
           const Place& other = write.transfer->written;
           return write.transfer->buffer == transfer.buffer &&
                  (other.repacked() || transfer.written.repacked() ||
                   (other.region.offset <= region.last() && region.offset <= other.region.last()));
         });
}

void Device::ApplyPendingWrites() {
  for (const PendingWrite& write : pending_writes_) write.Copy();
  pending_writes_.clear();
}

Phase Device::phase() const {
  if (call_ == nullptr) return missing_ ? Phase::kMissing : Phase::kOutside;
  if (closed_) return Phase::kClosed;
  const DeviceCall::State state = call_->state();
  if (state == DeviceCall::State::kHalted) return Phase::kHalted;
  if (at_entry_) return Phase::kAtEntry;
  switch (state) {
    case DeviceCall::State::kDone:
      return Phase::kDone;
    case DeviceCall::State::kBlocked:
      return Phase::kBlocked;
    case DeviceCall::State::kPolling:
      return Phase::kPolling;
    default:
      return Phase::kAwake;
  }
}

DeviceStatus Device::status(std::span<const CallId> stuck) const {
  DeviceStatus status{.device = index_, .phase = phase(), .calls = calls_};
  if (call_ == nullptr) {
    status.has_pending_message =
        !inbox_.empty() || std::ranges::any_of(persistent_, [](const auto& entry) {
          return entry.first.second < 0 && entry.second.count > 0;
        });
    status.has_finished_call =
        std::ranges::all_of(stuck, [&](CallId call) { return HasFinished(call); });
    return status;
  }
  status.call = call_->device_state().context().call;
  status.awaits_other_calls =
      at_entry_ || std::ranges::any_of(call_->device_state().cores, [](const Core* core) {
        const SemaphoreRef semaphore = core->wait().semaphore;
        return core->state() == Core::State::kWaiting && semaphore &&
               !semaphore.buffer->persistent.empty();
      });
  status.awaits_late_data = call_->program().passes_semaphores && call_->program().communicates;
  status.holds_messages = !inbox_.empty();
  return status;
}

}  // namespace smalti::interp
