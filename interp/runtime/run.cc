#include "interp/runtime/run.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "interp/checks/checks.h"
#include "interp/checks/orders/order_search.h"
#include "interp/machine/program.h"
#include "interp/runtime/deadlock.h"
#include "interp/runtime/device_call.h"
#include "interp/runtime/wait_for_graph.h"

namespace smalti::interp {

namespace {

void AddHiddenRaces(const Trace& trace, const RunOptions& options, RunResult& result) {
  // After an error, the trace may not be one that the kernel's author has meant.
  if (std::ranges::count(result.findings, Severity::kError, &Finding::severity) > 0) return;
  SearchResult searched = SearchOrders(trace, options);
  result.notice = std::move(searched.notice);
  for (Finding& finding : searched.findings) {
    (finding.accepted_because.empty() ? result.findings : result.accepted)
        .push_back(std::move(finding));
  }
}

}  // namespace

const Signature& SignatureOf(const Program& program) { return program.signature; }

bool NeedsPod(const Program& program) { return program.needs_pod(); }

RunResult Run(const Program& program, std::span<const void* const> operands,
              std::span<void* const> results, const RunOptions& options) {
  std::optional<Trace> trace;
  DeviceCall call(program, operands, results, options, {});
  const bool has_peers = program.has_remote_ops && call.device_state().cores.size() > 1;
  if (has_peers) trace.emplace(1).BeginCall(call.device_state(), /*follows_collective=*/false);
  call.Advance(/*pollers=*/true);
  const bool stuck = call.state() == DeviceCall::State::kBlocked;
  std::optional<Finding> deadlock;
  if (stuck && has_peers) {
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
  if (trace && call.state() == DeviceCall::State::kDone) AddHiddenRaces(*trace, options, result);
  return result;
}

void Abandon(const Program& program, std::span<const void* const> operands,
             std::span<void* const> results, const RunOptions& options) {
  Call call(program, operands, results, options);
  DeviceState device_state(call, {}, /*known_defined=*/true);
  device_state.FinishResults(/*defined=*/false);
}

}  // namespace smalti::interp
