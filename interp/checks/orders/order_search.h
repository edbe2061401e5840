// Catches a race that needs a wait to be ended by another signal than it was in the run.
//
// For each agent in turn, two replays stop it at one event after another, and note what the others
// reach meanwhile. One pairs signals with waits as the run did, and the other in any way. Accesses
// that only the first orders are a candidate. It is reported if a third replay, which holds back
// just the end of the earlier access, reaches the later: that replay is the order that can happen.
//
// Misses orders in which a semaphore that the kernel reads has another count, and what is past the
// budget. It does not follow data: any read counts as a use.
#ifndef SMALTI_INTERP_CHECKS_ORDERS_ORDER_SEARCH_H_
#define SMALTI_INTERP_CHECKS_ORDERS_ORDER_SEARCH_H_

#include <cstdint>
#include <string>
#include <vector>

#include "interp/base/options.h"
#include "interp/checks/orders/trace.h"
#include "interp/diagnostics/finding.h"

namespace smalti::interp {

// In events replayed and accesses compared.
inline constexpr int64_t kSearchBudget = int64_t{1} << 24;

struct SearchResult {
  std::vector<Finding> findings{};  // All but the last are accepted.
  std::string notice{};             // Says that the budget ran out, if it did.
};

// No call of the trace may be open.
SearchResult SearchOrders(const Trace& trace, const RunOptions& options);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_ORDERS_ORDER_SEARCH_H_
