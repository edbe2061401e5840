// Writes what one core does on a tape.
#ifndef SMALTI_INTERP_PROVENANCE_RECORDER_H_
#define SMALTI_INTERP_PROVENANCE_RECORDER_H_

#include <memory>

#include "interp/machine/observer.h"

namespace smalti::interp {

class Core;

// The core's program is planned for tracing, and its options have a tape.
std::unique_ptr<Observer> MakeRecorder(Core& core);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PROVENANCE_RECORDER_H_
