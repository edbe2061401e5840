// A DMA that gathers or scatters rows. Like any local DMA, it is copied as it starts.
#ifndef SMALTI_INTERP_OPS_INDIRECT_DMA_H_
#define SMALTI_INTERP_OPS_INDIRECT_DMA_H_

#include <optional>

#include "interp/machine/program.h"

namespace smalti::interp::ops {

struct IndirectDma {
  Slot source;
  Slot target;
  Slot offsets;
  bool offsets_are_ref;
  Slot semaphore;
  std::optional<Slot> skipped;
  bool gathers;
  bool adds;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_INDIRECT_DMA_H_
