#include "interp/runtime/run.h"

#include <optional>

#include "interp/checks/checks.h"
#include "interp/machine/program.h"
#include "interp/runtime/deadlock.h"
#include "interp/runtime/device_call.h"
#include "interp/runtime/wait_for_graph.h"

namespace smalti::interp {

const Signature& SignatureOf(const Program& program) { return program.signature; }

bool NeedsPod(const Program& program) { return program.needs_pod(); }

RunResult Run(const Program& program, std::span<const void* const> operands,
              std::span<void* const> results, const RunOptions& options) {
  DeviceCall call(program, operands, results, options, {});
  call.Advance(/*pollers=*/true);
  const bool stuck = call.state() == DeviceCall::State::kBlocked;
  std::optional<Finding> deadlock;
  if (stuck && program.has_remote_ops && call.device_state().cores.size() > 1) {
    DeviceCall* const only = &call;
    deadlock = WordDeadlock(CollectWaiters({&only, 1}), {});
  } else if (stuck) {
    for (Core* core : call.device_state().cores) {
      if (core->state() == Core::State::kWaiting) ReportDeadlock(*core);
    }
  }
  call.Close(/*abandoned=*/stuck);
  RunResult result = call.TakeResult();
  if (deadlock) result.findings.push_back(*std::move(deadlock));
  return result;
}

void Abandon(const Program& program, std::span<const void* const> operands,
             std::span<void* const> results, const RunOptions& options) {
  Call call(program, operands, results, options);
  DeviceState device_state(call, {}, /*known_defined=*/true);
  device_state.FinishResults(/*defined=*/false);
}

}  // namespace smalti::interp
