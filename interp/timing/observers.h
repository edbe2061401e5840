// The observers that fill in the profile of a run with `timing`.
#ifndef SMALTI_INTERP_TIMING_OBSERVERS_H_
#define SMALTI_INTERP_TIMING_OBSERVERS_H_

#include <memory>

#include "interp/machine/core.h"
#include "interp/machine/observer.h"

namespace smalti::interp {

std::unique_ptr<Observer> MakeTimingObserver(Core& core);
// Needs the kernel's loads, which a dry run lacks.
std::unique_ptr<Observer> MakeTrafficCounter(Core& core);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_TIMING_OBSERVERS_H_
