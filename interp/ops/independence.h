// Decides whether a loop's iterations may all run at once.
#ifndef SMALTI_INTERP_OPS_INDEPENDENCE_H_
#define SMALTI_INTERP_OPS_INDEPENDENCE_H_

#include <utility>
#include <vector>

#include "interp/machine/program.h"
#include "interp/ops/access.h"

namespace smalti::interp::ops {

// Gives true if no access is a fault, and no iteration touches what another stores.
struct TestIndependence {
  // That of all the iterations together.
  struct LoopAccess {
    Address address;
    bool writes;
    bool advances;  // Each iteration has its own part. Otherwise each has all of it.
  };

  Slot condition;  // It must hold too.
  std::vector<LoopAccess> accesses{};
  std::vector<std::pair<size_t, size_t>> may_conflict{};
  std::vector<Slot> indexed_refs{};  // Those that gathers and scatters use.
  bool by_columns;                   // The accesses advance along their last axis.
  bool reduces;
  Slot result;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_INDEPENDENCE_H_
