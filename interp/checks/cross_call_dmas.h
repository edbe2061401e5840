// DMAs that one call starts and a later one waits for. They travel with their semaphore. XLA may
// move an array between the calls; then its DMAs are no longer followed.
#ifndef SMALTI_INTERP_CHECKS_CROSS_CALL_DMAS_H_
#define SMALTI_INTERP_CHECKS_CROSS_CALL_DMAS_H_

#include "interp/checks/in_flight_dmas.h"
#include "interp/machine/core.h"

namespace smalti::interp {

// At the end of a call, for the core's semaphores that outlive it.
void SaveCrossCallDmas(Core& core, InFlightDmas& dmas_in_flight);
void RestoreCrossCallDmas(Core& core, InFlightDmas& dmas_in_flight);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_CROSS_CALL_DMAS_H_
