// The extension smalti._native. smalti/_native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "interp/diagnostics/acceptance.h"
#include "interp/matmul/kernels.h"
#include "interp/memory/poison.h"
#include "interp/pod/idle_detector.h"
#include "interp/runtime/dot.h"
#include "interp/runtime/speculation.h"
#include "lowering/export.h"
#include "lowering/import.h"
#include "python/native/binding/chips.h"
#include "python/native/binding/rules.h"
#include "python/native/binding/timing.h"
#include "python/native/binding/tracing.h"
#include "python/native/ffi/handlers.h"
#include "python/native/process/activity.h"
#include "python/native/process/debugger.h"
#include "python/native/process/finding_store.h"
#include "python/native/process/job.h"
#include "python/native/process/listener.h"
#include "python/native/process/program_cache.h"
#include "python/native/process/run_settings.h"
#include "python/native/process/text.h"

namespace nb = nanobind;

namespace smalti::python {
namespace {

using interp::Finding;
using interp::FindingKind;
using interp::Label;
using interp::Severity;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

Finding MakeFinding(std::string_view kind, bool is_error, std::string kernel, std::string message,
                    std::vector<Label> labels, std::string help) {
  const std::optional<FindingKind> known = interp::FindingKindNamed(kind);
  if (!known) throw nb::value_error("no such kind of finding");
  return {.kind = *known,
          .severity = is_error ? Severity::kError : Severity::kWarning,
          .kernel = std::move(kernel),
          .message = std::move(message),
          .labels = std::move(labels),
          .help = std::move(help)};
}

Label LabelAt(const SourceFrame& frame, std::string text) {
  const int end_column = frame.endLine == frame.line ? frame.endColumn : 0;
  return {.location = {frame.file, frame.line, frame.column, end_column}, .text = std::move(text)};
}

std::variant<std::string, Finding> Import(std::string_view mosaic, const CustomCall& call) {
  auto imported = importMosaic(mosaic, call);
  if (auto* source = std::get_if<std::string>(&imported)) return std::move(*source);
  const auto& error = std::get<SourceError>(imported);
  Finding finding{
      .kind = FindingKind::kUnsupported, .kernel = call.kernelName, .message = error.message};
  if (!error.frames.empty()) finding.labels.push_back(LabelAt(error.frames.front(), "here"));
  if (!call.callSite.empty()) {
    Label site = LabelAt(call.callSite.front(), "the kernel is called here");
    if (!finding.labels.empty() && finding.labels.back().location == site.location) {
      finding.labels.pop_back();
    }
    finding.labels.push_back(std::move(site));
  }
  return finding;
}

// A JAX that is newer than Smalti also takes older versions.
std::variant<CustomCall, SourceError> Export(std::string_view source, std::string_view name,
                                             int version, bool optimize) {
  auto exported = exportMosaic(source, name,
                               {.version = std::min(version, kNewestMosaicVersion),
                                .optimize = optimize,
                                .readerVersion = version});
  if (auto* error = std::get_if<SourceError>(&exported)) return std::move(*error);
  return std::move(std::get<MosaicKernel>(exported).call);
}

// Whether the kernel needs the pod, unless it cannot run.
std::variant<bool, Finding> Plan(std::string_view digest, std::string_view source,
                                 std::string_view name, const Chip& chip) {
  interp::Planned planned = PlanCached(digest, source, name, *FindChip(chip.name));
  if (auto* finding = std::get_if<Finding>(&planned)) return std::move(*finding);
  return NeedsPod(*std::get<0>(planned));
}

// Empty for a type that has no pattern to spare.
std::optional<uint32_t> UsePoison(std::string_view type_name) {
  const auto* traits =
      std::ranges::find(interp::kElementTraits, type_name, &interp::ElementTraits::name);
  const auto type = static_cast<interp::ElementType>(traits - interp::kElementTraits.begin());
  if (traits == interp::kElementTraits.end() || !PoisonIsReserved(type)) return std::nullopt;
  interp::NotePoison();
  return PoisonBits(type);
}

// One period of what an undefined array holds. Empty for a type that kernels do not have.
std::vector<uint32_t> UsePoisonPeriod(std::string_view type_name) {
  const auto* traits =
      std::ranges::find(interp::kElementTraits, type_name, &interp::ElementTraits::name);
  if (traits == interp::kElementTraits.end()) return {};
  const auto type = static_cast<interp::ElementType>(traits - interp::kElementTraits.begin());
  interp::NotePoison();
  std::vector<uint32_t> period(interp::kPoisonPeriod);
  for (int i = 0; i < interp::kPoisonPeriod; ++i) period[i] = PoisonAt(type, i);
  return period;
}

template <typename Item>
Item ValueOrRaise(absl::StatusOr<Item> parsed) {
  if (!parsed.ok()) throw nb::value_error(std::string(parsed.status().message()).c_str());
  return *std::move(parsed);
}

// Python has no way to change the exit status once its own exit handlers run.
void FailAtExit() {
  Py_AtExit([] {
    std::fflush(nullptr);
    std::_Exit(1);
  });
}

// XLA allocates each call's results anew. Left to itself, glibc often hands their pages back to the
// system in between, and faulting them in again can take as long as the kernel.
void KeepFreedMemory() {
#ifdef __GLIBC__
  // The two thresholds are the highest that glibc would choose by itself.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_TOP_PAD, 64 << 20);
#endif
}

template <Delivery kDelivery>
void Record(const Finding& finding, std::string tpu) {
  const FindingSource source{.tpu = std::move(tpu)};
  if (FindingStore::Get().Add(finding, source, kDelivery)) {
    NotifyFinding({.finding = finding, .source = source});
  }
}

void RecordLeftoverBarriers(const std::string& tpu) {
  std::vector<Finding> findings;
  {
    const nb::gil_scoped_release released;
    findings = ThePod().LeftoverBarriers();
  }
  for (const Finding& finding : findings) {
    const FindingSource source{.tpu = tpu, .device = finding.device};
    if (!finding.accepted_because.empty()) {
      FindingStore::Get().AddAccepted(finding, source);
    } else if (FindingStore::Get().Add(finding, source, Delivery::kFailed)) {
      NotifyFinding({.finding = finding, .source = source});
    }
  }
}

// `accepted` has one item on each line. The finding gets the reason, or a note on a near miss.
bool Accept(Finding& finding, std::string_view accepted) {
  interp::RunOptions options;
  const absl::Status status = AddAcceptedAndBreakpoints(accepted, "", options);
  if (!status.ok()) throw nb::value_error(std::string(status.message()).c_str());
  finding.accepted_because = ReasonToAccept(finding, options.accepted).value_or("");
  return !finding.accepted_because.empty();
}

bool RecordUnlessAccepted(Finding& finding, std::string tpu, std::string_view accepted) {
  if (Accept(finding, accepted)) {
    FindingStore::Get().AddAccepted(finding, {.tpu = std::move(tpu)});
    return false;
  }
  Record<Delivery::kRaised>(finding, std::move(tpu));
  return true;
}

void BindFindings(nb::module_& m) {
  nb::class_<SourceFrame>(m, "Frame")
      .def(nb::init<std::string, int, int, int, int>())
      .def_prop_ro("file", [](const SourceFrame& frame) { return Text(frame.file); })
      .def_ro("line", &SourceFrame::line)
      .def_ro("column", &SourceFrame::column);
  nb::class_<SourceError>(m, "SourceError")
      .def_prop_ro("message", [](const SourceError& error) { return Text(error.message); })
      .def_ro("frames", &SourceError::frames, nb::rv_policy::copy);
  nb::class_<Label>(m, "Label")
      .def("__init__", [](Label* self, const SourceFrame& frame,
                          std::string text) { new (self) Label(LabelAt(frame, std::move(text))); })
      .def_prop_ro("file", [](const Label& label) { return Text(label.location.file); })
      .def_prop_ro("line", [](const Label& label) { return label.location.line; })
      .def_prop_ro("column", [](const Label& label) { return label.location.column; });
  nb::class_<Finding>(m, "Finding")
      .def_prop_ro("kind", [](const Finding& finding) { return NameOf(finding.kind); })
      .def_prop_ro("is_error",
                   [](const Finding& finding) { return finding.severity == Severity::kError; })
      .def_prop_ro("kernel", [](const Finding& finding) { return Text(finding.kernel); })
      .def_prop_ro("message", [](const Finding& finding) { return Text(finding.message); })
      .def_prop_ro("accepted_because",
                   [](const Finding& finding) { return Text(finding.accepted_because); })
      .def_ro("labels", &Finding::labels, nb::rv_policy::copy)
      .def("render",
           [](const Finding& finding, bool color) { return Text(Render(finding, color)); });
  m.def("make_finding", MakeFinding);
  m.def("check_acceptance",
        [](std::string_view text) { ValueOrRaise(interp::ParseAcceptance(text)); });
  m.def("check_breakpoint", [](std::string_view text) { ValueOrRaise(ParseBreakpoint(text)); });
  m.def("register_source", interp::RegisterSource);
  m.def("parse_checks",
        [](std::string_view text) { return ValueOrRaise(interp::ParseChecks(text)).to_ullong(); });
  m.def("default_checks", [] { return interp::DefaultChecks().to_ullong(); });
}

void BindFindingStore(nb::module_& m) {
  nb::class_<Entry>(m, "Entry")
      .def_ro("finding", &Entry::finding)
      .def_ro("unseen", &Entry::unseen)
      .def_prop_ro("tpu", [](const Entry& entry) { return entry.source.tpu; })
      .def_prop_ro("device", [](const Entry& entry) { return entry.source.device; });
  nb::class_<KernelCalls>(m, "KernelCalls")
      .def_ro("name", &KernelCalls::name)
      .def_ro("tpu", &KernelCalls::tpu)
      .def_ro("calls", &KernelCalls::calls);
  m.def("record", Record<Delivery::kRaised>);
  m.def("record_unless_accepted", RecordUnlessAccepted);
  m.def("is_accepted",
        [](Finding finding, std::string_view accepted) { return Accept(finding, accepted); });
  m.def("record_unseen", Record<Delivery::kFailed>);
  m.def("record_leftover_barriers", RecordLeftoverBarriers);
  m.def("mark_seen",
        [](std::string_view message) { return FindingStore::Get().MarkSeen(message); });
  m.def("take_deferred", [] { return Text(FindingStore::Get().TakeDeferred()); });
  m.def("entries", [] { return FindingStore::Get().Entries(); });
  m.def("accepted", [] { return FindingStore::Get().Accepted(); });
  m.def("kernels", [] { return FindingStore::Get().Kernels(); });
  m.def("races_found", [] { return FindingStore::Get().RacesFound(); });
  m.def("show_warnings_again", [] { FindingStore::Get().ShowWarningsAgain(); });
  m.def("clear", [] {
    FindingStore::Get().Clear();
    ThePod().Forget();
  });
}

void BindKernels(nb::module_& m) {
  nb::enum_<SideEffects>(m, "SideEffects")
      .value("PURE", SideEffects::kPure)
      .value("DATAFLOW_SIDE_EFFECTING", SideEffects::kDataflow)
      .value("SIDE_EFFECTING", SideEffects::kAlways);
  nb::class_<CallArray>(m, "CallArray")
      .def(nb::init<std::vector<int64_t>, std::string, std::string>())
      .def_ro("shape", &CallArray::shape)
      .def_ro("element_type", &CallArray::elementType)
      .def_ro("semaphores", &CallArray::semaphores)
      .def_ro("memory_space", &CallArray::memorySpace)
      .def_prop_ro("name", [](const CallArray& array) { return Text(array.name); });
  nb::class_<CustomCall>(m, "CustomCall")
      .def(nb::init<>())
      .def_rw("kernel_name", &CustomCall::kernelName)
      .def_rw("backend_config", &CustomCall::backendConfig)
      .def_rw("side_effects", &CustomCall::sideEffects)
      .def_rw("metadata", &CustomCall::metadata)
      .def_rw("operands", &CustomCall::operands)
      .def_rw("results", &CustomCall::results)
      .def_rw("aliases", &CustomCall::aliases)
      .def_rw("call_site", &CustomCall::callSite);
  m.attr("NEWEST_MOSAIC_VERSION") = kNewestMosaicVersion;
  m.def("import_mosaic", Import, WithoutGil());
  m.def("export_mosaic", Export, WithoutGil());
  m.def("describe_kernel", describeKernel, WithoutGil());
  m.def("plan", Plan, WithoutGil());
  m.def("use_poison", UsePoison);
  m.def("use_poison_period", UsePoisonPeriod);
  m.def("kernel_handler", [] { return nb::capsule(KernelHandler()); });
  m.def("math_handler", [] { return nb::capsule(MathHandler()); });
  m.attr("MAX_DOT_RANK") = interp::kMaxDotRank;
  m.def("dot_handler", [] { return nb::capsule(DotHandler()); });
}

void BindJob(nb::module_& m) {
  nb::class_<interp::Contact>(m, "Contact")
      .def(nb::init<std::string, std::string>())
      .def_ro("endpoint", &interp::Contact::endpoint)
      .def_ro("key", &interp::Contact::key);
  m.def("listen", Listen);
  m.def("connect", Connect);
  m.def("leave", Leave, WithoutGil());
  m.def("disconnect", Disconnect, WithoutGil());
  m.def("number_devices_from", NumberDevicesFrom);
  m.def("host_lost", interp::WordHostLost);
}

void BindProcess(nb::module_& m) {
  m.def("set_usable_cores", SetUsableCores);
  m.def("set_listener", [](nb::object target) { SetListener(target.release().ptr()); });
  m.def("chain_interrupt_handler", ChainInterruptHandler);
  m.def("wait_for_kernels", WaitForKernels, WithoutGil());
  m.def(
      "stop_kernels",
      [] {
        StopKernels();
        SetListener(nullptr);
      },
      WithoutGil());
  m.def("begin_host_work", interp::BeginHostWork);
  m.def("end_host_work", interp::EndHostWork);
  m.def("parts_run_split", interp::PartsRunSplit);
  m.def("fail_at_exit", FailAtExit);
  m.def("keep_freed_memory", KeepFreedMemory);
  m.def("instruction_set", [] { return interp::matmul::BestKernels().name; });
}

}  // namespace
}  // namespace smalti::python

NB_MODULE(_native, m) {
  // JAX's caches keep chips until the process ends.
  nb::set_leak_warnings(false);
  smalti::python::BindChips(m);
  smalti::python::BindFindings(m);
  smalti::python::BindFindingStore(m);
  smalti::python::BindKernels(m);
  smalti::python::BindRules(m);
  smalti::python::BindTiming(m);
  smalti::python::BindTracing(m);
  smalti::python::BindDebugger(m);
  smalti::python::BindJob(m);
  smalti::python::BindProcess(m);
}
