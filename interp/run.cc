#include "interp/run.h"

#include <optional>

#include "interp/checks/checks.h"
#include "interp/exec/program.h"
#include "interp/pod/deadlock.h"
#include "interp/pod/device_call.h"
#include "interp/pod/testimony.h"

namespace smalti::interp {

const Signature& SignatureOf(const Program& program) { return program.signature; }

bool NeedsPod(const Program& program) { return program.needs_pod(); }

CheckSet DefaultChecks() { return CheckSet().set().reset(static_cast<size_t>(FindingKind::kNan)); }

RunResult Run(const Program& program, std::span<const void* const> operands,
              std::span<void* const> results, const RunOptions& options) {
  DeviceCall call(program, operands, results, options, {});
  call.Advance(/*pollers=*/true);
  const bool stuck = call.state() == DeviceCall::State::kBlocked;
  std::optional<Finding> deadlock;
  if (stuck && program.reaches_out && call.team().cores.size() > 1) {
    DeviceCall* const only = &call;
    deadlock = WordDeadlock(Testify({&only, 1}), {});
  } else if (stuck) {
    for (Core* core : call.team().cores) {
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
  Team team(call, {}, /*known_defined=*/true);
  team.FinishResults(/*defined=*/false);
}

}  // namespace smalti::interp
