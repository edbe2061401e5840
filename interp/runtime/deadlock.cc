#include "interp/runtime/deadlock.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "interp/base/global_site.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

constexpr size_t kMostListed = 8;

std::string Who(ProgramPoint at) {
  const std::string who = DescribeCore(at.device, at.core);
  return who.empty() ? "the core" : who;
}

std::string Line(ProgramPoint at) {
  const auto& frames = GlobalSiteWith(at.site).frames;
  return frames.empty() ? "an unknown line" : absl::StrCat("line ", frames[0].line);
}

// "device 1", "devices 1, 2 and 3"
std::string Listed(const char* noun, const std::set<int32_t>& all) {
  std::vector<std::string> items;
  items.reserve(all.size());
  for (const int32_t number : all) items.push_back(absl::StrCat(number));
  if (items.size() == 1) return absl::StrCat(noun, " ", items[0]);
  if (items.size() > kMostListed) {
    items.resize(kMostListed);
    items.back() = absl::StrCat(all.size() - kMostListed + 1, " more");
  }
  return absl::StrCat(noun, "s ", absl::StrJoin(items.begin(), items.end() - 1, ", "), " and ",
                      items.back());
}

// Who waits for whom.
class IndexedGraph {
 public:
  explicit IndexedGraph(WaitForGraph wait_for) : wait_for_(std::move(wait_for)) {
    std::ranges::sort(wait_for_.waiters, {}, &Waiter::core);
    std::ranges::sort(wait_for_.pending_signals, {}, &PendingSignal::from);
    for (const Waiter& waiter : wait_for_.waiters) waiters_[waiter.core] = &waiter;
    for (const PendingSignal& signal : wait_for_.pending_signals) {
      const auto waiter = waiters_.find(signal.to);
      if (waiter == waiters_.end() || waiter->second->at_entry ||
          !waiter->second->semaphore.IsSame(signal.semaphore)) {
        continue;
      }
      // A core's own later signal is the last resort.
      const PendingSignal*& kept = pending_signals_[signal.to];
      if (kept == nullptr || kept->from == signal.to) kept = &signal;
    }
  }

  const std::vector<Waiter>& waiters() const { return wait_for_.waiters; }
  const PendingSignal* PendingSignalTo(const Waiter& waiter) const {
    const auto found = pending_signals_.find(waiter.core);
    return found == pending_signals_.end() ? nullptr : found->second;
  }

  // A cycle, each waiting for the next; or else one waiter to whom nobody would send.
  std::vector<const Waiter*> Root() const {
    const auto on_semaphore = std::ranges::find(waiters(), false, &Waiter::at_entry);
    std::vector<const Waiter*> path = {on_semaphore == waiters().end() ? waiters().data()
                                                                       : &*on_semaphore};
    while (const PendingSignal* signal = PendingSignalTo(*path.back())) {
      const Waiter* next = waiters_.at(signal->from);
      if (const auto seen = std::ranges::find(path, next); seen != path.end())
        return {seen, path.end()};
      path.push_back(next);
    }
    // Those at the entry wait for any that is stuck in an earlier kernel.
    return path.back()->at_entry ? path : std::vector{path.back()};
  }

 private:
  WaitForGraph wait_for_;
  std::map<CoreId, const Waiter*> waiters_;
  std::map<CoreId, const PendingSignal*> pending_signals_;
};

std::string Amount(const Waiter& waiter, int64_t amount) {
  return absl::StrCat(amount, waiter.counts_bytes ? " bytes" : "");
}

std::string WhatItAwaits(const Waiter& waiter) {
  if (waiter.at_entry) return absl::StrCat("waits for every device to enter `", waiter.kernel, "`");
  if (waiter.polling) return absl::StrCat("polls `", waiter.name, "`");
  return absl::StrCat("waits for ", Amount(waiter, waiter.wants), " on `", waiter.name, "`");
}

std::string Describe(const Waiter& waiter, const PendingSignal* signal) {
  std::string text =
      absl::StrCat(Who(waiter.at), ", at ", Line(waiter.at), ", ", WhatItAwaits(waiter));
  if (waiter.at_entry) return text;
  absl::StrAppend(&text, ", which holds ", Amount(waiter, waiter.holds));
  if (waiter.received != waiter.holds)
    absl::StrAppend(&text, " of the ", Amount(waiter, waiter.received), " that came");
  if (signal != nullptr)
    absl::StrAppend(&text, "; ", Who(signal->at), " would send more at ", Line(signal->at));
  return text;
}

void AddOnce(Finding& finding, ProgramPoint at, const std::string& text) {
  const auto& frames = GlobalSiteWith(at.site).frames;
  if (!frames.empty() && std::ranges::count(finding.labels, frames[0], &Label::location) == 0) {
    AddLabel(finding, at, text);
  }
}

