// Runs one call of a kernel for XLA.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "interp/base/stable_hash.h"
#include "interp/diagnostics/acceptance.h"
#include "interp/runtime/host_memory.h"
#include "interp/runtime/run.h"
#include "interp/timing/profile.h"
#include "python/native/ffi/buffers.h"
#include "python/native/ffi/handlers.h"
#include "python/native/ffi/kernel_attributes.h"
#include "python/native/process/activity.h"
#include "python/native/process/allocator.h"
#include "python/native/process/coverage_store.h"
#include "python/native/process/debugger.h"
#include "python/native/process/finding_store.h"
#include "python/native/process/job.h"
#include "python/native/process/listener.h"
#include "python/native/process/program_cache.h"
#include "python/native/process/progress_bar.h"
#include "python/native/process/run_settings.h"
#include "python/native/process/signals.h"
#include "target/chips.h"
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
  bool follows_collective;
  bool keep_going;
  const RunningKernel& running;
  int64_t time_limit_ms;
};

FindingSource SourceOf(const Call& call, const Chip& chip, const interp::Finding& finding) {
  return {.tpu = std::string(chip.name),
          .device = finding.device < 0 ? call.device : finding.device};
}

// A timeline is kept of each kernel's first call on each device.
bool IsFirstTimed(const Call& call) {
  static auto* const mutex = new std::mutex;
  static auto* const timed = new absl::flat_hash_set<std::pair<std::string, int32_t>>;
  const std::scoped_lock lock(*mutex);
  return timed->emplace(call.digest, call.device).second;
}

void PrintOnce(const std::string& notice) {
  static auto* const mutex = new std::mutex;
  static auto* const printed = new absl::flat_hash_set<std::string>;
  const std::scoped_lock lock(*mutex);
  if (printed->insert(notice).second) std::fprintf(stderr, "smalti: %s\n", notice.c_str());
}

struct Arrays {
  std::vector<const void*> operands;
  std::vector<void*> results;
};

absl::Status Bind(const Call& call, const interp::Signature& signature, Arrays& arrays) {
  if (call.operands.size() != signature.operands.size() ||
      call.results.size() != signature.results.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "it takes ", signature.operands.size(), " operands and has ", signature.results.size(),
        " results, but the call has ", call.operands.size(), " and ", call.results.size()));
  }
  for (size_t i = 0; i < signature.operands.size(); ++i) {
    const auto buffer = call.operands.get<ffi::AnyBuffer>(i);
    if (!buffer) return absl::InvalidArgumentError(buffer.error().message());
    if (absl::Status status = CheckBuffer(*buffer, signature.operands[i]); !status.ok())
      return status;
    arrays.operands.push_back(buffer->untyped_data());
  }
  for (size_t i = 0; i < signature.results.size(); ++i) {
    auto buffer = call.results.get<ffi::AnyBuffer>(i);
    if (!buffer) return absl::InvalidArgumentError(buffer.error().message());
    if (absl::Status status = CheckBuffer(**buffer, signature.results[i]); !status.ok())
      return status;
    arrays.results.push_back((*buffer)->untyped_data());
  }
  return absl::OkStatus();
}

// A device that failed alone would leave its peers waiting in the next collective, until XLA
// aborts the process. So a call with peers succeeds, and Python raises its errors.
ffi::Error Report(const Call& call, const Chip& chip, std::vector<interp::Finding> findings) {
  std::vector<interp::Finding> raised;
  for (interp::Finding& finding : findings) {
    const FindingSource source = SourceOf(call, chip, finding);
    if (!finding.accepted_because.empty() || AcceptByBaseline(finding)) {
      FindingStore::Get().AddAccepted(finding, source);
      continue;
    }
    const bool raises = !call.keep_going || !CanBeAccepted(finding.kind);
    const Delivery delivery = raises && call.has_peers ? Delivery::kDeferred : Delivery::kFailed;
    if (FindingStore::Get().Add(finding, source, delivery)) {
      NotifyFinding({.finding = finding, .source = source});
    }
    if (raises && !call.has_peers) raised.push_back(std::move(finding));
  }
  if (FindingStore::Get().forwards()) NotifyCallEnded();
  std::string text = ErrorText(raised);
  if (text.empty()) return ffi::Error::Success();
  return {ffi::ErrorCode::kFailedPrecondition, std::move(text)};
}

