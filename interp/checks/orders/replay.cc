#include "interp/checks/orders/replay.h"

#include <utility>

namespace smalti::interp {

Replay::Replay(const SyncGraph& graph, Pairing pairing)
    : graph_(graph),
      pairing_(pairing),
      visits_(graph.events.size()),
      counts_(graph.semaphores.size()) {
  for (int32_t agent = 0; agent < graph.agents(); ++agent) {
    positions_.push_back(graph.firsts[agent]);
    stops_.push_back(graph.end(agent));
    visits_[graph.firsts[agent]] = {.time = 0, .stop = 0};
    runnable_.push_back(agent);
  }
}

void Replay::StopAt(Position position) {
  const int32_t agent = graph_.events[position].agent;
  stops_[agent] = latest_stop_ = position;
  runnable_.push_back(agent);
}

void Replay::HoldDma(Position signal) {
  shortfalls_[signal] = 1;
  for (Position later = graph_.events[signal].next_of_sender; later != kNowhere;
       later = graph_.events[later].next_of_sender) {
    if (graph_.WaitedForSend(signal, later)) shortfalls_[later] = graph_.events[later].amount;
  }
}

void Replay::Run() {
  while (!runnable_.empty()) {
    const int32_t agent = runnable_.back();
    runnable_.pop_back();
    Advance(agent);
  }
}

int64_t Replay::AddedBy(Position signal) const {
  if (!HasReached(signal + 1)) return 0;
  const int64_t amount = graph_.events[signal].amount;
  if (shortfalls_.empty()) return amount;
  const auto held = shortfalls_.find(signal);
  return held == shortfalls_.end() ? amount : amount - held->second;
}

void Replay::Advance(int32_t agent) {
  for (Position& at = positions_[agent]; at < stops_[agent];) {
    const SyncGraph::Event& event = graph_.events[at];
    if (event.is_wait && counts_[event.semaphore].total < event.amount) {
      counts_[event.semaphore].blocked = agent;
      return;
    }
    visits_[++at] = {.time = ++time_, .stop = latest_stop_};
    if (!event.is_wait && event.semaphore >= 0) Deliver(at - 1);
  }
}

void Replay::Deliver(Position signal) {
  const int32_t number = graph_.events[signal].semaphore;
  const SyncGraph::Semaphore& semaphore = graph_.semaphores[number];
  Count& count = counts_[number];
  if (pairing_ == Pairing::kAny && !semaphore.keeps_order) {
    count.total += AddedBy(signal);
  } else {
    const std::vector<Position>& signals = semaphore.signals;
    while (count.in_turn < signals.size() && HasReached(signals[count.in_turn] + 1)) {
      const Position next = signals[count.in_turn];
      const int64_t added = AddedBy(next);
      count.total += added;
      count.in_turn = added == graph_.events[next].amount ? count.in_turn + 1 : signals.size();
    }
  }
  if (count.blocked >= 0) runnable_.push_back(std::exchange(count.blocked, -1));
}

}  // namespace smalti::interp