// The root comes first, and then the rest.
Finding WordWaiters(FindingKind kind, const IndexedGraph& graph,
                    std::vector<const Waiter*> listed) {
  const Waiter& first = *listed[0];
  Finding finding{.kind = kind, .kernel = first.kernel, .device = first.at.device};
  finding.context.push_back(absl::StrCat("in kernel `", first.kernel, "`"));
  for (const Waiter& waiter : graph.waiters()) {
    if (listed.size() < kMostListed && std::ranges::count(listed, &waiter) == 0)
      listed.push_back(&waiter);
  }
  listed.resize(std::min(listed.size(), kMostListed));
  for (const Waiter* waiter : listed) {
    finding.context.push_back(Describe(*waiter, graph.PendingSignalTo(*waiter)));
    AddOnce(finding, waiter->at, WhatItAwaits(*waiter));
  }
  if (graph.waiters().size() > listed.size()) {
    finding.context.push_back(
        absl::StrCat("and ", graph.waiters().size() - listed.size(), " more wait"));
  }
  if (const PendingSignal* signal = graph.PendingSignalTo(first)) {
    AddOnce(finding, signal->at,
            absl::StrCat("never reached: this would signal `", first.name, "`"));
  }
  if (first.last_signal.happened()) {
    AddOnce(finding, first.last_signal, absl::StrCat("the last to signal `", first.name, "`"));
  }
  AddOnce(finding, first.called_at, "the kernel is called here");
  finding.notes.emplace_back("on a TPU, the kernel hangs");
  return finding;
}

std::string DescribeCycle(const std::vector<const Waiter*>& cycle) {
  if (cycle.size() == 1)
    return absl::StrCat(Who(cycle[0]->at), " waits for what only it would send, later");
  std::string text = absl::StrCat(Who(cycle[0]->at), " waits for ", Who(cycle[1]->at));
  if (cycle.size() > 4) {
    return absl::StrCat(text, ", and so on round a cycle of ", cycle.size());
  }
  for (size_t i = 2; i <= cycle.size(); ++i)
    absl::StrAppend(&text, ", which waits for ", Who(cycle[i % cycle.size()]->at));
  return text;
}

void AddFinishedDevices(Finding& finding, const std::vector<MissingDevice>& missing_devices) {
  std::set<int32_t> departed;
  for (const MissingDevice& device : missing_devices) {
    if (device.has_finished_call) departed.insert(device.number);
  }
  if (departed.empty()) return;
  finding.context.push_back(absl::StrCat(
      Listed("device", departed), departed.size() == 1 ? " has" : " have", " finished the kernel"));
}

}  // namespace

std::string DescribeMissing(const std::vector<MissingDevice>& missing_devices) {
  std::set<int32_t> devices;
  std::set<int32_t> hosts;
  for (const MissingDevice& device : missing_devices) {
    if (device.has_finished_call) continue;
    devices.insert(device.number);
    if (device.host >= 0) hosts.insert(device.host);
  }
  if (devices.empty()) return "";
  return Listed("device", devices) + (hosts.empty() ? "" : " of " + Listed("host", hosts));
}

Finding WordHostLost(int32_t host, const std::string& how) {
  return {.kind = FindingKind::kHostLost,
          .message = absl::StrCat("host ", host, " ", how),
          .notes = {"on a TPU, the other hosts would wait for it"},
          .help = absl::StrCat("look for the cause in the output of host ", host)};
}

Finding WordDeadlock(WaitForGraph wait_for, const std::vector<MissingDevice>& missing_devices) {
  const IndexedGraph graph(std::move(wait_for));
  const std::vector<const Waiter*> root = graph.Root();
  const Waiter& first = *root[0];
  Finding finding = WordWaiters(FindingKind::kDeadlock, graph, root);
  AddFinishedDevices(finding, missing_devices);
  if (root.back()->at_entry && root.size() > 1) {
    finding.message = DescribeCycle(root);
    finding.help =
        "a kernel that communicates first waits for every device, unless it has its own barrier";
  } else if (graph.PendingSignalTo(first) != nullptr) {
    finding.message = DescribeCycle(root);
    finding.help =
        "break the cycle: have one of them send before it waits, or start with more credit";
  } else {
    finding.message = absl::StrCat(Who(first.at), " ", WhatItAwaits(first),
                                   first.holds > 0 ? ", and nobody is about to send the rest"
                                                   : ", and nobody is about to send it");
    finding.help = first.counts_bytes
                       ? "check that a DMA with this semaphore is sent to this device, with the "
                         "size that it waits for"
                       : "check that the signals go to this device, and add up to its waits";
  }
  return finding;
}

Finding WordTimeout(WaitForGraph wait_for, const std::vector<MissingDevice>& missing_devices,
                    double seconds) {
  const IndexedGraph graph(std::move(wait_for));
  Finding finding = WordWaiters(FindingKind::kTimeout, graph, graph.Root());
  AddFinishedDevices(finding, missing_devices);
  const auto gone = std::ranges::find_if(missing_devices, &MissingDevice::has_host_exited);
  if (gone != missing_devices.end()) {
    finding.kind = FindingKind::kHostLost;
    finding.message = absl::StrCat("the program of host ", gone->host, " has ended, while kernel `",
                                   finding.kernel, "` still waits for its devices");
    finding.help = "have every host run the same computations, in the same order";
    return finding;
  }
  finding.message = absl::StrCat(DescribeMissing(missing_devices), " did not reach kernel `",
                                 finding.kernel, "` within ", seconds, " s");
  finding.notes.back() += ", unless the wait ends later";
  finding.help =
      "make every device that the kernel waits for call it; if one is only slow, raise --timeout";
  return finding;
}

}  // namespace smalti::interp
