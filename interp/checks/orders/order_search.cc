#include "interp/checks/orders/order_search.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "interp/checks/orders/hidden_race.h"
#include "interp/checks/orders/replay.h"
#include "interp/checks/orders/sync_graph.h"
#include "interp/diagnostics/acceptance.h"

namespace smalti::interp {

namespace {

// Accesses can conflict only if they agree on this.
const void* SubjectOf(const TracedAccess& access) {
  if (access.kind == TracedAccess::Kind::kMemory) return access.buffer;
  return access.call;
}

// Given two replays that hold back the same, of which only `any` lets `agent` go further.
std::optional<WrongPairing> FindWrongPairing(const SyncGraph& graph, const Replay& recorded,
                                             const Replay& any, int32_t agent) {
  // Each turn goes to a wait that ended sooner in `any`, so no agent comes twice.
  for (int32_t turn = 0; turn < graph.agents(); ++turn) {
    const Position wait = recorded.position(agent);
    if (!graph.events[wait].is_wait || any.position(agent) <= wait) break;
    const SyncGraph::Semaphore& semaphore = graph.semaphores[graph.events[wait].semaphore];
    const int64_t needed = graph.events[wait].amount;
    WrongPairing pairing{.wait = wait, .late = kNowhere, .early = kNowhere};
    Position soonest = kNowhere;  // Of those that only `any` sends.
    int64_t sum = 0;
    int64_t available = 0;
    for (const Position signal : semaphore.signals) {
      sum += graph.events[signal].amount;
      available += recorded.AddedBy(signal);
      if (pairing.late == kNowhere && !recorded.HasArrived(signal)) pairing.late = signal;
      if (pairing.early == kNowhere && sum > needed && recorded.HasArrived(signal))
        pairing.early = signal;
      if (!recorded.HasReached(signal + 1) && any.AddedBy(signal) > 0 &&
          (soonest == kNowhere || any.TimeOf(signal + 1) < any.TimeOf(soonest + 1)))
        soonest = signal;
    }
    if (!semaphore.keeps_order && available >= needed && pairing.early != kNowhere) return pairing;
    if (soonest == kNowhere) break;
    agent = graph.events[soonest].agent;
  }
  return std::nullopt;
}

class OrderSearch {
 public:
  OrderSearch(const SyncGraph& graph, const RunOptions& options)
      : graph_(graph), options_(options) {
    for (const SyncGraph::Event& event : graph.events) latest_ends_.push_back(event.drained);
  }

  // Returns whether the budget was enough.
  bool Run() {
    bool has_choice = false;
    for (int32_t agent = 0; agent < graph_.agents() && !IsOver(); ++agent)
      has_choice |= ExamineWaits(agent);
    if (has_choice) ListEnds();
    for (int32_t agent = 0; agent < std::ssize(ends_) && !IsOver(); ++agent) Search(agent);
    return has_error_ || work_ <= kSearchBudget;
  }

  std::vector<Finding> TakeFindings() { return std::move(findings_); }

 private:
  using Access = SyncGraph::Access;

  // An access may be unfinished while an agent has gone no further than this.
  struct End {
    Position recorded;
    Position latest;
    const Access* access;
  };

  // Those on one agent, of one subject.
  struct Ends {
    std::vector<End> by_recorded;
    Position longest_delay = 0;
  };

  bool IsOver() const { return has_error_ || work_ > kSearchBudget; }

  Replay NewReplay(Pairing pairing) {
    work_ += std::ssize(graph_.events);
    return {graph_, pairing};
  }

  bool IsAmbiguousWait(Position at) const {
    const SyncGraph::Event& event = graph_.events[at];
    return event.is_wait && graph_.semaphores[event.semaphore].is_ambiguous;
  }

  // Returns whether more can have arrived than one of the agent's waits needs. Finds how late each
  // DMA can then end.
  bool ExamineWaits(int32_t agent) {
    std::optional<Replay> replay;
    absl::flat_hash_map<int32_t, size_t> examined;  // How many of each semaphore's signals.
    absl::flat_hash_map<int32_t, std::vector<Position>> in_doubt;
    bool has_choice = false;
    for (Position wait = graph_.firsts[agent]; wait < graph_.end(agent) && !IsOver(); ++wait) {
      if (!IsAmbiguousWait(wait)) continue;
      if (!replay) replay.emplace(NewReplay(Pairing::kAny));
      replay->StopAt(wait);
      replay->Run();
      const int32_t semaphore = graph_.events[wait].semaphore;
      const int64_t surplus = replay->total(semaphore) - graph_.events[wait].amount;
      has_choice |= surplus > 0;
      std::vector<Position>& dmas = in_doubt[semaphore];
      const std::vector<Position>& signals = graph_.semaphores[semaphore].signals;
      for (size_t& i = examined[semaphore]; i < signals.size(); ++i) {
        const SyncGraph::Event& signal = graph_.events[signals[i]];
        const bool is_own =
            signal.drained >= graph_.firsts[agent] && signal.drained < graph_.end(agent);
        if (is_own && signal.drained > wait) break;
        if (is_own && signal.traced->is_dma) dmas.push_back(signals[i]);
      }
      std::erase_if(dmas, [&](Position dma) {
        const bool is_needed = AmountBehind(dma, *replay, surplus) >= surplus;
        latest_ends_[dma] = is_needed ? wait : graph_.end(agent);
        return is_needed;
      });
    }
    return has_choice;
  }

