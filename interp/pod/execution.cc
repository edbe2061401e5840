#include "interp/pod/execution.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "interp/checks/orders/order_search.h"
#include "interp/diagnostics/acceptance.h"
#include "interp/machine/wording.h"
#include "interp/threads/thread_pool.h"

namespace smalti::interp {

namespace {

using enum Action::Kind;

constexpr double kSecondsBetweenStalledRounds = 0.02;
constexpr double kSecondsBeforeNotice = 10;
// Below this, waking a thread costs more than it saves.
constexpr int64_t kLeastBytesForThreads = int64_t{256} << 10;

template <typename Item>
void Append(std::vector<Item>& to, std::vector<Item>& from) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
  from.clear();
}

// Keeps the order of those with one key.
template <typename Item, typename Key>
void GroupBy(std::vector<Item>& items, Key key) {
  std::map<int32_t, std::vector<Item>> groups;
  for (Item& item : items) groups[std::invoke(key, item)].push_back(std::move(item));
  items.clear();
  for (auto& [number, group] : groups) Append(items, group);
}

void ForEach(std::span<Device* const> devices, int threads, absl::FunctionRef<void(Device&)> work) {
  ParallelFor(threads, std::ssize(devices), [&](int64_t i) { work(*devices[i]); });
}

}  // namespace

Execution::Execution(RunConfig config, int32_t host, Send send, std::function<void()> on_failure)
    : config_(std::move(config)),
      host_(host),
      send_(std::move(send)),
      on_failure_(std::move(on_failure)) {
  for (int32_t index = 0; index < std::ssize(config_.devices); ++index) {
    statuses_.push_back({.device = index});
    if (config_.hosts[index] == host) {
      devices_[index] = std::make_shared<Device>(index, config_.devices[index]);
    } else {
      reports_[config_.hosts[index]];
    }
  }
  if (reports_.empty()) trace_ = std::make_unique<Trace>(static_cast<int32_t>(devices_.size()));
  idle_detector_.Restart();
}

void Execution::Submit(PendingCall& pending) {
  options_ = pending.options;
  Device& device = *devices_.at(pending.options.device_id);
  if (device.call() != nullptr) return queued_.push_back(&pending);
  try {
    device.BeginCall(pending, config_, trace_.get());
  } catch (const std::bad_alloc&) {
    NoteOutOfMemory();
    on_failure_();
    found_.findings.push_back(WordOutOfMemory(pending.program->signature.name));
    // The caller's thread may destroy the promise as soon as it has the value.
    std::promise<RunResult> promise = std::move(pending.result);
    return promise.set_value(std::exchange(found_, {}));
  }
  if (failed_) {
    device.Close(/*abandoned=*/true);
    return Release(device);
  }
  has_new_call_ = true;
  idle_detector_.Restart();
}

void Execution::Receive(int32_t host, RoundReport report) {
  if (!report.abort_reason.empty()) return NoteHostLost(host, report.abort_reason);
  if (!aborted_) reports_[host].push_back(std::move(report));
}

void Execution::ReportLost(int32_t host, const std::string& how) {
  Finding finding = WordHostLost(host, how);
  if (const std::vector<Device*> in_kernel = InKernel(); !in_kernel.empty()) {
    const Core& core = *in_kernel[0]->call()->device_state().cores[0];
    finding.kernel = core.program().signature.name;
    finding.context.push_back(DescribeKernel(core));
    AddCallSite(finding, core);
  }
  found_.findings.push_back(std::move(finding));
}

bool Execution::is_idle() const {
  return aborted_ ||
         (last_action_ == kIdle && !has_sent_ && !has_new_call_ &&
          std::ranges::all_of(reports_, [](const auto& host) { return host.second.empty(); }));
}

bool Execution::Step() {
  if (is_idle()) return false;
  try {
    if (!out_of_memory_) return TryStep();
  } catch (const std::bad_alloc&) {
    NoteOutOfMemory();
  }
  const std::vector<Device*> in_kernel = InKernel();
  found_.findings.push_back(
      WordOutOfMemory(in_kernel.empty() ? "" : in_kernel[0]->call()->program().signature.name));
  AbortLocally("has run out of memory");
  return true;
}

