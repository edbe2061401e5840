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

#include "interp/matmul/kernels.h"
#include "interp/memory/poison.h"
#include "interp/pod/idle_detector.h"
#include "interp/runtime/dot.h"
#include "interp/runtime/speculation.h"
#include "lowering/export.h"
#include "lowering/import.h"
#include "python/native/binding/chips.h"
#include "python/native/binding/coverage.h"
#include "python/native/binding/findings.h"
#include "python/native/binding/rules.h"
#include "python/native/binding/timing.h"
#include "python/native/binding/tracing.h"
#include "python/native/ffi/handlers.h"
#include "python/native/process/activity.h"
#include "python/native/process/allocator.h"
#include "python/native/process/debugger.h"
#include "python/native/process/job.h"
#include "python/native/process/listener.h"
#include "python/native/process/program_cache.h"
#include "python/native/process/run_settings.h"
#include "python/native/process/signals.h"
#include "python/native/process/text.h"

namespace nb = nanobind;

namespace smalti::python {
namespace {

using interp::Finding;
using interp::FindingKind;
using interp::Label;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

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

// Python has no way to change the exit status once its own exit handlers run.
void FailAtExit() {
  Py_AtExit([] {
    std::fflush(nullptr);
    std::_Exit(1);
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
  m.def("fill_handler", [] { return nb::capsule(FillHandler()); });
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
  m.def("chain_signal_handler", ChainSignalHandler);
  m.def("take_signal", TakeSignal);
  m.def("catch_termination", CatchTermination);
  m.def("set_last_words_file", SetLastWordsFile);
  m.def("interrupt_kernels", InterruptKernels);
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
  smalti::python::BindCoverage(m);
  smalti::python::BindKernels(m);
  smalti::python::BindRules(m);
  smalti::python::BindTiming(m);
  smalti::python::BindTracing(m);
  smalti::python::BindDebugger(m);
  smalti::python::BindJob(m);
  smalti::python::BindProcess(m);
}
