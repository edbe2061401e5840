// The rare events for which a running kernel calls into Python, from whichever thread runs it.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_LISTENER_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_LISTENER_H_

#include <string_view>

#include "interp/machine/breakpoints.h"
#include "interp/runtime/run.h"
#include "interp/timing/profile.h"
#include "python/native/process/finding_store.h"

namespace smalti::python {

// Takes a reference to a Python object, and never releases it. Null once there is no Python to
// call.
void SetListener(void* object);

// A line of pl.debug_print's.
void NotifyPrint(std::string_view line);
// A finding that is not a repeat.
void NotifyFinding(const Entry& entry);
// Returns whether the kernel is to go on.
bool NotifyPause(const interp::Pause& pause);
// A kernel that has run has an op at this breakpoint's line.
void NotifyBreakpointFound(std::string_view breakpoint);
// `how` is empty if the host's program has ended well.
void NotifyHostEnded(int32_t host, std::string_view how);
// A call that was timed has ended well.
void NotifyProfile(std::string_view digest, std::string_view tpu, int32_t device,
                   const interp::Program& program, const interp::Profile& profile);
// A kernel's first call has begun.
void NotifyKernel();
// Any call has ended, in a process whose store forwards.
void NotifyCallEnded();
// The main thread has not handled this signal.
void NotifySignal(int signal);

void SetHasBaseline(bool has);
// If the baseline has the finding, gives it that as its reason. Returns whether it did.
bool AcceptByBaseline(interp::Finding& finding);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_LISTENER_H_