bool Execution::TryStep() {
  // The flag need not outlive the calls.
  if (!InKernel().empty() && options_.interrupt != nullptr && *options_.interrupt) {
    AbortLocally("was interrupted");
    return true;
  }
  const bool sends = !has_sent_ && IsReadyToSend();
  if (sends) SendReports();
  for (const auto& [host, how] : lost_) {
    const auto reports = reports_.find(host);
    if (reports == reports_.end() || !reports->second.empty()) continue;
    if (!failed_) ReportLost(host, how);
    AbortLocally();
    return true;
  }
  if (!has_sent_ || !HasAllReports()) return sends;
  Exchange();
  return true;
}

bool Execution::IsReadyToSend() {
  if (last_action_ != kAwait && last_action_ != kStall) return true;
  idle_detector_.Sample();
  if (last_action_ == kStall)
    return has_new_call_ || idle_detector_.seconds() > last_sent_ + kSecondsBetweenStalledRounds;
  const bool gives_up =
      idle_detector_.should_give_up() || idle_detector_.seconds() > config_.timeout_seconds;
  for (const auto& [index, device] : devices_) {
    if (device->call() != nullptr || device->phase() != Phase::kOutside) continue;
    if (!gives_up) return false;
    device->SetMissing(true);
  }
  return true;
}

void Execution::SendReports() {
  Deliver({});  // What has been held for a device that has just arrived.
  std::vector<CallId> stuck;
  for (const DeviceStatus& one : statuses_) {
    if (last_action_ == kStall && IsInKernel(one.phase) && std::ranges::count(stuck, one.call) == 0)
      stuck.push_back(one.call);
  }
  absl::flat_hash_map<int32_t, std::vector<Message>> by_host;
  for (const auto& [index, device] : devices_) {
    own_.statuses.push_back(device->status(stuck));
    if (device->call() == nullptr) continue;
    if (own_.statuses.back().phase == Phase::kAtEntry)
      own_.at_entry.Join(device->call()->JoinedClock());
    for (Message& message : std::exchange(device->call()->device_state().outbox, {})) {
      if (message.kind != Message::Kind::kAck) own_.recipients.push_back(message.to.device);
      by_host[config_.hosts[message.to.device]].push_back(std::move(message));
    }
  }
  last_sent_ = idle_detector_.seconds();
  own_.stalled_seconds = has_new_call_ ? 0 : last_sent_;
  own_.idle_seconds = idle_detector_.idle_seconds();
  if (!reports_.empty()) own_.config = config_;
  for (const auto& [host, reports] : reports_) {
    own_.messages = std::move(by_host[host]);
    if (!exited_hosts_.contains(host)) send_(host, own_);
  }
  own_.messages = std::move(by_host[host_]);
  has_sent_ = true;
  has_new_call_ = false;
}

bool Execution::HasAllReports() const {
  return std::ranges::all_of(reports_, [&](const auto& host) {
    return !host.second.empty() || exited_hosts_.contains(host.first);
  });
}

void Execution::Exchange() {
  RoundReport all = std::exchange(own_, {});
  for (auto& [host, reports] : reports_) {
    if (reports.empty()) {
      for (DeviceStatus& one : statuses_) {
        if (config_.hosts[one.device] == host)
          one = {.device = one.device, .phase = Phase::kHostExited};
      }
      continue;
    }
    RoundReport& report = reports.front();
    Append(all.statuses, report.statuses);
    Append(all.messages, report.messages);
    Append(all.recipients, report.recipients);
    Append(all.errors, report.errors);
    Append(all.wait_for.waiters, report.wait_for.waiters);
    Append(all.wait_for.pending_signals, report.wait_for.pending_signals);
    all.at_entry.Join(report.at_entry);
    // An arrival on any host starts the time afresh.
    all.stalled_seconds = std::min(all.stalled_seconds, report.stalled_seconds);
    all.idle_seconds = std::min(all.idle_seconds, report.idle_seconds);
    reports.pop_front();
  }
  has_sent_ = false;
  GroupBy(all.errors, &Finding::device);
  Append(found_.findings, all.errors);
  std::ranges::sort(all.recipients);
  if (!reports_.empty()) GroupBy(all.messages, [](const Message& one) { return one.from.device; });
  for (Message& message : all.messages) devices_.at(message.to.device)->Receive(std::move(message));
  Deliver({});

  if (last_action_ == kDeadlock || last_action_ == kTimeout) {
    ReportStall(last_action_, std::move(all.wait_for));
    return Perform({kAbort});
  }
  for (const DeviceStatus& one : all.statuses) statuses_[one.device] = one;
  const Action action = ChooseAction(
      config_, {statuses_, all.recipients, stalled_rounds_, all.stalled_seconds, all.idle_seconds});
  if (action.kind == kEnter) {
    for (const auto& [index, device] : devices_) device->Enter(all.at_entry);
    if (trace_ != nullptr) trace_->EnterTogether();
  }
  Perform(action);
}

