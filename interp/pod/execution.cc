#include "interp/pod/execution.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "interp/acceptance.h"
#include "interp/exec/parallel.h"
#include "interp/exec/wording.h"

namespace smalti::interp {

namespace {

using enum Move::Kind;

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
  std::atomic<size_t> next = 0;
  RunTogether(std::min(threads, static_cast<int>(devices.size())), [&] {
    for (size_t i = next++; i < devices.size(); i = next++) work(*devices[i]);
  });
}

}  // namespace

Execution::Execution(Terms terms, int32_t host, Send send, std::function<void()> on_failure)
    : terms_(std::move(terms)),
      host_(host),
      send_(std::move(send)),
      on_failure_(std::move(on_failure)) {
  for (int32_t index = 0; index < std::ssize(terms_.devices); ++index) {
    standings_.push_back({.device = index});
    if (terms_.hosts[index] == host) {
      devices_[index] = std::make_shared<Device>(index, terms_.devices[index]);
    } else {
      frames_[terms_.hosts[index]];
    }
  }
  patience_.Restart();
}

void Execution::Welcome(Guest& guest) {
  options_ = guest.options;
  Device& device = *devices_.at(guest.options.device_id);
  if (device.call() != nullptr) return queued_.push_back(&guest);
  try {
    device.Arrive(guest, terms_);
  } catch (const std::bad_alloc&) {
    NoteOutOfMemory();
    on_failure_();
    found_.findings.push_back(WordOutOfMemory(guest.program->signature.name));
    // The guest's thread may destroy the promise as soon as it has the value.
    std::promise<RunResult> promise = std::move(guest.result);
    return promise.set_value(std::exchange(found_, {}));
  }
  if (failed_) {
    device.Close(/*abandoned=*/true);
    return Release(device);
  }
  has_news_ = true;
  patience_.Restart();
}

void Execution::Receive(int32_t host, Frame frame) {
  if (!frame.broke_off.empty()) return NoteLost(host, frame.broke_off);
  if (!broken_off_) frames_[host].push_back(std::move(frame));
}

void Execution::ReportLost(int32_t host, const std::string& how) {
  Finding finding = WordHostLost(host, how);
  if (const std::vector<Device*> inside = Inside(); !inside.empty()) {
    const Core& core = *inside[0]->call()->team().cores[0];
    finding.kernel = core.program().signature.name;
    finding.context.push_back(DescribeKernel(core));
    AddCallSite(finding, core);
  }
  found_.findings.push_back(std::move(finding));
}

bool Execution::is_resting() const {
  return broken_off_ ||
         (last_move_ == kRest && !has_sent_ && !has_news_ &&
          std::ranges::all_of(frames_, [](const auto& host) { return host.second.empty(); }));
}

bool Execution::Step() {
  if (is_resting()) return false;
  try {
    if (!out_of_memory_) return TryStep();
  } catch (const std::bad_alloc&) {
    NoteOutOfMemory();
  }
  const std::vector<Device*> inside = Inside();
  found_.findings.push_back(
      WordOutOfMemory(inside.empty() ? "" : inside[0]->call()->program().signature.name));
  BreakOff("has run out of memory");
  return true;
}

bool Execution::TryStep() {
  if (options_.interrupt != nullptr && *options_.interrupt && !Inside().empty()) {
    BreakOff("was interrupted");
    return true;
  }
  const bool sends = !has_sent_ && IsReadyToSend();
  if (sends) SendFrames();
  for (const auto& [host, how] : lost_) {
    const auto frames = frames_.find(host);
    if (frames == frames_.end() || !frames->second.empty()) continue;
    if (!failed_) ReportLost(host, how);
    BreakOff();
    return true;
  }
  if (!has_sent_ || !HasAllFrames()) return sends;
  Exchange();
  return true;
}

bool Execution::IsReadyToSend() {
  if (last_move_ != kAwait && last_move_ != kStall) return true;
  patience_.Sample();
  if (last_move_ == kStall)
    return has_news_ || patience_.seconds() > last_sent_ + kSecondsBetweenStalledRounds;
  const bool gives_up = patience_.is_spent() || patience_.seconds() > terms_.timeout_seconds;
  for (const auto& [index, device] : devices_) {
    if (device->call() != nullptr || device->phase() != Phase::kAway) continue;
    if (!gives_up) return false;
    device->SetAbsent(true);
  }
  return true;
}

