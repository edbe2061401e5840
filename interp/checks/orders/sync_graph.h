// A trace with its sections joined, and each signal linked to the semaphore that it reached.
#ifndef SMALTI_INTERP_CHECKS_ORDERS_SYNC_GRAPH_H_
#define SMALTI_INTERP_CHECKS_ORDERS_SYNC_GRAPH_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "interp/checks/orders/trace.h"

namespace smalti::interp {

// Indexes a graph's events, which lie agent by agent. An agent is at the one that it has next.
using Position = int32_t;
inline constexpr Position kNowhere = std::numeric_limits<Position>::max();

struct SyncGraph {
  struct Event {
    const SyncEvent* traced = nullptr;  // Null for the one that follows an agent's last.
    int32_t agent = 0;
    int32_t semaphore = -1;  // Negative for a signal that has not arrived.
    bool is_wait = false;
    // What a signal adds. For a wait, what all the signals so far must have added.
    int64_t amount = 0;
    Position drained = kNowhere;         // The wait that showed a signal to be over, in this run.
    Position next_of_sender = kNowhere;  // The agent's next signal of the same semaphore.
  };

  struct Semaphore {
    const TracedSemaphore* traced = nullptr;
    bool keeps_order = false;
    bool is_ambiguous = false;        // Some wait on it may have several possible sources.
    std::vector<Position> signals{};  // In the order of their arrival.
  };

  struct Access {
    const TracedAccess* traced;
    const DeviceTrace* device;
    Position start;  // For a DMA, its signal of the target's semaphore.

    bool is_dma() const {
      return traced->kind == TracedAccess::Kind::kMemory &&
             (traced->how == AccessKind::kDmaSource || traced->how == AccessKind::kDmaTarget);
    }
    Region region() const { return device->RegionAt(traced->region); }
  };

  // Absent if every wait has one possible source.
  static std::optional<SyncGraph> IfAmbiguous(const Trace& trace);

  int32_t agents() const { return static_cast<int32_t>(firsts.size()) - 1; }
  Position end(int32_t agent) const { return firsts[agent + 1] - 1; }
  // Whether one agent started the `later` DMA once it had waited for the send of the `earlier`.
  bool WaitedForSend(Position earlier, Position later) const;

  std::vector<Event> events;
  std::vector<Position> firsts;  // Of each agent, and then the number of events.
  std::vector<Semaphore> semaphores;
  std::vector<Access> accesses;  // Those of one device are in the order in which they ran.
  bool is_complete = true;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_ORDERS_SYNC_GRAPH_H_