void Execution::Deliver(std::span<const int32_t> forced) {
  std::vector<Finding> undelivered;
  std::vector<Device*> receiving;
  int64_t bytes = 0;
  for (const auto& [index, device] : devices_) {
    device->RouteInbox(std::ranges::count(forced, index) > 0, trace_.get(), undelivered);
    if (const int64_t more = device->pending_write_bytes(); more > 0) {
      receiving.push_back(device.get());
      bytes += more;
    }
  }
  ForEach(receiving, bytes < kLeastBytesForThreads ? 1 : options_.threads,
          [](Device& device) { device.ApplyPendingWrites(); });
  for (Finding& finding : undelivered) {
    if (finding.kind != FindingKind::kUnsupported && !Has(options_.checks, finding.kind)) continue;
    finding.accepted_because = ReasonToAccept(finding, options_.accepted).value_or("");
    Record(std::move(finding));
  }
}

void Execution::Perform(const Action& action) {
  for (Device* device : InKernel()) device->call()->device_state().EndLoans();
  const bool stalls = action.kind == kStall;
  if (!stalls || stalled_rounds_ == 0) {
    idle_detector_.Restart();
    last_sent_ = -kSecondsBetweenStalledRounds;
  }
  stalled_rounds_ = stalls ? stalled_rounds_ + 1 : 0;
  last_action_ = action.kind;
  switch (action.kind) {
    case kRun:
    case kPoll:
      return Run(action);
    case kClose:
      // Whoever waited for these in a collective can now come.
      for (const auto& [index, device] : devices_) device->SetMissing(false);
      [[fallthrough]];
    case kRunAhead:
      for (Device* device : Local(action.devices)) Close(*device, /*abandoned=*/false);
      return SearchOrdersIfAllClosed();
    case kRelease:
      for (Device* device : Local(action.devices)) Release(*device);
      return;
    case kForceDelivery:
      return Deliver(action.devices);
    case kStall:
      return NoticeStall();
    case kDeadlock:
    case kTimeout: {
      std::vector<DeviceCall*> calls;
      for (const Device* device : InKernel()) calls.push_back(device->call());
      own_.wait_for = CollectWaiters(calls);
      return;
    }
    case kAbort:
      return Fail();
    default:
      return;
  }
}

void Execution::Run(const Action& action) {
  const std::vector<Device*> devices = Local(action.devices);
  const bool talks = std::ranges::any_of(devices, [](const Device* device) {
    return device->call()->program().prints || !device->call()->options().breakpoints.empty();
  });
  ForEach(devices, talks ? 1 : options_.threads,
          [&](Device& device) { device.call()->Advance(action.kind == kPoll); });
}

std::vector<MissingDevice> Execution::MissingDevices() const {
  std::vector<MissingDevice> missing_devices;
  for (const DeviceStatus& one : statuses_) {
    if (IsInKernel(one.phase)) continue;
    missing_devices.push_back({.number = config_.devices[one.device],
                               .host = reports_.empty() ? -1 : config_.hosts[one.device],
                               .has_finished_call = one.has_finished_call,
                               .has_host_exited = one.phase == Phase::kHostExited});
  }
  return missing_devices;
}