  // What has arrived that cannot overtake the DMA, counted until there is `enough`.
  int64_t AmountBehind(Position dma, const Replay& replay, int64_t enough) {
    int64_t amount = 0;
    ++work_;
    for (Position later = graph_.events[dma].next_of_sender;
         amount < enough && later != kNowhere && replay.HasArrived(later);
         later = graph_.events[later].next_of_sender, ++work_) {
      if (graph_.WaitedForSend(dma, later)) amount += graph_.events[later].amount;
    }
    return amount;
  }

  // Any of them shows the DMA's access to be over: data that has arrived has been read.
  absl::InlinedVector<Position, 2> SignalsOf(const Access& dma) const {
    if (dma.traced->writes || !graph_.events[dma.start].traced->signals_source) return {dma.start};
    return {dma.start, dma.start + 1};
  }

  void ListEnds() {
    ends_.resize(graph_.agents());
    const auto add = [&](const End& end) {
      Ends& ends = ends_[graph_.events[end.recorded].agent][SubjectOf(*end.access->traced)];
      ends.by_recorded.push_back(end);
      ends.longest_delay = std::max(ends.longest_delay, end.latest - end.recorded);
    };
    for (const Access& access : graph_.accesses) {
      if (access.traced->kind == TracedAccess::Kind::kArrival) continue;
      if (!access.is_dma()) {
        add({access.start, access.start, &access});
        continue;
      }
      for (const Position signal : SignalsOf(access)) {
        const Position drained = graph_.events[signal].drained;
        if (drained != kNowhere) add({drained, latest_ends_[signal], &access});
      }
    }
  }

  Replay Sweep(int32_t agent, Pairing pairing) {
    Replay replay = NewReplay(pairing);
    for (Position stop = graph_.firsts[agent]; stop <= graph_.end(agent); ++stop) {
      replay.StopAt(stop);
      replay.Run();
    }
    return replay;
  }

  // Among the accesses that end on the agent, and all that follow them in the run.
  void Search(int32_t agent) {
    if (ends_[agent].empty()) return;
    for (auto& [subject, ends] : ends_[agent])
      std::ranges::sort(ends.by_recorded, {},
                        [](const End& end) { return std::pair(end.recorded, end.access); });
    const Replay recorded = Sweep(agent, Pairing::kRecorded);
    const Replay any = Sweep(agent, Pairing::kAny);
    work_ += std::ssize(graph_.accesses);
    for (const Access& later : graph_.accesses) {
      const auto found = ends_[agent].find(SubjectOf(*later.traced));
      if (found == ends_[agent].end() || !recorded.HasReached(later.start)) continue;
      const auto& [ends, longest_delay] = found->second;
      const Position soonest = any.StopWhenReached(later.start);
      for (auto end = std::ranges::lower_bound(ends, soonest - longest_delay, {}, &End::recorded);
           end != ends.end() && end->recorded < recorded.StopWhenReached(later.start); ++end) {
        ++work_;
        if (end->latest >= soonest && Conflict(*end->access, later)) Confirm(*end->access, later);
        if (IsOver()) return;
      }
    }
  }

  bool Conflict(const Access& earlier, const Access& later) {
    const TracedAccess& a = *earlier.traced;
    const TracedAccess& b = *later.traced;
    if (a.kind == TracedAccess::Kind::kEntry) return b.kind == TracedAccess::Kind::kArrival;
    if (!a.writes && !b.writes) return false;
    if (a.write_kind == WriteKind::kRepeats || b.write_kind == WriteKind::kRepeats ||
        (a.write_kind == WriteKind::kAdds && b.write_kind == WriteKind::kAdds) ||
        (a.how == AccessKind::kWriteBack && b.how == AccessKind::kWriteBack))
      return false;
    if (HasWaitedFor(earlier, later.start) || !FindOverlap(earlier.region(), later.region()))
      return false;
    return !a.writes || !b.writes ||
           (!AreInterchangeable(earlier, later) && IsUsed(earlier, later));
  }

