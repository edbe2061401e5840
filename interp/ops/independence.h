// Decides whether a loop's iterations may all run at once.
#ifndef SMALTI_INTERP_OPS_INDEPENDENCE_H_
#define SMALTI_INTERP_OPS_INDEPENDENCE_H_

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

  std::vector<LoopAccess> accesses;
  bool by_columns;  // They advance along their last axis.
  Slot result;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_INDEPENDENCE_H_