// An execution's other devices and later kernels stop too.
bool IsFirstToStop(const Call& call) {
  static std::atomic<int64_t> reported = -1;
  return reported.exchange(call.execution) != call.execution;
}

interp::Finding WordTimeLimit(const Call& call, interp::Finding finding) {
  finding.message = absl::StrCat("the kernel has run for longer than the time limit of ",
                                 static_cast<double>(call.time_limit_ms) / 1000, " s");
  finding.help = "look for a loop whose condition never fails; if it is only slow, raise the limit";
  return finding;
}

ffi::Error ReportInterrupt(const Call& call, const std::string& where) {
  if (IsFirstToStop(call)) SayWhereStopped(where);
  if (call.has_peers) return ffi::Error::Success();
  return {ffi::ErrorCode::kCancelled, "interrupted in " + where};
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
                                .follows_collective = call.follows_collective,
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
  if (const absl::Status status = Bind(call, signature, arrays); !status.ok()) {
    return ffi::Error::InvalidArgument(
        absl::StrCat("Smalti cannot call kernel `", signature.name, "`: ", status.message()));
  }
  if (FindingStore::Get().CountCalls(signature.name, options.chip->name)) NotifyKernel();
  std::optional<ProgressBar> bar;
  if (options.breakpoints.empty()) options.progress = bar.emplace(signature.name).progress();
  interp::RunResult result = RunOrRefuse(call, program, arrays, options);
  bar.reset();
  if (!result.notice.empty()) PrintOnce(result.notice);
  if (options.timing != nullptr && options.timing->profile.cores > 0)
    NotifyProfile(call.digest, options.chip->name, call.device, program, options.timing->profile);
  for (const int found : result.breakpoints_found)
    NotifyBreakpointFound(options.breakpoints[found].text);
  CountBlocks(call.digest, result.block_counts);
  std::ranges::move(result.accepted, std::back_inserter(result.findings));
  const bool is_late = !result.interrupted_at.empty() && call.running.is_out_of_time();
  if (is_late && (IsFirstToStop(call) || !call.has_peers))
    result.findings.push_back(WordTimeLimit(call, std::move(result.timeout)));
  ffi::Error error = Report(call, *options.chip, std::move(result.findings));
  if (result.interrupted_at.empty() || is_late) return error;
  return ReportInterrupt(call, result.interrupted_at);
}

interp::RunConfig ConfigOf(const KernelAttributes& attrs, int64_t run, int32_t device) {
  interp::RunConfig config{.run = run,
                           .devices = {attrs.devices.begin(), attrs.devices.end()},
                           .hosts = {attrs.hosts.begin(), attrs.hosts.end()},
                           .seed = static_cast<uint64_t>(attrs.seed),
                           .timeout_seconds = static_cast<double>(attrs.timeout_ms) / 1000};
  if (attrs.device_count <= 1) config.devices = {device};
  // A process that has never needed another host does not know its own number.
  if (std::ranges::adjacent_find(config.hosts, std::not_equal_to<>()) == config.hosts.end()) {
    config.hosts.assign(config.devices.size(), ThisHost());
  }
  return config;
}

interp::Numerics NumericsOf(const KernelAttributes& attrs) {
  if (attrs.exact) return interp::Numerics::kExact;
  return attrs.rough ? interp::Numerics::kRough : interp::Numerics::kTpu;
}

interp::RunOptions OptionsOf(const KernelAttributes& attrs, int32_t place_in_mesh) {
  return {.chip = FindChip(attrs.tpu),
          .numerics = NumericsOf(attrs),
          .gathers_wrap = attrs.gathers_wrap,
          .checks = interp::CheckSet(attrs.checks),
          .threads = ThreadsFor(attrs.threads, 1),
          .device_id = place_in_mesh,
          .seed = static_cast<uint64_t>(attrs.seed),
          .print = NotifyPrint,
          // A baseline is written by a run that goes on, and must meet the same findings.
          .runs_past_errors = attrs.keep_going || attrs.in_baseline,
          .unfilled = {attrs.unfilled.begin(), attrs.unfilled.end()},
          .debugger = &TheDebugger(),
          .compat = {.cores = static_cast<int>(attrs.cores),
                     .zeroed = attrs.zeroed,
                     .stray_reads = attrs.stray_reads,
                     .padded_bounds = attrs.padded_bounds,
                     .races_warn = attrs.races_warn}};
}