  // Whether the agent that is at `position` has itself seen the DMA end, in any order.
  bool HasWaitedFor(const Access& access, Position position) const {
    return access.is_dma() && std::ranges::any_of(SignalsOf(access), [&](Position signal) {
             const Position end = latest_ends_[signal];
             return end < position && graph_.events[end].agent == graph_.events[position].agent;
           });
  }

  // Two DMAs are, if they write the same bytes or the later is taken not to overtake.
  bool AreInterchangeable(const Access& earlier, const Access& later) const {
    if (!earlier.is_dma() || !later.is_dma()) return false;
    const auto source = [&](const Access& dma) { return graph_.events[dma.start].traced->source; };
    return (source(earlier) == source(later) && earlier.region() == later.region()) ||
           graph_.WaitedForSend(earlier.start, later.start);
  }

  // Whether what two writes leave is read or is a result, before another replaces it.
  bool IsUsed(const Access& earlier, const Access& later) {
    const Region first = earlier.region();
    const Region second = later.region();
    const auto covers = [](const Region& outer, const Region& inner) {
      return outer == inner ||
             (outer.contiguous() && outer.offset <= inner.offset && inner.last() <= outer.last());
    };
    const std::span<const Access> all = graph_.accesses;
    for (const Access& next : all.subspan(std::max(&earlier, &later) - all.data() + 1)) {
      if (next.traced->call != later.traced->call) break;
      ++work_;
      if (SubjectOf(*next.traced) != later.traced->buffer) continue;
      const Region region = next.region();
      if (!next.traced->writes) {
        if (FindOverlap(region, first) && FindOverlap(region, second)) return true;
      } else if (next.traced->write_kind == WriteKind::kPlain &&
                 (covers(region, first) || covers(region, second))) {
        return false;
      }
    }
    const Role role = later.traced->buffer->role;
    return role != Role::kScratch && role != Role::kScoped;
  }

  Replay ReplayHolding(const Access& access, Pairing pairing) {
    Replay replay = NewReplay(pairing);
    if (access.is_dma()) {
      for (const Position signal : SignalsOf(access)) replay.HoldDma(signal);
    } else {
      replay.StopAt(access.start);
    }
    replay.Run();
    return replay;
  }

  void Confirm(const Access& earlier, const Access& later) {
    const std::pair sites(earlier.traced->at.site, later.traced->at.site);
    const int32_t agent = graph_.events[later.start].agent;
    const auto known = furthest_.find({&earlier, agent});
    if (reported_.contains(sites) || (known != furthest_.end() && known->second < later.start))
      return;
    const Replay any = ReplayHolding(earlier, Pairing::kAny);
    furthest_[{&earlier, agent}] = any.position(agent);
    if (!any.HasReached(later.start)) return;
    const Replay recorded = ReplayHolding(earlier, Pairing::kRecorded);
    if (recorded.HasReached(later.start)) return;
    const std::optional<WrongPairing> pairing = FindWrongPairing(graph_, recorded, any, agent);
    if (!pairing) return;
    reported_.insert(sites);
    Finding& finding = findings_.emplace_back(WordHiddenRace(graph_, {earlier, later, *pairing}));
    if (options_.compat.races_warn) finding.severity = Severity::kWarning;
    finding.accepted_because = ReasonToAccept(finding, options_.accepted).value_or("");
    has_error_ = finding.accepted_because.empty();
  }

  const SyncGraph& graph_;
  const RunOptions& options_;
  std::vector<Position> latest_ends_;  // For each DMA's signal, the first wait that needs it.
  std::vector<absl::flat_hash_map<const void*, Ends>> ends_;  // By agent and subject.
  // How far an agent gets while an access is unfinished.
  absl::flat_hash_map<std::pair<const Access*, int32_t>, Position> furthest_;
  absl::flat_hash_set<std::pair<SiteId, SiteId>> reported_;
  std::vector<Finding> findings_;
  int64_t work_ = 0;
  bool has_error_ = false;
};

}  // namespace

SearchResult SearchOrders(const Trace& trace, const RunOptions& options) {
  const TraceSection& last = trace.sections().back();
  const auto called = std::ranges::find_if(
      last.devices, [](const DeviceTrace& device) { return !device.calls.empty(); });
  if (last.is_unchecked || called == last.devices.end()) return {};
  const std::optional<SyncGraph> graph = SyncGraph::IfAmbiguous(trace);
  if (!graph) return {};
  OrderSearch search(*graph, options);
  const bool has_finished = search.Run();
  SearchResult result{.findings = search.TakeFindings()};
  if (!has_finished || !graph->is_complete) {
    result.notice = absl::StrCat(
        "the search for other orders of the signals of kernel `", called->calls.back().kernel,
        "` ran out of budget, so a race may be missed; try smaller inputs or fewer devices");
  }
  return result;
}

}  // namespace smalti::interp
