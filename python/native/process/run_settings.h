// A run's options that do not arrive as numbers in its call.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_RUN_SETTINGS_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_RUN_SETTINGS_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "interp/runtime/run.h"

namespace smalti::python {

// FILE:LINE or `error`, with @i,j after it for one grid point.
absl::StatusOr<interp::Breakpoint> ParseBreakpoint(std::string_view text);

// Each text has one item on each line.
absl::Status AddAcceptedAndBreakpoints(std::string_view accepted, std::string_view breakpoints,
                                       interp::RunOptions& options);

// The hosts of a job must compile the very same calls, so those ask for 0 threads by default.
void SetUsableCores(int cores);
// One device's share.
int ThreadsFor(int64_t asked, int64_t devices);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_RUN_SETTINGS_H_
