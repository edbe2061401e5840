// DMAs that one call starts and a later one waits for. They travel with their semaphore. XLA may
// move an array between the calls; then its DMAs are no longer followed.
#ifndef SMALTI_INTERP_CHECKS_CARRIED_FLIGHTS_H_
#define SMALTI_INTERP_CHECKS_CARRIED_FLIGHTS_H_

#include "interp/checks/flights.h"
#include "interp/exec/core.h"

namespace smalti::interp {

// At the end of a call, for the core's semaphores that outlive it.
void CarryFlights(Core& core, Flights& flights);
void ResumeCarriedFlights(Core& core, Flights& flights);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_CARRIED_FLIGHTS_H_
