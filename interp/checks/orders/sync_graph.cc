#include "interp/checks/orders/sync_graph.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace smalti::interp {

namespace {

class GraphBuilder {
 public:
  explicit GraphBuilder(const Trace& trace) : devices_(trace.device_count()) {
    for (const TraceSection& section : trace.sections()) {
      for (int32_t device = 0; device < devices_; ++device)
        parts_.push_back(
            {.trace = &section.devices[device], .first_of_section = parts_.size() - device});
      spans_collective_ |= section.spans_collective;
    }
  }

  std::optional<SyncGraph> Build() && {
    MergeSemaphores();
    if (!IsAmbiguous()) return std::nullopt;
    LayOutEvents();
    for (const Part& part : parts_) {
      for (const auto& [message, event] : part.trace->sends)
        sends_[message.key()] = PositionOf(part, event);
    }
    for (const Part& part : parts_) Link(part);
    Finish();
    if (!IsAmbiguous()) return std::nullopt;
    for (const Part& part : parts_) AddAccesses(part);
    return std::move(graph_);
  }

 private:
  // One device's trace of one section.
  struct Part {
    const DeviceTrace* trace;
    size_t first_of_section;
    std::vector<int32_t> semaphores{};  // Their numbers in the graph.
    std::vector<Position> firsts{};     // Of each core.
  };

  struct Totals {
    int64_t initial = 0;  // What it had from before the trace.
    int64_t waited = 0;   // In the sections so far.
    int64_t signalled = 0;
    std::optional<CoreId> sender{};
    bool lacks_a_signal = false;
  };

  bool IsAmbiguous() const {
    return std::ranges::any_of(graph_.semaphores, &SyncGraph::Semaphore::is_ambiguous);
  }

  void MergeSemaphores() {
    std::map<std::pair<size_t, std::pair<int, int64_t>>, int32_t> persistent;
    for (size_t i = 0; i < parts_.size(); ++i) {
      Part& part = parts_[i];
      is_cut_short_ |= part.trace->is_cut_short;
      graph_.is_complete &= !part.trace->is_cut_short && !part.trace->lacks_accesses;
      part.semaphores.assign(part.trace->semaphores.size(), -1);
      for (const auto& [key, index] : part.trace->persistent) {
        const auto [entry, is_new] = persistent.try_emplace({i % devices_, key});
        if (is_new) entry->second = AddSemaphore(part.trace->semaphores[index]);
        part.semaphores[index] = entry->second;
        graph_.semaphores[entry->second].keeps_order |= spans_collective_;
      }
      for (size_t index = 0; index < part.semaphores.size(); ++index) {
        const TracedSemaphore& traced = part.trace->semaphores[index];
        if (part.semaphores[index] < 0) part.semaphores[index] = AddSemaphore(traced);
        Merge(traced, part.semaphores[index]);
      }
    }
    for (size_t i = 0; i < totals_.size(); ++i) {
      if (!graph_.semaphores[i].keeps_order) continue;
      graph_.semaphores[i].is_ambiguous = false;
      totals_[i].initial = 0;
    }
  }

  int32_t AddSemaphore(const TracedSemaphore& traced) {
    graph_.semaphores.push_back({.traced = &traced});
    totals_.push_back({.initial = traced.initial});
    return static_cast<int32_t>(totals_.size()) - 1;
  }

  void Merge(const TracedSemaphore& traced, int32_t number) {
    SyncGraph::Semaphore& merged = graph_.semaphores[number];
    std::optional<CoreId>& sender = totals_[number].sender;
    if (traced.spec != nullptr) merged.traced = &traced;
    merged.keeps_order |= traced.keeps_order;
    merged.is_ambiguous |=
        traced.is_ambiguous || (sender && traced.sender && sender != traced.sender);
    if (traced.sender) sender = traced.sender;
  }

  void LayOutEvents() {
    size_t cores = 0;
    int64_t size = 0;
    for (const Part& part : parts_) {
      cores = std::max(cores, part.trace->cores.size());
      size += part.trace->size;
    }
    graph_.events.reserve(size);
    for (int32_t agent = 0; agent < static_cast<int32_t>(cores) * devices_; ++agent) {
      graph_.firsts.push_back(static_cast<Position>(graph_.events.size()));
      const size_t core = agent / devices_;
      for (size_t i = agent % devices_; i < parts_.size(); i += devices_) {
        parts_[i].firsts.push_back(static_cast<Position>(graph_.events.size()));
        if (core >= parts_[i].trace->cores.size()) continue;
        for (const SyncEvent& event : parts_[i].trace->cores[core])
          graph_.events.push_back({.traced = &event, .agent = agent, .is_wait = event.is_wait});
      }
      graph_.events.push_back({.agent = agent});
    }
    graph_.firsts.push_back(static_cast<Position>(graph_.events.size()));
  }

