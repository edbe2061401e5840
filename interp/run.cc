#include "interp/run.h"

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/exec/call.h"
#include "interp/exec/core.h"
#include "interp/exec/program.h"
#include "interp/exec/split.h"
#include "interp/exec/wording.h"

namespace smalti::interp {

namespace {

// Steps are counted in 64 bits, and this many would already take days.
constexpr int64_t kMostSteps = int64_t{1} << 40;

CheckSet Only(std::initializer_list<FindingKind> kinds) {
  CheckSet checks;
  for (FindingKind kind : kinds) checks.set(static_cast<size_t>(kind));
  return checks;
}

std::string Whereabouts(const Core& core) {
  const Moment now = core.now();
  std::string text = absl::StrCat("kernel `", core.program().signature.name, "`");
  if (const auto& frames = core.program().sites[now.site]; !frames.empty()) {
    absl::StrAppend(&text, " at ", frames[0].file, ":", frames[0].line);
  }
  if (now.happened() && !core.grid().empty()) {
    absl::StrAppend(&text, ", grid point ", GridPoint(core, now.step), " of ", Tuple(core.grid()));
  }
  return text;
}

bool RunSplit(Call& call, const Core& main) {
  if (!main.operands_defined() || main.tracks_nans || !main.breakpoints().empty()) return false;
  // Whatever the user has turned off, these say that a part depended on the steps before it.
  const CheckSet checks =
      (call.options().checks & ~Only({FindingKind::kMemoryLimit})) |
      Only({FindingKind::kOutOfBounds, FindingKind::kUninitialized, FindingKind::kSemaphoreLeak});
  return TryRunSplit(call, [&](Core& core) { AddChecks(core, checks); });
}

Core::State RunGrid(Call& call, Core& core) {
  core.Start(0, call.steps());
  if (call.steps() > kMostSteps) core.log().Unsupported("a grid of more than 2^40 steps");
  // Its waits could pass for deadlocks, so it must not even start.
  if (const auto site = call.program().first_remote_op; site && call.options().has_peers) {
    core.set_site(*site);
    core.log().Unsupported("a DMA or signal to another device");
  }
  if (!core.halted() && RunSplit(call, core)) core.SkipSteps();
  return core.Resume();
}

}  // namespace

const Signature& SignatureOf(const Program& program) { return program.signature; }

CheckSet DefaultChecks() { return ~Only({FindingKind::kNan}); }

RunResult Run(const Program& program, std::span<const void* const> operands,
              std::span<void* const> results, const RunOptions& options) {
  Call call(program, operands, results, options);
  Core core(call);
  AddChecks(core, options.checks);
  RunResult result;
  const Core::State state = RunGrid(call, core);
  // DMAs land as they start and there is no other core, so nothing can end a wait.
  if (state == Core::State::kWaiting) ReportDeadlock(core);
  if (state == Core::State::kInterrupted) result.interrupted_at = Whereabouts(core);
  core.Finish();
  call.Finish();
  for (Finding& finding : core.log().Take()) {
    (finding.accepted_because.empty() ? result.findings : result.accepted)
        .push_back(std::move(finding));
  }
  result.breakpoints_found = core.breakpoints().found();
  return result;
}

}  // namespace smalti::interp
