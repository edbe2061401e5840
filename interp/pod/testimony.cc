#include "interp/pod/testimony.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <memory>

#include "interp/exec/wording.h"

namespace smalti::interp {

namespace {

constexpr int kMostRehearsedWaits = 256;
constexpr std::chrono::seconds kLongestRehearsal{2};

class Rehearsal : public Observer {
 public:
  Rehearsal(Core& core, std::vector<Promise>& promises)
      : core_(core), promises_(promises), first_(promises.size()) {}

  void OnSend(Message& message) override { Note(message.to, message.semaphore); }
  void OnSignal(SemaphoreRef semaphore, int64_t /*amount*/) override {
    Note(core_.id(), core_.AddressOf(semaphore));
  }
  void OnWait(SemaphoreRef /*semaphore*/, int64_t /*amount*/) override {
    if (++waits_ > kMostRehearsedWaits) core_.Halt();
  }

 private:
  void Note(CoreId to, const SemaphoreAddress& semaphore) {
    const bool known = std::ranges::any_of(
        std::span(promises_).subspan(first_),
        [&](const Promise& made) { return made.to == to && made.semaphore.IsSame(semaphore); });
    if (!known)
      promises_.push_back({core_.id(), to, semaphore, core_.team().Portable(core_.now())});
  }

  Core& core_;
  std::vector<Promise>& promises_;
  size_t first_;
  int waits_ = 0;
};

Waiter WaiterOf(Core& core) {
  Team& team = core.team();
  const Moment called_at = team.Portable({.site = kCallSite});
  Waiter waiter{.core = core.id(),
                .kernel = core.program().signature.name,
                .at = team.Portable(core.now()),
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
  waiter.last_signal = team.Portable(semaphore->last_signal);
  return waiter;
}

}  // namespace

Testimony Testify(std::span<DeviceCall* const> calls) {
  Testimony testimony;
  std::vector<Core*> stuck;
  for (DeviceCall* call : calls) {
    for (Core* core : call->team().cores) {
      if (core->state() == Core::State::kDone) continue;
      testimony.waiters.push_back(WaiterOf(*core));
      stuck.push_back(core);
    }
  }
  // With wrong data, a loop may never end.
  std::atomic<bool> stop = false;
  std::promise<void> ended;
  const auto timer = std::async(std::launch::async, [&, end = ended.get_future()] {
    end.wait_for(kLongestRehearsal);
    stop = true;
  });
  for (Core* core : stuck)
    core->Rehearse(std::make_unique<Rehearsal>(*core, testimony.promises), stop);
  ended.set_value();
  timer.wait();
  return testimony;
}

}  // namespace smalti::interp
