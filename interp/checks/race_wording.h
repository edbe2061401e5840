// A race as data, and the words for it.
#ifndef SMALTI_INTERP_CHECKS_RACE_WORDING_H_
#define SMALTI_INTERP_CHECKS_RACE_WORDING_H_

#include <cstdint>
#include <string>

#include "interp/checks/access_history.h"
#include "interp/checks/in_flight_dmas.h"
#include "interp/diagnostics/finding.h"
#include "interp/machine/core.h"
#include "interp/machine/observer.h"
#include "interp/memory/region.h"

namespace smalti::interp {

inline bool IsDma(const Access& access) {
  return access.kind == AccessKind::kDmaSource || access.kind == AccessKind::kDmaTarget;
}

struct Race {
  Access access;
  ProgramPoint at;
  InFlightDma in_flight;
  Hull overlap;
  bool with_itself;  // The access is the other side of the same DMA.
};

void WordRace(Finding& finding, const Core& core, const Race& race);
// For an access and another core's that is over. `message` is that of a DMA that has arrived.
void WordUnordered(Finding& finding, const Core& core, const Access& access, ProgramPoint at,
                   const Message* message, const PastAccess& past, const Hull& overlap);
// For a DMA or signal that may come before its target has entered the kernel.
void WordEarlyArrival(Finding& finding, const Core& core, const Message& message,
                      const BufferSpec& reached);
// Makes a warning of a race that needs one sender's DMAs to overtake each other.
void AddOvertaking(Finding& finding);
void AddStraySignal(Finding& finding, const SenderInfo& sender);
// For a wait before the access that left the semaphore above zero.
void AddPartialWait(Finding& finding, const Core& core, const Race& race, ProgramPoint wait,
                    int64_t dmas);
// For the "wait" or "read" of the semaphore that the core has just done. `is_next` says that it
// would have done the same just before the access.
void AddLateWait(Finding& finding, const Core& core, const Race& race, const char* how,
                 bool is_next);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_RACE_WORDING_H_
