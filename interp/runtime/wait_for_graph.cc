#include "interp/runtime/wait_for_graph.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <memory>

#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

constexpr int kMostIgnoredWaits = 256;
constexpr std::chrono::seconds kLongestLookAhead{2};

class SignalRecorder : public Observer, public AccessObserver {
 public:
  SignalRecorder(Core& core, std::vector<PendingSignal>& pending_signals)
      : core_(core), pending_signals_(pending_signals), first_(pending_signals.size()) {}

  void OnSend(Message& message) override { Note(message.to, message.semaphore); }
  void OnSignal(SemaphoreRef semaphore, int64_t /*amount*/) override {
    Note(core_.id(), core_.AddressOf(semaphore));
  }
  void OnWait(SemaphoreRef /*semaphore*/, int64_t /*amount*/) override {
    if (++waits_ > kMostIgnoredWaits) core_.Halt();
  }

 private:
  void Note(CoreId to, const SemaphoreAddress& semaphore) {
    const bool known = std::ranges::any_of(
        std::span(pending_signals_).subspan(first_), [&](const PendingSignal& made) {
          return made.to == to && made.semaphore.IsSame(semaphore);
        });
    if (!known)
      pending_signals_.push_back(
          {core_.id(), to, semaphore, core_.device_state().WithGlobalSite(core_.now())});
  }

  Core& core_;
  std::vector<PendingSignal>& pending_signals_;
  size_t first_;
  int waits_ = 0;
};

Waiter WaiterOf(Core& core) {
  DeviceState& device_state = core.device_state();
  const ProgramPoint called_at = device_state.WithGlobalSite({.site = kCallSite});
  Waiter waiter{.core = core.id(),
                .kernel = core.program().signature.name,
                .at = device_state.WithGlobalSite(core.now()),
                .called_at = called_at,
                .at_entry = core.state() != Core::State::kWaiting || !core.wait().semaphore};
  if (waiter.at_entry) {
    waiter.at.site = called_at.site;
    waiter.at.step = -1;
    return waiter;
  }
  const auto& [semaphore, amount, polling] = core.wait();
  waiter.semaphore = core.AddressOf(semaphore);
  waiter.name = DescribeSemaphore(semaphore);
  waiter.counts_bytes = semaphore.buffer->spec->counts_bytes;
  waiter.polling = polling;
  waiter.wants = amount;
  waiter.holds = semaphore->count;
  waiter.received = semaphore->received;
  waiter.last_signal = device_state.WithGlobalSite(semaphore->last_signal);
  return waiter;
}

}  // namespace

WaitForGraph CollectWaiters(std::span<DeviceCall* const> calls) {
  WaitForGraph wait_for;
  std::vector<Core*> stuck;
  for (DeviceCall* call : calls) {
    for (Core* core : call->device_state().cores) {
      if (core->state() == Core::State::kDone) continue;
      wait_for.waiters.push_back(WaiterOf(*core));
      stuck.push_back(core);
    }
  }
  // With wrong data, a loop may never end.
  std::atomic<bool> stop = false;
  std::promise<void> ended;
  const auto timer = std::async(std::launch::async, [&, end = ended.get_future()] {
    end.wait_for(kLongestLookAhead);
    stop = true;
  });
  for (Core* core : stuck)
    core->RunIgnoringWaits(std::make_unique<SignalRecorder>(*core, wait_for.pending_signals), stop);
  ended.set_value();
  timer.wait();
  return wait_for;
}

}  // namespace smalti::interp