// Debugging is slow, so it is only for the kernels that have a line in a breakpoint's file.
bool MayStopIn(std::string_view source, std::string_view origin,
               std::span<const interp::Breakpoint> breakpoints) {
  return std::ranges::any_of(breakpoints, [&](const interp::Breakpoint& breakpoint) {
    if (!breakpoint.line) return true;
    const std::string name = std::filesystem::path(breakpoint.line->file).filename();
    // MLIR escapes other characters.
    const bool is_plain = std::ranges::all_of(name, [](char c) { return c >= '#' && c < '\x7f'; });
    return !is_plain || source.find(name) != std::string_view::npos || origin.ends_with(name);
  });
}

ffi::Error HandleKernel(ffi::RunId run, int32_t device_id, ffi::BufferR0<ffi::U32> place_in_mesh,
                        ffi::RemainingArgs operands, ffi::RemainingRets results,
                        KernelAttributes attrs) {
  const absl::Cleanup fill_cache = FillThreadCache;
  const RunningKernel running(run.run_id, std::chrono::milliseconds(attrs.time_limit_ms));
  const int32_t device = NumberOfDevice(device_id);
  Call call{.execution = run.run_id,
            .device = device,
            .operands = operands,
            .results = results,
            .has_peers = attrs.device_count > 1,
            .digest = attrs.digest,
            .config = ConfigOf(attrs, run.run_id, device),
            .follows_collective = attrs.follows_collective,
            .keep_going = attrs.keep_going,
            .running = running,
            .time_limit_ms = attrs.time_limit_ms};
  interp::RunOptions options = OptionsOf(attrs, static_cast<int32_t>(*place_in_mesh.typed_data()));
  options.interrupt = &running.stop_flag();
  if (const absl::Status status =
          AddAcceptedAndBreakpoints(attrs.accepted, attrs.breakpoints, options);
      !status.ok()) {
    return ffi::Error::InvalidArgument(std::string(status.message()));
  }
  if (options.chip == nullptr) {
    return ffi::Error::InvalidArgument("a Smalti call needs a known `tpu`");
  }
  std::optional<interp::Timing> timing;
  if (const Figures* figures = options.chip->figures; attrs.profiled && figures != nullptr) {
    options.timing = &timing.emplace(
        interp::Timing{.figures = *figures,
                       .compiled_cycles = {attrs.schedule.begin(), attrs.schedule.end()},
                       .most_spans = IsFirstTimed(call) ? interp::kMostSpans : 0,
                       .torus = interp::Torus({attrs.torus.begin(), attrs.torus.end()})});
  }
  const interp::Planned planned =
      PlanCached(attrs.digest, attrs.kernel, attrs.name, *options.chip,
                 {.timed = timing.has_value(),
                  .debugged = MayStopIn(attrs.kernel, attrs.name, options.breakpoints),
                  .counted = attrs.counts_blocks});
  if (const auto* finding = std::get_if<interp::Finding>(&planned)) {
    call.keep_going = false;
    return Report(call, *options.chip, {*finding});
  }
  const interp::Program& program = *std::get<0>(planned);
  if (const auto refusal = RefuseIfTooLarge(program, interp::UsableMemoryBytes())) {
    call.keep_going = false;  // It has no results.
    return Report(call, *options.chip, {*refusal});
  }
  if (!NeedsPod(program)) {
    options.threads = ThreadsFor(attrs.threads, attrs.device_count);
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
                           .Attrs<KernelAttributes>());

}  // namespace

void* KernelHandler() { return reinterpret_cast<void*>(kKernelHandler); }

}  // namespace smalti::python
