// Runs one call of a kernel for XLA. The call carries the kernel and every option in its
// attributes, because JAX's compilation cache outlives the process.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <new>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "dialect/chips.h"
#include "interp/base/stable_hash.h"
#include "interp/runtime/host_memory.h"
#include "interp/runtime/run.h"
#include "interp/timing/profile.h"
#include "python/native/ffi/buffers.h"
#include "python/native/ffi/handlers.h"
#include "python/native/process/activity.h"
#include "python/native/process/finding_store.h"
#include "python/native/process/job.h"
#include "python/native/process/listener.h"
#include "python/native/process/program_cache.h"
#include "python/native/process/progress_bar.h"
#include "python/native/process/run_settings.h"
#include "xla/ffi/api/ffi.h"

namespace smalti::python {
namespace {

namespace ffi = xla::ffi;

struct Call {
  int64_t execution;
  int32_t device;  // Its index in jax.devices().
  ffi::RemainingArgs operands;
  ffi::RemainingRets results;
  bool has_peers;
  std::string_view digest;
  interp::RunConfig config;  // Its devices are known only to a kernel that needs the pod.
};

FindingSource SourceOf(const Call& call, const Chip& chip, const interp::Finding& finding) {
  return {.tpu = std::string(chip.name),
          .device = finding.device < 0 ? call.device : finding.device};
}

// A timeline is kept of each kernel's first call on each device.
constexpr size_t kMostSpans = 20'000;

bool IsFirstTimed(const Call& call) {
  static auto* const mutex = new std::mutex;
  static auto* const timed = new std::set<std::pair<std::string, int32_t>>;
  const std::scoped_lock lock(*mutex);
  return timed->emplace(call.digest, call.device).second;
}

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
    const FindingSource source = SourceOf(call, chip, finding);
    const Delivery delivery = call.has_peers ? Delivery::kDeferred : Delivery::kFailed;
    if (FindingStore::Get().Add(finding, source, delivery)) {
      NotifyFinding({.finding = finding, .source = source});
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

interp::RunResult Run(const Call& call, const interp::Program& program, const Arrays& arrays,
                      const interp::RunOptions& options) {
  if (NeedsPod(program)) {
    interp::PendingCall pending{.program = &program,
                                .kernel = interp::MixBytes(0, call.digest),
                                .operands = arrays.operands,
                                .results = arrays.results,
                                .options = options,
                                .config = call.config,
                                .notice = [](std::string_view line) {
                                  ProgressBar::Erase();
                                  std::fprintf(stderr, "smalti: %s\n", std::string(line).c_str());
                                }};
    return ThePod().Run(pending);
  }
  // Its operands may be what a failed kernel has left, which would only bring more findings.
  if (call.has_peers && ThePod().HasFailed(call.execution)) {
    Abandon(program, arrays.operands, arrays.results, options);
    return {};
  }
  return Run(program, arrays.operands, arrays.results, options);
}

interp::RunResult RunOrRefuse(const Call& call, const interp::Program& program,
                              const Arrays& arrays, const interp::RunOptions& options) {
  try {
    return Run(call, program, arrays, options);
  } catch (const std::bad_alloc&) {
    return {.findings = {interp::WordOutOfMemory(SignatureOf(program).name)}};
  }
}

ffi::Error Execute(const Call& call, const interp::Program& program, interp::RunOptions options) {
  const interp::Signature& signature = SignatureOf(program);
  Arrays arrays;
  // Every device has the same types, so they all fail together.
  if (const auto problem = Bind(call, signature, arrays)) {
    return ffi::Error::InvalidArgument("Smalti cannot call kernel `" + signature.name +
                                       "`: " + *problem);
  }
  if (FindingStore::Get().CountCall(signature.name, options.chip->name)) NotifyKernel();
  std::optional<ProgressBar> bar;
  if (options.breakpoints.empty()) options.progress = bar.emplace(signature.name).progress();
  const interp::RunResult result = RunOrRefuse(call, program, arrays, options);
  bar.reset();
  if (options.timing != nullptr && options.timing->profile.cores > 0)
    NotifyProfile(call.digest, options.chip->name, call.device, program, options.timing->profile);
  for (const int found : result.breakpoints_found)
    NotifyBreakpointFound(options.breakpoints[found].line);
  for (const interp::Finding& finding : result.accepted) {
    FindingStore::Get().AddAccepted(finding, SourceOf(call, *options.chip, finding));
  }
  ffi::Error error = Report(call, *options.chip, result.findings);
  if (result.interrupted_at.empty()) return error;
  return ReportInterrupt(call, result.interrupted_at);
}

ffi::Error HandleKernel(ffi::RunId run, int32_t device, ffi::BufferR0<ffi::U32> logical_device,
                        ffi::RemainingArgs operands, ffi::RemainingRets results,
                        std::string_view kernel, std::string_view digest, std::string_view name,
                        std::string_view tpu, int64_t checks, bool exact, int64_t threads,
                        int64_t device_count, std::string_view accepted,
                        std::string_view breakpoints, int64_t seed, int64_t timeout_ms,
                        ffi::Span<const int64_t> devices, ffi::Span<const int64_t> hosts,
                        int64_t cores, bool zeroed, bool stray_reads, bool padded_bounds,
                        bool races_warn, bool profiled, ffi::Span<const int64_t> schedule) {
  const RunningKernel running(run.run_id);
  Call call{.execution = run.run_id,
            .device = NumberOfDevice(device),
            .operands = operands,
            .results = results,
            .has_peers = device_count > 1,
            .digest = digest,
            .config = {.run = run.run_id,
                       .devices = {devices.begin(), devices.end()},
                       .hosts = {hosts.begin(), hosts.end()},
                       .seed = static_cast<uint64_t>(seed),
                       .timeout_seconds = static_cast<double>(timeout_ms) / 1000}};
  if (!call.has_peers) call.config.devices = {call.device};
  // A process that has never needed another host does not know its own number.
  if (std::ranges::adjacent_find(hosts, std::not_equal_to<>()) == hosts.end()) {
    call.config.hosts.assign(call.config.devices.size(), ThisHost());
  }
  interp::RunOptions options{
      .chip = findChip(tpu),
      .numerics = exact ? interp::Numerics::kExact : interp::Numerics::kTpu,
      .checks = interp::CheckSet(checks),
      .threads = ThreadsFor(threads, 1),
      .device_id = static_cast<int32_t>(*logical_device.typed_data()),
      .seed = static_cast<uint64_t>(seed),
      .scoped_vmem_bytes = AllowedScopedVmem(digest),
      .interrupt = &InterruptFlag(),
      .print = NotifyPrint,
      .on_break = NotifyPause,
      .compat = {static_cast<int>(cores), zeroed, stray_reads, padded_bounds, races_warn}};
  if (const absl::Status status = AddAcceptedAndBreakpoints(accepted, breakpoints, options);
      !status.ok()) {
    return ffi::Error::InvalidArgument(std::string(status.message()));
  }
  if (options.chip == nullptr) {
    return ffi::Error::InvalidArgument("a Smalti call needs a known `tpu`");
  }
  std::optional<interp::Timing> timing;
  if (const interp::Figures* figures = interp::FiguresOf(*options.chip);
      profiled && figures != nullptr) {
    options.timing =
        &timing.emplace(interp::Timing{.figures = *figures,
                                       .compiled_cycles = {schedule.begin(), schedule.end()},
                                       .most_spans = IsFirstTimed(call) ? kMostSpans : 0});
  }
  const interp::Planned planned = PlanCached(digest, kernel, name, timing ? options.chip : nullptr);
  if (const auto* finding = std::get_if<interp::Finding>(&planned)) {
    return Report(call, *options.chip, {finding, 1});
  }
  const interp::Program& program = *std::get<0>(planned);
  if (const auto refusal = RefuseIfTooLarge(program, interp::UsableMemoryBytes())) {
    return Report(call, *options.chip, {&*refusal, 1});
  }
  if (!NeedsPod(program)) {
    options.threads = ThreadsFor(threads, device_count);
  } else if (options.device_id >= std::ssize(call.config.hosts) ||
             call.config.devices.size() != call.config.hosts.size() ||
             call.config.devices[options.device_id] != call.device) {
    return ffi::Error::InvalidArgument(
        "a Smalti kernel that communicates must run on the devices that it was compiled for");
  }
  return Execute(call, program, std::move(options));
}

XLA_FFI_DEFINE_HANDLER(kKernelHandler, HandleKernel,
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
                           .Attr<int64_t>("device_count")
                           .Attr<std::string_view>("accepted")
                           .Attr<std::string_view>("breakpoints")
                           .Attr<int64_t>("seed")
                           .Attr<int64_t>("timeout_ms")
                           .Attr<ffi::Span<const int64_t>>("devices")
                           .Attr<ffi::Span<const int64_t>>("hosts")
                           .Attr<int64_t>("cores")
                           .Attr<bool>("zeroed")
                           .Attr<bool>("stray_reads")
                           .Attr<bool>("padded_bounds")
                           .Attr<bool>("races_warn")
                           .Attr<bool>("profiled")
                           .Attr<ffi::Span<const int64_t>>("schedule"));

}  // namespace

void* KernelHandler() { return reinterpret_cast<void*>(kKernelHandler); }

}  // namespace smalti::python
