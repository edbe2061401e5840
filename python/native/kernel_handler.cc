// Runs one call of a kernel for XLA. The call carries the kernel and every option in its
// attributes, because JAX's compilation cache outlives the process.
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dialect/chips.h"
#include "interp/run.h"
#include "python/native/activity.h"
#include "python/native/buffers.h"
#include "python/native/handlers.h"
#include "python/native/ledger.h"
#include "python/native/listener.h"
#include "python/native/program_cache.h"
#include "python/native/progress_bar.h"
#include "python/native/run_settings.h"
#include "xla/ffi/api/ffi.h"

namespace smalti::python {
namespace {

namespace ffi = xla::ffi;

struct Call {
  int64_t execution;
  int32_t device;  // As jax.devices() numbers it.
  ffi::RemainingArgs operands;
  ffi::RemainingRets results;
  bool has_peers;
};

struct Arrays {
  std::vector<const void*> operands;
  std::vector<void*> results;
};

// Returns what is wrong with the call's buffers, if anything is.
std::optional<std::string> Bind(const Call& call, const interp::Signature& signature,
                                Arrays& arrays) {
  if (call.operands.size() != signature.operands.size() ||
      call.results.size() != signature.results.size()) {
    return "it takes " + std::to_string(signature.operands.size()) + " operands and has " +
           std::to_string(signature.results.size()) + " results, but the call has " +
           std::to_string(call.operands.size()) + " and " + std::to_string(call.results.size());
  }
  for (size_t i = 0; i < signature.operands.size(); ++i) {
    const auto buffer = call.operands.get<ffi::AnyBuffer>(i);
    if (!buffer) return buffer.error().message();
    if (auto problem = Mismatch(*buffer, signature.operands[i])) return problem;
    arrays.operands.push_back(buffer->untyped_data());
  }
  for (size_t i = 0; i < signature.results.size(); ++i) {
    auto buffer = call.results.get<ffi::AnyBuffer>(i);
    if (!buffer) return buffer.error().message();
    if (auto problem = Mismatch(**buffer, signature.results[i])) return problem;
    arrays.results.push_back((*buffer)->untyped_data());
  }
  return std::nullopt;
}

// A device that failed alone would leave its peers waiting in the next collective, until XLA
// aborts the process. So a call with peers succeeds, and Python raises its errors.
ffi::Error Report(const Call& call, const Chip& chip, std::span<const interp::Finding> findings) {
  for (const interp::Finding& finding : findings) {
    const Origin origin{.tpu = std::string(chip.name), .device = call.device};
    const Delivery delivery = call.has_peers ? Delivery::kDeferred : Delivery::kFailed;
    if (Ledger::Get().Add(finding, origin, delivery)) {
      NotifyFinding({.finding = finding, .origin = origin});
    }
  }
  std::string text = call.has_peers ? "" : ErrorText(findings);
  if (text.empty()) return ffi::Error::Success();
  return {ffi::ErrorCode::kFailedPrecondition, std::move(text)};
}

ffi::Error ReportInterrupt(const Call& call, const std::string& where) {
  // Once for an execution, whose other devices and later kernels stop too.
  static std::atomic<int64_t> reported = -1;
  const std::string text = "interrupted in " + where;
  if (reported.exchange(call.execution) != call.execution) {
    std::fprintf(stderr, "smalti: %s\n", text.c_str());
  }
  return call.has_peers ? ffi::Error::Success() : ffi::Error(ffi::ErrorCode::kCancelled, text);
}

ffi::Error Execute(const Call& call, const interp::Program& program, interp::RunOptions options) {
  const interp::Signature& signature = SignatureOf(program);
  Arrays arrays;
  // Every device has the same types, so they all fail together.
  if (const auto problem = Bind(call, signature, arrays)) {
    return ffi::Error::InvalidArgument("Smalti cannot call kernel `" + signature.name +
                                       "`: " + *problem);
  }
  if (Ledger::Get().CountCall(signature.name, options.chip->name)) NotifyKernel();
  std::optional<ProgressBar> bar;
  if (options.breakpoints.empty()) options.progress = bar.emplace(signature.name).progress();
  const interp::RunResult result = Run(program, arrays.operands, arrays.results, options);
  bar.reset();
  for (const int found : result.breakpoints_found)
    NotifyBreakpointFound(options.breakpoints[found].line);
  for (const interp::Finding& finding : result.accepted) {
    Ledger::Get().AddAccepted(finding,
                              {.tpu = std::string(options.chip->name), .device = call.device});
  }
  ffi::Error error = Report(call, *options.chip, result.findings);
  if (result.interrupted_at.empty()) return error;
  return ReportInterrupt(call, result.interrupted_at);
}

ffi::Error Handle(ffi::RunId run, int32_t device, ffi::BufferR0<ffi::U32> logical_device,
                  ffi::RemainingArgs operands, ffi::RemainingRets results, std::string_view kernel,
                  std::string_view digest, std::string_view name, std::string_view tpu,
                  int64_t checks, bool exact, int64_t threads, bool has_peers,
                  std::string_view accepted, std::string_view breakpoints) {
  const RunningKernel running(run.run_id);
  const Call call{.execution = run.run_id,
                  .device = device,
                  .operands = operands,
                  .results = results,
                  .has_peers = has_peers};
  interp::RunOptions options{.chip = findChip(tpu),
                             .numerics = exact ? interp::Numerics::kExact : interp::Numerics::kTpu,
                             .checks = interp::CheckSet(checks),
                             .threads = static_cast<int>(threads),
                             .device_id = static_cast<int32_t>(*logical_device.typed_data()),
                             .has_peers = has_peers,
                             .scoped_vmem_bytes = AllowedScopedVmem(digest),
                             .interrupt = &InterruptFlag(),
                             .print = NotifyPrint,
                             .on_break = NotifyPause};
  if (const absl::Status status = AddAcceptedAndBreakpoints(accepted, breakpoints, options);
      !status.ok()) {
    return ffi::Error::InvalidArgument(std::string(status.message()));
  }
  if (options.chip == nullptr || options.threads < 1) {
    return ffi::Error::InvalidArgument("a Smalti call needs a known `tpu` and `threads` above 0");
  }
  const Planned planned = PlanCached(digest, kernel, name);
  if (const auto* finding = std::get_if<interp::Finding>(&planned)) {
    return Report(call, *options.chip, {finding, 1});
  }
  return Execute(call, *std::get<0>(planned), std::move(options));
}

XLA_FFI_DEFINE_HANDLER(kHandler, Handle,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::RunId>()
                           .Ctx<ffi::DeviceOrdinal>()
                           .Arg<ffi::BufferR0<ffi::U32>>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<std::string_view>("kernel")
                           .Attr<std::string_view>("digest")
                           .Attr<std::string_view>("name")
                           .Attr<std::string_view>("tpu")
                           .Attr<int64_t>("checks")
                           .Attr<bool>("exact")
                           .Attr<int64_t>("threads")
                           .Attr<bool>("has_peers")
                           .Attr<std::string_view>("accepted")
                           .Attr<std::string_view>("breakpoints"));

}  // namespace

void* KernelHandler() { return reinterpret_cast<void*>(kHandler); }

}  // namespace smalti::python
