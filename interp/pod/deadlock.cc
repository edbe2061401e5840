#include "interp/pod/deadlock.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "interp/exec/portable_site.h"
#include "interp/exec/wording.h"

namespace smalti::interp {

namespace {

constexpr size_t kMostListed = 8;

std::string Who(Moment at) {
  const std::string who = DescribeCore(at.device, at.core);
  return who.empty() ? "the core" : who;
}

std::string Line(Moment at) {
  const auto& frames = PortableSiteWith(at.site).frames;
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
class Graph {
 public:
  explicit Graph(Testimony testimony) : testimony_(std::move(testimony)) {
    std::ranges::sort(testimony_.waiters, {}, &Waiter::core);
    std::ranges::sort(testimony_.promises, {}, &Promise::from);
    for (const Waiter& waiter : testimony_.waiters) waiters_[waiter.core] = &waiter;
    for (const Promise& promise : testimony_.promises) {
      const auto waiter = waiters_.find(promise.to);
      if (waiter == waiters_.end() || waiter->second->at_entry ||
          !waiter->second->semaphore.IsSame(promise.semaphore)) {
        continue;
      }
      // A core's own later signal is the last resort.
      const Promise*& kept = promises_[promise.to];
      if (kept == nullptr || kept->from == promise.to) kept = &promise;
    }
  }

  const std::vector<Waiter>& waiters() const { return testimony_.waiters; }
  const Promise* PromiseTo(const Waiter& waiter) const {
    const auto found = promises_.find(waiter.core);
    return found == promises_.end() ? nullptr : found->second;
  }

  // A cycle, each waiting for the next; or else one waiter to whom nobody would send.
  std::vector<const Waiter*> Root() const {
    const auto on_semaphore = std::ranges::find(waiters(), false, &Waiter::at_entry);
    std::vector<const Waiter*> path = {on_semaphore == waiters().end() ? waiters().data()
                                                                       : &*on_semaphore};
    while (const Promise* promise = PromiseTo(*path.back())) {
      const Waiter* next = waiters_.at(promise->from);
      if (const auto seen = std::ranges::find(path, next); seen != path.end())
        return {seen, path.end()};
      path.push_back(next);
    }
    // Those at the entry wait for any that is stuck in an earlier kernel.
    return path.back()->at_entry ? path : std::vector{path.back()};
  }

 private:
  Testimony testimony_;
  std::map<CoreId, const Waiter*> waiters_;
  std::map<CoreId, const Promise*> promises_;
};

std::string Amount(const Waiter& waiter, int64_t amount) {
  return absl::StrCat(amount, waiter.counts_bytes ? " bytes" : "");
}

std::string WhatItAwaits(const Waiter& waiter) {
  if (waiter.at_entry) return absl::StrCat("waits for every device to enter `", waiter.kernel, "`");
  if (waiter.polling) return absl::StrCat("polls `", waiter.name, "`");
  return absl::StrCat("waits for ", Amount(waiter, waiter.wants), " on `", waiter.name, "`");
}

std::string Describe(const Waiter& waiter, const Promise* promise) {
  std::string text =
      absl::StrCat(Who(waiter.at), ", at ", Line(waiter.at), ", ", WhatItAwaits(waiter));
  if (waiter.at_entry) return text;
  absl::StrAppend(&text, ", which holds ", Amount(waiter, waiter.holds));
  if (waiter.received != waiter.holds)
    absl::StrAppend(&text, " of the ", Amount(waiter, waiter.received), " that came");
  if (promise != nullptr)
    absl::StrAppend(&text, "; ", Who(promise->at), " would send more at ", Line(promise->at));
  return text;
}

void AddOnce(Finding& finding, Moment at, const std::string& text) {
  const auto& frames = PortableSiteWith(at.site).frames;
  if (!frames.empty() && std::ranges::count(finding.labels, frames[0], &Label::location) == 0) {
    AddLabel(finding, at, text);
  }
}

// The root comes first, and then the rest.
Finding WordWaiters(FindingKind kind, const Graph& graph, std::vector<const Waiter*> listed) {
  const Waiter& first = *listed[0];
  Finding finding{.kind = kind, .kernel = first.kernel, .device = first.at.device};
  finding.context.push_back(absl::StrCat("in kernel `", first.kernel, "`"));
  for (const Waiter& waiter : graph.waiters()) {
    if (listed.size() < kMostListed && std::ranges::count(listed, &waiter) == 0)
      listed.push_back(&waiter);
  }
  listed.resize(std::min(listed.size(), kMostListed));
  for (const Waiter* waiter : listed) {
    finding.context.push_back(Describe(*waiter, graph.PromiseTo(*waiter)));
    AddOnce(finding, waiter->at, WhatItAwaits(*waiter));
  }
  if (graph.waiters().size() > listed.size()) {
    finding.context.push_back(
        absl::StrCat("and ", graph.waiters().size() - listed.size(), " more wait"));
  }
  if (const Promise* promise = graph.PromiseTo(first)) {
    AddOnce(finding, promise->at,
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

void AddDeparted(Finding& finding, const std::vector<Absentee>& absentees) {
  std::set<int32_t> departed;
  for (const Absentee& absentee : absentees) {
    if (absentee.has_been_there) departed.insert(absentee.number);
  }
  if (departed.empty()) return;
  finding.context.push_back(absl::StrCat(
      Listed("device", departed), departed.size() == 1 ? " has" : " have", " finished the kernel"));
}

}  // namespace

std::string DescribeMissing(const std::vector<Absentee>& absentees) {
  std::set<int32_t> devices;
  std::set<int32_t> hosts;
  for (const Absentee& absentee : absentees) {
    if (absentee.has_been_there) continue;
    devices.insert(absentee.number);
    if (absentee.host >= 0) hosts.insert(absentee.host);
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

Finding WordDeadlock(Testimony testimony, const std::vector<Absentee>& absentees) {
  const Graph graph(std::move(testimony));
  const std::vector<const Waiter*> root = graph.Root();
  const Waiter& first = *root[0];
  Finding finding = WordWaiters(FindingKind::kDeadlock, graph, root);
  AddDeparted(finding, absentees);
  if (root.back()->at_entry && root.size() > 1) {
    finding.message = DescribeCycle(root);
    finding.help =
        "a kernel that communicates first waits for every device, unless it has its own barrier";
  } else if (graph.PromiseTo(first) != nullptr) {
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

Finding WordTimeout(Testimony testimony, const std::vector<Absentee>& absentees, double seconds) {
  const Graph graph(std::move(testimony));
  Finding finding = WordWaiters(FindingKind::kTimeout, graph, graph.Root());
  AddDeparted(finding, absentees);
  const auto gone = std::ranges::find_if(absentees, &Absentee::is_gone);
  if (gone != absentees.end()) {
    finding.kind = FindingKind::kHostLost;
    finding.message = absl::StrCat("the program of host ", gone->host, " has ended, while kernel `",
                                   finding.kernel, "` still waits for its devices");
    finding.help = "have every host run the same computations, in the same order";
    return finding;
  }
  finding.message = absl::StrCat(DescribeMissing(absentees), " did not reach kernel `",
                                 finding.kernel, "` within ", seconds, " s");
  finding.notes.back() += ", unless the wait ends later";
  finding.help =
      "make every device that the kernel waits for call it; if one is only slow, raise --timeout";
  return finding;
}

}  // namespace smalti::interp
