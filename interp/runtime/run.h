// Runs a planned kernel. No MLIR is needed from here on.
#ifndef SMALTI_INTERP_RUNTIME_RUN_H_
#define SMALTI_INTERP_RUNTIME_RUN_H_

#include <span>
#include <string>
#include <vector>

#include "interp/base/options.h"
#include "interp/base/signature.h"
#include "interp/diagnostics/finding.h"

namespace smalti::interp {

struct Program;

const Signature& SignatureOf(const Program& program);
// Whether the kernel communicates with other devices, or hands semaphores to other calls.
bool NeedsPod(const Program& program);

struct RunResult {
  std::vector<Finding> findings{};
  std::vector<Finding> accepted{};
  std::vector<int> breakpoints_found{};  // The indices of those that are in this kernel.
  // Where the kernel was when it was interrupted; empty if it was not.
  std::string interrupted_at{};
  Finding timeout{};  // That place again, for a caller whose reason was time. It has no message.
  std::vector<int64_t> block_counts{};  // Over all cores.
  std::string notice{};                 // A line on what could not be checked; mostly empty.
};

// Arrays are dense and row-major, as SignatureOf describes them, with types narrower than a byte
// packed as XLA packs them. A result may be the very memory of the operand that it aliases; no
// other operand is ever written. Any number of threads may run one program at once. The device is
// alone, and nothing outlives the call: see Pod for more.
RunResult Run(const Program& program, std::span<const void* const> operands,
              std::span<void* const> results, const RunOptions& options);

// Makes the results undefined, for a call that is not to run.
void Abandon(const Program& program, std::span<const void* const> operands,
             std::span<void* const> results, const RunOptions& options);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_RUNTIME_RUN_H_