void Execution::SendFrames() {
  Deliver({});  // What has been held for a device that has just arrived.
  std::vector<CallId> stuck;
  for (const Standing& one : standings_) {
    if (last_move_ == kStall && IsInside(one.phase) && std::ranges::count(stuck, one.call) == 0)
      stuck.push_back(one.call);
  }
  std::map<int32_t, std::vector<Message>> by_host;
  for (const auto& [index, device] : devices_) {
    own_.standings.push_back(device->standing(stuck));
    if (device->call() == nullptr) continue;
    if (own_.standings.back().phase == Phase::kAtEntry)
      own_.at_entry.Join(device->call()->Knowledge());
    for (Message& message : std::exchange(device->call()->team().outbox, {})) {
      if (message.kind != Message::Kind::kReceipt) own_.mailed.push_back(message.to.device);
      by_host[terms_.hosts[message.to.device]].push_back(std::move(message));
    }
  }
  last_sent_ = patience_.seconds();
  own_.stalled_seconds = has_news_ ? 0 : last_sent_;
  own_.idle_seconds = patience_.idle_seconds();
  if (!frames_.empty()) own_.terms = terms_;
  for (const auto& [host, frames] : frames_) {
    own_.messages = std::move(by_host[host]);
    if (!gone_.contains(host)) send_(host, own_);
  }
  own_.messages = std::move(by_host[host_]);
  has_sent_ = true;
  has_news_ = false;
}

bool Execution::HasAllFrames() const {
  return std::ranges::all_of(frames_, [&](const auto& host) {
    return !host.second.empty() || gone_.contains(host.first);
  });
}

void Execution::Exchange() {
  Frame all = std::exchange(own_, {});
  for (auto& [host, frames] : frames_) {
    if (frames.empty()) {
      for (Standing& one : standings_) {
        if (terms_.hosts[one.device] == host) one = {.device = one.device, .phase = Phase::kGone};
      }
      continue;
    }
    Frame& frame = frames.front();
    Append(all.standings, frame.standings);
    Append(all.messages, frame.messages);
    Append(all.mailed, frame.mailed);
    Append(all.errors, frame.errors);
    Append(all.testimony.waiters, frame.testimony.waiters);
    Append(all.testimony.promises, frame.testimony.promises);
    all.at_entry.Join(frame.at_entry);
    // An arrival on any host starts the time afresh.
    all.stalled_seconds = std::min(all.stalled_seconds, frame.stalled_seconds);
    all.idle_seconds = std::min(all.idle_seconds, frame.idle_seconds);
    frames.pop_front();
  }
  has_sent_ = false;
  GroupBy(all.errors, &Finding::device);
  Append(found_.findings, all.errors);
  std::ranges::sort(all.mailed);
  if (!frames_.empty()) GroupBy(all.messages, [](const Message& one) { return one.from.device; });
  for (Message& message : all.messages) devices_.at(message.to.device)->Receive(std::move(message));
  Deliver({});

  if (last_move_ == kDeadlock || last_move_ == kTimeout) {
    Judge(last_move_, std::move(all.testimony));
    return Make({kAbort});
  }
  for (const Standing& one : all.standings) standings_[one.device] = one;
  const Move move = ChooseMove(
      terms_, {standings_, all.mailed, stalled_rounds_, all.stalled_seconds, all.idle_seconds});
  if (move.kind == kEnter) {
    for (const auto& [index, device] : devices_) device->Enter(all.at_entry);
  }
  Make(move);
}

void Execution::Deliver(std::span<const int32_t> forced) {
  std::vector<Finding> undelivered;
  std::vector<Device*> landing;
  int64_t bytes = 0;
  for (const auto& [index, device] : devices_) {
    device->SortMail(std::ranges::count(forced, index) > 0, undelivered);
    if (const int64_t more = device->bytes_to_land(); more > 0) {
      landing.push_back(device.get());
      bytes += more;
    }
  }
  ForEach(landing, bytes < kLeastBytesForThreads ? 1 : options_.threads,
          [](Device& device) { device.Land(); });
  for (Finding& finding : undelivered) {
    if (finding.kind != FindingKind::kUnsupported &&
        !options_.checks.test(static_cast<size_t>(finding.kind)))
      continue;
    finding.accepted_because = ReasonToAccept(finding, options_.accepted).value_or("");
    Record(std::move(finding));
  }
}

