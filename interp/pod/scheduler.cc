#include "interp/pod/scheduler.h"

#include <algorithm>
#include <optional>

#include "interp/runtime/priority.h"

namespace smalti::interp {

namespace {

using enum Action::Kind;

// A device that has been through the same calls could still end a wait on a barrier from a later
// one. It is taken not to, once every process has had nothing to do for this long.
constexpr double kIdleSecondsForDeadlock = 2;

class Scheduler {
 public:
  Scheduler(const RunConfig& config, const SchedulerInput& input)
      : config_(config), input_(input), all_(input.statuses) {}

  Action Choose() const {
    if (Any(Phase::kHalted)) return {kAbort};
    if (Any(Phase::kClosed)) return {kRelease, In(Phase::kClosed)};
    if (Where([](const DeviceStatus& one) { return IsInKernel(one.phase); }).empty())
      return {kIdle};
    if (Any(Phase::kOutside)) return {kAwait};
    if (In(Phase::kAtEntry).size() == all_.size()) return {kEnter};
    if (const auto leaving = RunningAhead(); !leaving.empty())
      return {kRunAhead, Preferred(leaving)};
    if (const auto awake = Awake(); !awake.empty()) return {kRun, Preferred(awake)};
    if (const auto done = FreeToLeave(); !done.empty()) return {kClose, done};
    if (Any(Phase::kPolling)) return {kPoll, Preferred(In(Phase::kPolling))};
    const std::optional<Action::Kind> verdict = Verdict();
    if (!verdict) return {kStall};
    if (Any(Phase::kDone)) return {kClose, In(Phase::kDone)};
    const auto holding = Where([](const DeviceStatus& one) { return one.holds_messages; });
    return holding.empty() ? Action{*verdict} : Action{kForceDelivery, holding};
  }

 private:
  template <typename Test>
  std::vector<int32_t> Where(Test test) const {
    std::vector<int32_t> devices;
    for (const DeviceStatus& one : all_) {
      if (test(one)) devices.push_back(one.device);
    }
    return devices;
  }
  std::vector<int32_t> In(Phase phase) const {
    return Where([&](const DeviceStatus& one) { return one.phase == phase; });
  }
  bool Any(Phase phase) const { return std::ranges::count(all_, phase, &DeviceStatus::phase) > 0; }
  template <typename Test>
  bool AllOutside(Test test) const {
    return std::ranges::all_of(
        all_, [&](const DeviceStatus& one) { return IsInKernel(one.phase) || test(one); });
  }

  std::vector<int32_t> Preferred(const std::vector<int32_t>& devices) const {
    if (config_.seed == 0) return devices;
    return {std::ranges::min(devices, {}, [&](int32_t device) {
      return RankOf(config_.seed, device, static_cast<int32_t>(all_.size()));
    })};
  }

  std::vector<int32_t> Awake() const {
    return Where([&](const DeviceStatus& one) {
      const bool waits = one.phase == Phase::kBlocked || one.phase == Phase::kPolling;
      return one.phase == Phase::kAwake ||
             (waits && std::ranges::binary_search(input_.recipients, one.device));
    });
  }

  // Where one has left and not come back, the others would not either, so they leave together.
  std::vector<int32_t> RunningAhead() const {
    if (config_.seed == 0) return {};
    std::vector<int64_t> dead_ends;
    for (const DeviceStatus& one : all_) {
      if (!IsInKernel(one.phase)) dead_ends.push_back(one.calls);
    }
    return Where([&](const DeviceStatus& one) {
      return one.phase == Phase::kDone && !one.awaits_late_data &&
             std::ranges::count(dead_ends, one.calls) == 0;
    });
  }

  // XLA may move a call's results once it has returned, so it stays while a DMA may yet come.
  std::vector<int32_t> FreeToLeave() const {
    const bool others_wait = Any(Phase::kBlocked) || Any(Phase::kPolling);
    const bool sender_may_come =
        Any(Phase::kPolling) || !AllOutside([&](const DeviceStatus& one) {
          return one.phase == Phase::kHostExited || !(others_wait || one.has_pending_message);
        });
    return Where([&](const DeviceStatus& one) {
      return one.phase == Phase::kDone && !(one.awaits_late_data && sender_may_come);
    });
  }

  // Nothing can run. Absent if it is too soon to tell.
  std::optional<Action::Kind> Verdict() const {
    if (AllOutside([](const DeviceStatus&) { return false; })) return kDeadlock;
    // It takes a round for the devices that are outside to hear which calls are stuck.
    if (input_.stalled_rounds < 1) return std::nullopt;
    const bool timed_out = input_.stalled_seconds >= config_.timeout_seconds;
    if (!AllOutside([](const DeviceStatus& one) { return one.has_finished_call; })) {
      const bool hopeless = AllOutside([](const DeviceStatus& one) {
        return one.has_finished_call || one.phase == Phase::kHostExited;
      });
      return timed_out || hopeless ? std::optional(kTimeout) : std::nullopt;
    }
    const bool certain = std::ranges::none_of(all_, [](const DeviceStatus& one) {
      return IsInKernel(one.phase) ? one.awaits_other_calls : one.has_pending_message;
    });
    const bool given_up = timed_out || input_.idle_seconds >= kIdleSecondsForDeadlock;
    return certain || given_up ? std::optional(kDeadlock) : std::nullopt;
  }

  const RunConfig& config_;
  const SchedulerInput& input_;
  std::span<const DeviceStatus> all_;
};

}  // namespace

Action ChooseAction(const RunConfig& config, const SchedulerInput& input) {
  return Scheduler(config, input).Choose();
}

}  // namespace smalti::interp
