// A race that the run's own order of signals has hidden, as data, and the words for it.
#ifndef SMALTI_INTERP_CHECKS_ORDERS_HIDDEN_RACE_H_
#define SMALTI_INTERP_CHECKS_ORDERS_HIDDEN_RACE_H_

#include "interp/checks/orders/sync_graph.h"
#include "interp/diagnostics/finding.h"

namespace smalti::interp {

struct WrongPairing {
  Position wait;
  Position late;   // A signal that the wait took in the run.
  Position early;  // One that a later wait took, and that can end this one instead.
};

struct HiddenRace {
  const SyncGraph::Access& earlier;  // In the run.
  const SyncGraph::Access& later;
  WrongPairing pairing;
};

Finding WordHiddenRace(const SyncGraph& graph, const HiddenRace& race);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_ORDERS_HIDDEN_RACE_H_
