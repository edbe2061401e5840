// Runs parts of a grid side by side, with the results of running it in order.
//
// One core runs its steps in order even along a `parallel` axis, and kernels do carry scratch along
// it. So each part starts with undefined scratch. If an undefined value then reaches an output or
// decides anything, or DMAs write an element of an output twice, or there is any finding at all,
// the attempt is abandoned.
#ifndef SMALTI_INTERP_RUNTIME_SPECULATION_H_
#define SMALTI_INTERP_RUNTIME_SPECULATION_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "interp/machine/core.h"
#include "interp/machine/device_state.h"

namespace smalti::interp {

struct Speculation {
  bool has_finished = false;  // If not, the call is ready to be run in order.
  std::vector<int64_t> block_counts{};
  std::vector<FindingLog::Entries> accepted{};   // For each core.
  std::optional<ProgramPoint> interrupted_at{};  // The earliest that a thread was at.
};

// `add_checks` gives each thread's core its observers.
Speculation TryRunSpeculatively(DeviceState& device, absl::FunctionRef<void(Core&)> add_checks);

// How many parts the attempts that succeeded have had, in this process. For tests.
int64_t PartsRunSplit();

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_RUNTIME_SPECULATION_H_
