// Runs a graph's signals and waits as far as they go while some are held back.
//
// Only a semaphore's own core waits on it, and signals only add. So no step disables another, and
// every order of the steps comes to the same end: one replay stands for them all.
#ifndef SMALTI_INTERP_CHECKS_ORDERS_REPLAY_H_
#define SMALTI_INTERP_CHECKS_ORDERS_REPLAY_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "interp/checks/orders/sync_graph.h"

namespace smalti::interp {

// Which signals may end a wait: those that did in the run, or any of its semaphore's.
enum class Pairing : uint8_t { kRecorded, kAny };

class Replay {
 public:
  Replay(const SyncGraph& graph, Pairing pairing);

  // Its agent stops there. A later call may move that forward.
  void StopAt(Position position);
  // Leaves a DMA one byte short of its end. Those of the same semaphore that its sender started
  // after waiting for its send are taken not to overtake it.
  void HoldDma(Position signal);
  void Run();

  Position position(int32_t agent) const { return positions_[agent]; }
  bool HasReached(Position position) const { return visits_[position].time != kNowhere; }
  // Counts the steps of all agents.
  int32_t TimeOf(Position position) const { return visits_[position].time; }
  // The latest StopAt when the position was reached, or kNowhere if it has not been.
  Position StopWhenReached(Position position) const { return visits_[position].stop; }
  bool HasArrived(Position signal) const {
    return HasReached(signal + 1) && !shortfalls_.contains(signal);
  }
  // What the signal has added, if it does not have to keep its turn.
  int64_t AddedBy(Position signal) const;
  int64_t total(int32_t semaphore) const { return counts_[semaphore].total; }

 private:
  struct Visit {
    int32_t time = kNowhere;
    Position stop = kNowhere;
  };

  struct Count {
    int64_t total = 0;     // Waits do not lower it.
    size_t in_turn = 0;    // The first signal that it lacks, if they count in their order.
    int32_t blocked = -1;  // The agent that waits for more.
  };

  void Advance(int32_t agent);
  void Deliver(Position signal);

  const SyncGraph& graph_;
  Pairing pairing_;
  std::vector<Position> positions_;
  std::vector<Position> stops_;
  std::vector<Visit> visits_;
  std::vector<Count> counts_;
  absl::flat_hash_map<Position, int64_t> shortfalls_;
  std::vector<int32_t> runnable_;
  Position latest_stop_ = 0;
  int32_t time_ = 0;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_ORDERS_REPLAY_H_