void Execution::Make(const Move& move) {
  for (Device* device : Inside()) device->call()->team().EndLoans();
  const bool stalls = move.kind == kStall;
  if (!stalls || stalled_rounds_ == 0) {
    patience_.Restart();
    last_sent_ = -kSecondsBetweenStalledRounds;
  }
  stalled_rounds_ = stalls ? stalled_rounds_ + 1 : 0;
  last_move_ = move.kind;
  switch (move.kind) {
    case kRun:
    case kPoll:
      return Run(move);
    case kClose:
      // Whoever waited for these in a collective can now come.
      for (const auto& [index, device] : devices_) device->SetAbsent(false);
      [[fallthrough]];
    case kRunAhead:
      for (Device* device : Local(move.devices)) Close(*device, /*abandoned=*/false);
      return;
    case kRelease:
      for (Device* device : Local(move.devices)) Release(*device);
      return;
    case kForceMail:
      return Deliver(move.devices);
    case kStall:
      return NoticeStall();
    case kDeadlock:
    case kTimeout: {
      std::vector<DeviceCall*> calls;
      for (const Device* device : Inside()) calls.push_back(device->call());
      own_.testimony = Testify(calls);
      return;
    }
    case kAbort:
      return Fail();
    default:
      return;
  }
}

void Execution::Run(const Move& move) {
  const std::vector<Device*> devices = Local(move.devices);
  const bool talks = std::ranges::any_of(devices, [](const Device* device) {
    return device->call()->program().prints || !device->call()->options().breakpoints.empty();
  });
  ForEach(devices, talks ? 1 : options_.threads,
          [&](Device& device) { device.call()->Advance(move.kind == kPoll); });
}

std::vector<Absentee> Execution::Absentees() const {
  std::vector<Absentee> absentees;
  for (const Standing& one : standings_) {
    if (IsInside(one.phase)) continue;
    absentees.push_back({.number = terms_.devices[one.device],
                         .host = frames_.empty() ? -1 : terms_.hosts[one.device],
                         .has_been_there = one.has_been_there,
                         .is_gone = one.phase == Phase::kGone});
  }
  return absentees;
}

// Every host has all the testimony, and so comes to the finding by itself.
void Execution::Judge(Move::Kind verdict, Testimony testimony) {
  if (testimony.waiters.empty()) return;
  found_.findings.push_back(verdict == kDeadlock ? WordDeadlock(std::move(testimony), Absentees())
                                                 : WordTimeout(std::move(testimony), Absentees(),
                                                               terms_.timeout_seconds));
}

void Execution::NoticeStall() {
  const std::vector<Device*> inside = Inside();
  if (has_noticed_ || inside.empty() || patience_.seconds() < kSecondsBeforeNotice) return;
  has_noticed_ = true;
  const Guest& guest = *inside[0]->guest();
  const std::string missing = DescribeMissing(Absentees());
  if (!guest.notice) return;
  guest.notice(absl::StrCat("kernel `", guest.program->signature.name, "` has waited ",
                            kSecondsBeforeNotice, " s for ",
                            missing.empty() ? "a later call of another device" : missing,
                            ", and gives up after ", terms_.timeout_seconds, " s"));
}

void Execution::Record(Finding finding) {
  // Every host must raise an error, since each has results that it may have spoiled.
  if (!finding.accepted_because.empty()) return found_.accepted.push_back(std::move(finding));
  const bool is_for_all = finding.severity == Severity::kError && !broken_off_;
  (is_for_all ? own_.errors : found_.findings).push_back(std::move(finding));
}

void Execution::Close(Device& device, bool abandoned) {
  RunResult result = device.Close(abandoned);
  Append(result.findings, result.accepted);
  for (Finding& finding : result.findings) Record(std::move(finding));
}

void Execution::Release(Device& device) {
  device.Release(std::exchange(found_, {}));
  if (failed_) device.ForgetSemaphores();
  for (Guest* guest : std::exchange(queued_, {})) Welcome(*guest);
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

void Execution::BreakOff(const std::string& how) {
  for (const auto& [host, frames] : frames_) send_(host, {.terms = terms_, .broke_off = how});
  BreakOff();
}

void Execution::BreakOff() {
  broken_off_ = true;
  Append(found_.findings, own_.errors);
  own_ = {};
  for (const auto& [index, device] : devices_) device->DropMail();
  for (Device* device : Inside()) device->call()->team().EndLoans();
  Fail();
  for (Device* device : Inside()) Release(*device);
}

std::vector<Device*> Execution::Local(std::span<const int32_t> indices) const {
  std::vector<Device*> local;
  for (const int32_t index : indices) {
    if (const auto found = devices_.find(index); found != devices_.end())
      local.push_back(found->second.get());
  }
  return local;
}

std::vector<Device*> Execution::Inside() const {
  std::vector<Device*> inside;
  for (const auto& [index, device] : devices_) {
    if (device->call() != nullptr) inside.push_back(device.get());
  }
  return inside;
}

}  // namespace smalti::interp