// Every host has the whole graph, and so comes to the finding by itself.
void Execution::ReportStall(Action::Kind verdict, WaitForGraph wait_for) {
  if (wait_for.waiters.empty()) return;
  found_.findings.push_back(
      verdict == kDeadlock
          ? WordDeadlock(std::move(wait_for), MissingDevices())
          : WordTimeout(std::move(wait_for), MissingDevices(), config_.timeout_seconds));
}

void Execution::NoticeStall() {
  const std::vector<Device*> in_kernel = InKernel();
  if (has_noticed_ || in_kernel.empty() || idle_detector_.seconds() < kSecondsBeforeNotice) return;
  has_noticed_ = true;
  const PendingCall& pending = *in_kernel[0]->pending();
  const std::string missing = DescribeMissing(MissingDevices());
  if (!pending.notice) return;
  pending.notice(absl::StrCat("kernel `", pending.program->signature.name, "` has waited ",
                              kSecondsBeforeNotice, " s for ",
                              missing.empty() ? "a later call of another device" : missing,
                              ", and gives up after ", config_.timeout_seconds, " s"));
}

void Execution::Record(Finding finding) {
  // Every host must raise an error, since each has results that it may have spoiled.
  if (!finding.accepted_because.empty()) return found_.accepted.push_back(std::move(finding));
  has_error_ |= finding.severity == Severity::kError;
  const bool is_for_all = finding.severity == Severity::kError && !aborted_;
  (is_for_all ? own_.errors : found_.findings).push_back(std::move(finding));
}

void Execution::Close(Device& device, bool abandoned) {
  RunResult result = device.Close(abandoned);
  Append(result.findings, result.accepted);
  for (Finding& finding : result.findings) Record(std::move(finding));
}

void Execution::SearchOrdersIfAllClosed() {
  const auto is_closed = [](const Device* device) { return device->phase() == Phase::kClosed; };
  if (trace_ == nullptr || !std::ranges::all_of(InKernel(), is_closed)) return;
  // After an error, the trace may not be one that the kernel's author has meant.
  if (!has_error_) {
    SearchResult searched = SearchOrders(*trace_, options_);
    if (!searched.notice.empty()) found_.notice = std::move(searched.notice);
    for (Finding& finding : searched.findings) Record(std::move(finding));
  }
  trace_->EndSection();
}

void Execution::Release(Device& device) {
  if (has_error_) DropUndefinedWarnings(found_.findings);
  device.Release(std::exchange(found_, {}));
  if (failed_) device.ForgetSemaphores();
  for (PendingCall* pending : std::exchange(queued_, {})) Submit(*pending);
}

void Execution::Fail() {
  failed_ = true;
  on_failure_();
  for (const auto& [index, device] : devices_) {
    if (device->call() == nullptr) device->ForgetSemaphores();
    if (device->call() != nullptr && device->phase() != Phase::kClosed)
      Close(*device, /*abandoned=*/true);
  }
}

void Execution::AbortLocally(const std::string& how) {
  for (const auto& [host, reports] : reports_)
    send_(host, {.config = config_, .abort_reason = how});
  AbortLocally();
}

void Execution::AbortLocally() {
  aborted_ = true;
  Append(found_.findings, own_.errors);
  own_ = {};
  for (const auto& [index, device] : devices_) device->DropMessages();
  for (Device* device : InKernel()) device->call()->device_state().EndLoans();
  Fail();
  for (Device* device : InKernel()) Release(*device);
}

std::vector<Device*> Execution::Local(std::span<const int32_t> indices) const {
  std::vector<Device*> local;
  for (const int32_t index : indices) {
    if (const auto found = devices_.find(index); found != devices_.end())
      local.push_back(found->second.get());
  }
  return local;
}

std::vector<Device*> Execution::InKernel() const {
  std::vector<Device*> in_kernel;
  for (const auto& [index, device] : devices_) {
    if (device->call() != nullptr) in_kernel.push_back(device.get());
  }
  return in_kernel;
}

}  // namespace smalti::interp