  // `event` may be of any device in the part's section.
  Position PositionOf(const Part& part, EventId event) const {
    if (!event) return kNowhere;
    const Part& own = parts_[part.first_of_section + event.agent % devices_];
    return own.firsts[event.agent / devices_] + event.index;
  }

  Position PositionOf(const Part& part, EventId event, const MessageId& message) const {
    if (!message) return PositionOf(part, event);
    const auto found = sends_.find(message.key());
    return found == sends_.end() ? kNowhere : found->second;
  }

  // On a semaphore that keeps its order, each signal counts as 1.
  void Link(const Part& part) {
    for (size_t core = 0; core < part.trace->cores.size(); ++core) {
      Position position = part.firsts[core];
      for (const SyncEvent& traced : part.trace->cores[core]) {
        SyncGraph::Event& event = graph_.events[position++];
        if (!traced.is_wait) continue;
        event.semaphore = part.semaphores[traced.semaphore];
        const bool keeps_order = graph_.semaphores[event.semaphore].keeps_order;
        event.amount =
            totals_[event.semaphore].waited + (keeps_order ? traced.arrived : traced.taken);
      }
    }
    for (size_t index = 0; index < part.semaphores.size(); ++index) {
      const TracedSemaphore& traced = part.trace->semaphores[index];
      const int32_t number = part.semaphores[index];
      totals_[number].waited +=
          graph_.semaphores[number].keeps_order ? std::ssize(traced.arrivals) : traced.taken;
      for (const TracedArrival& arrival : traced.arrivals) Link(part, arrival, number);
    }
  }

  void Link(const Part& part, const TracedArrival& arrival, int32_t number) {
    SyncGraph::Semaphore& semaphore = graph_.semaphores[number];
    Totals& totals = totals_[number];
    const int64_t amount = semaphore.keeps_order ? 1 : arrival.amount;
    const Position signal = PositionOf(part, arrival.sender, arrival.message);
    // A send is missing if it came before the trace, or after its device's was cut short.
    totals.lacks_a_signal |= signal == kNowhere && is_cut_short_;
    if (totals.lacks_a_signal) return;
    if (signal == kNowhere) {
      totals.initial += amount;
      return;
    }
    SyncGraph::Event& event = graph_.events[signal];
    event.semaphore = number;
    event.amount = amount;
    event.drained = PositionOf(part, arrival.drained);
    totals.signalled += amount;
    semaphore.signals.push_back(signal);
  }

  void Finish() {
    std::vector<Position> next(totals_.size(), kNowhere);
    std::vector<bool> has_choice(totals_.size());
    for (auto at = static_cast<Position>(graph_.events.size()) - 1; at >= 0; --at) {
      SyncGraph::Event& event = graph_.events[at];
      if (event.semaphore < 0) continue;
      if (event.is_wait) {
        const Totals& totals = totals_[event.semaphore];
        event.amount -= totals.initial;
        if (event.amount < totals.signalled) has_choice[event.semaphore] = true;
        continue;
      }
      const Position later = std::exchange(next[event.semaphore], at);
      if (later != kNowhere && graph_.events[later].agent == event.agent)
        event.next_of_sender = later;
    }
    // A semaphore's only wait needs all of its signals.
    for (size_t i = 0; i < totals_.size(); ++i) graph_.semaphores[i].is_ambiguous &= has_choice[i];
  }

  void AddAccesses(const Part& part) {
    for (const TracedAccess& traced : part.trace->accesses) {
      const SyncGraph::Access access{&traced, part.trace,
                                     PositionOf(part, traced.next, traced.message)};
      if (access.start == kNowhere) continue;
      const SyncEvent* signal = graph_.events[access.start].traced;
      if (!access.is_dma() || (signal != nullptr && signal->is_dma))
        graph_.accesses.push_back(access);
    }
  }

  int32_t devices_;
  std::vector<Part> parts_;
  std::vector<Totals> totals_;
  absl::flat_hash_map<const void*, Position> sends_;
  bool spans_collective_ = false;
  bool is_cut_short_ = false;
  SyncGraph graph_;
};

}  // namespace

std::optional<SyncGraph> SyncGraph::IfAmbiguous(const Trace& trace) {
  return GraphBuilder(trace).Build();
}

bool SyncGraph::WaitedForSend(Position earlier, Position later) const {
  if (!events[earlier].traced->signals_source || events[earlier].agent != events[later].agent)
    return false;
  const Position wait = events[earlier + 1].drained;
  return earlier < wait && wait < later;
}

}  // namespace smalti::interp
