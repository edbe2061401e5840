#include "interp/runtime/device_call.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"
#include "interp/provenance/recorder.h"
#include "interp/runtime/delivery.h"
#include "interp/runtime/priority.h"
#include "interp/timing/observers.h"

namespace smalti::interp {

namespace {

// Steps are counted in 64 bits, and this many would already take days.
constexpr int64_t kMostSteps = int64_t{1} << 40;

// The limit is the same for every core, so only the first is checked.
CheckSet WithoutMemoryLimit(CheckSet checks) {
  return checks.reset(static_cast<size_t>(FindingKind::kMemoryLimit));
}

std::string DescribePosition(const Core& core, ProgramPoint now) {
  std::string text = absl::StrCat("kernel `", core.program().signature.name, "`");
  if (const auto& frames = core.program().sites[now.site]; !frames.empty()) {
    absl::StrAppend(&text, " at ", frames[0].file, ":", frames[0].line);
  }
  if (now.happened() && !core.grid().empty()) {
    absl::StrAppend(&text, ", grid point ", GridPoint(core, now.step), " of ", Tuple(core.grid()));
  }
  if (!now.inner.empty()) text += ", " + DescribeStep({}, now);
  if (const std::string who = DescribeCore(now.device, now.core); !who.empty())
    text += ", on " + who;
  return text;
}

Finding TimeoutAt(const Core& core, ProgramPoint now) {
  Finding finding{.kind = FindingKind::kTimeout,
                  .kernel = core.program().signature.name,
                  .context = {DescribeKernel(core)},
                  .device = now.device};
  AddLabel(finding, core, now, "it was stopped here");
  AddCallSite(finding, core);
  return finding;
}

void RequireSparseCore(Core& core) {
  const Chip& chip = *core.options().chip;
  if (core.name().core < chip.sparse.cores && core.name().subcore < chip.sparse.subcores) return;
  Finding* refusal =
      core.log().Add({FindingKind::kTargetRefusal, kCallSite}, [&](Finding& finding) {
        finding.message =
            chip.sparse.cores == 0
                ? absl::StrCat("the kernel runs on a SparseCore, and ", std::string(chip.name),
                               " has none")
                : absl::StrCat("the kernel's grid needs more than the ", chip.sparse.cores,
                               " SparseCores of ", chip.sparse.subcores, " vector subcores that ",
                               std::string(chip.name), " has");
        finding.help = "size the grid by pltpu.get_tpu_info().sparse_core, or choose another chip";
      });
  // The kernel cannot run, so there is nothing to accept.
  if (refusal != nullptr) refusal->accepted_because.clear();
  core.Halt();
}

DeviceCall::State StateOf(const Core& core) {
  using enum DeviceCall::State;
  switch (core.state()) {
    case Core::State::kDone:
      return kDone;
    case Core::State::kRunning:
      return kAwake;
    case Core::State::kWaiting:
      if (!core.wait().polling) return core.wait().is_over() ? kAwake : kBlocked;
      if (core.fruitless_polls == 0) return kAwake;
      return core.fruitless_polls > Core::kMostFruitlessPolls ? kBlocked : kPolling;
    default:
      return kHalted;
  }
}

}  // namespace

DeviceCall::DeviceCall(const Program& program, std::span<const void* const> operands,
                       std::span<void* const> results, const RunOptions& options,
                       DeviceContext context)
    : call_(program, operands, results, options),
      device_state_(call_, std::move(context), /*known_defined=*/false) {
  VectorClock clock = device_state_.context().clock;
  for (size_t i = 0; i < call_.partitions().size(); ++i) {
    Core& core = cores_.emplace_back(device_state_);
    AddChecks(core, i == 0 ? options.checks : WithoutMemoryLimit(options.checks));
    if (options.timing != nullptr) core.AddObserver(MakeTimingObserver(core));
    if (options.timing != nullptr && !program.whole) core.AddObserver(MakeTrafficCounter(core));
    if (options.tape != nullptr) core.AddObserver(MakeRecorder(core));
    if (!program.lines.empty()) core.AddObserver(MakeFetchWatcher(core));
    clock.Tick(core.epoch().agent);
    by_priority_.push_back(&core);
  }
  std::ranges::sort(by_priority_, {}, [&](const Core* core) {
    return RankOf(options.seed, core->index(), static_cast<int32_t>(cores_.size()));
  });
  // If threads may share the call, the fill comes after them, and covers only what they leave.
  if (program.steps_in_order) device_state_.FillUnfilled();
  // The cores begin together, so the first fetches of all happen before the body of each.
  for (Core& core : cores_) {
    const GridPartition& partition = call_.partitions()[core.index()];
    core.clock = clock;
    core.Start(partition, 0, partition.steps);
    if (call_.steps() > kMostSteps) core.log().Unsupported("a grid of more than 2^40 steps");
    if (program.is_sparse()) RequireSparseCore(core);
    if (program.has_remote_ops) core.OpenWindows();
  }
  device_state_.entry = cores_[0].epoch();
  for (Core& core : cores_) core.clock.Tick(core.epoch().agent);
  if (state() != State::kHalted) speculation_ = TrySpeculation();
  if (!program.steps_in_order) device_state_.FillUnfilled();
  if (!speculation_.has_finished) return;
  for (Core& core : cores_) {
    core.SkipSteps();
    core.log().Append(std::move(speculation_.accepted[core.index()]));
  }
}

Speculation DeviceCall::TrySpeculation() {
  if (cores_[0].tracks_nans() || !program().lines.empty() || options().timing != nullptr ||
      options().tape != nullptr)
    return {};
  const CheckSet checks = WithoutMemoryLimit(options().checks);
  return TryRunSpeculatively(device_state_, [&](Core& core) { AddChecks(core, checks); });
}

DeviceCall::State DeviceCall::state() const {
  State worst = State::kDone;
  for (const Core& core : cores_) worst = std::max(worst, StateOf(core));
  return worst;
}

void DeviceCall::Advance(bool pollers) {
  const auto first_in = [&](State state) {
    return std::ranges::find(by_priority_, state, [](const Core* core) { return StateOf(*core); });
  };
  while (state() != State::kHalted) {
    auto next = first_in(State::kAwake);
    if (next == by_priority_.end() && pollers && device_state_.outbox.empty())
      next = first_in(State::kPolling);
    if (next == by_priority_.end()) return;
    Core& core = **next;
    core.Resume();
    const bool yielded = core.state() == Core::State::kWaiting && !core.wait().semaphore;
    if (!DeliverLocalMessages() && yielded) return;
  }
}

// Returns whether there was any.
bool DeviceCall::DeliverLocalMessages() {
  const auto deliver = [&](const Message& message) {
    if (message.to.device != options().device_id) return false;
    if (message.kind == Message::Kind::kAck) {
      TakeAck(message);
    } else if (const auto write = DeliverMessage(*device_state_.Find(message.to.core), message)) {
      write->Copy();
    }
    return true;
  };
  return std::erase_if(device_state_.outbox, deliver) > 0;
}

void DeviceCall::TakeAck(const Message& ack) {
  Core* core = device_state_.Find(ack.to.core);
  if (core == nullptr || ack.call != device_state_.context().call) return;
  core->Notify(&Observer::OnArrival, ack, nullptr, SemaphoreRef{});
}

VectorClock DeviceCall::JoinedClock() const {
  VectorClock clock;
  for (const Core& core : cores_) clock.Join(core.clock);
  return clock;
}

void DeviceCall::JoinClock(const VectorClock& clock) {
  for (Core& core : cores_) {
    core.clock.Join(clock);
    core.clock.Tick(core.epoch().agent);
  }
}

void DeviceCall::Close(bool abandoned) {
  const bool done = !abandoned && state() == State::kDone;
  const bool interrupted = options().interrupt != nullptr && *options().interrupt;
  for (const Core* core : by_priority_) {
    const bool stopped = core->state() == Core::State::kInterrupted || (interrupted && !done);
    if (stopped && core->state() != Core::State::kDone && interrupted_at_.empty()) {
      const ProgramPoint now = speculation_.interrupted_at.value_or(core->now());
      interrupted_at_ = DescribePosition(*core, now);
      timeout_ = TimeoutAt(*core, now);
    }
  }
  if (done) {
    for (int i = 0; i < std::ssize(program().windows); ++i)
      cores_[0].window(i).TaintUnvisitedBlocks();
    for (Core& core : cores_) core.FreeRemotelyAccessible();
    for (Core& core : cores_) core.Notify(&Observer::OnEnd);
  }
  device_state_.FinishResults(done);
}

RunResult DeviceCall::TakeResult() {
  RunResult result{.breakpoints_found = cores_[0].breakpoints().found(),
                   .interrupted_at = interrupted_at_,
                   .timeout = timeout_,
                   .block_counts = speculation_.block_counts};
  for (Core& core : cores_) {
    AddBlockCounts(result.block_counts, core.block_counts);
    const std::vector<Finding> of_earlier_cores = result.findings;
    for (Finding& finding : core.log().Take()) {
      const bool repeats = std::ranges::any_of(of_earlier_cores, [&](const Finding& earlier) {
        return earlier.message == finding.message &&
               std::ranges::equal(earlier.labels, finding.labels, {}, &Label::location,
                                  &Label::location);
      });
      finding.device = core.now().device;
      if (!repeats)
        (finding.accepted_because.empty() ? result.findings : result.accepted)
            .push_back(std::move(finding));
    }
  }
  if (std::ranges::count(result.findings, Severity::kError, &Finding::severity) > 0)
    DropUndefinedWarnings(result.findings);
  return result;
}

}  // namespace smalti::interp
