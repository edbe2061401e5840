#include "python/native/binding/timing.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <stdexcept>

#include "interp/machine/program.h"
#include "interp/plan/plan.h"
#include "interp/pod/dry_run.h"
#include "python/native/ffi/handlers.h"
#include "python/native/ffi/notes.h"
#include "python/native/process/activity.h"
#include "python/native/process/profile_dict.h"

namespace nb = nanobind;

namespace smalti::python {
namespace {

using interp::Finding;
using interp::FindingKind;

struct DryKernel {
  std::shared_ptr<const interp::Program> program;
};

std::variant<DryKernel, Finding> PlanDry(std::string_view source, std::string_view name,
                                         const Figures& figures) {
  interp::Planned planned = interp::Plan(source, name, {.figures = &figures, .dry = true});
  if (auto* finding = std::get_if<Finding>(&planned)) return std::move(*finding);
  return DryKernel{std::get<0>(std::move(planned))};
}

std::vector<const void*> Bind(const interp::Signature& signature,
                              const std::vector<nb::bytes>& given) {
  std::vector<const void*> operands;
  auto next = given.begin();
  for (const interp::ArraySpec& spec : signature.operands) {
    const int64_t bits = Product(interp::Dims(spec.shape)) * BitsOf(spec.type);
    if (!spec.shape_only &&
        (next == given.end() || static_cast<int64_t>(next->size()) != (bits + 7) / 8))
      throw nb::value_error(("the wrong number of bytes for `" + spec.name + "`").c_str());
    operands.push_back(spec.shape_only ? nullptr : (next++)->data());
  }
  return operands;
}

// A profile for each device, or the first error.
std::variant<nb::list, Finding> RunDry(
    const DryKernel& kernel, const Chip& chip, const Figures& figures,
    const std::vector<int64_t>& schedule,
    const std::vector<std::pair<int32_t, std::vector<nb::bytes>>>& devices) {
  const interp::Program& program = *kernel.program;
  std::vector<interp::DryDevice> dry;
  dry.reserve(devices.size());
  for (const auto& [id, operands] : devices)
    dry.push_back(
        {id, Bind(program.signature, operands), {.figures = figures, .compiled_cycles = schedule}});
  interp::RunOptions options{.chip = &chip, .checks = {}, .interrupt = &InterruptFlag()};
  options.checks.set(static_cast<size_t>(FindingKind::kUninitialized));
  interp::RunResult result;
  {
    const nb::gil_scoped_release released;
    static std::atomic<int64_t> runs = 0;  // Negative, unlike XLA's.
    const RunningKernel running(--runs);
    result = interp::RunDry(program, dry, options);
  }
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (!result.interrupted_at.empty())
    throw std::runtime_error("interrupted in " + result.interrupted_at);
  const auto error =
      std::ranges::find(result.findings, interp::Severity::kError, &Finding::severity);
  if (error != result.findings.end()) return *error;
  nb::list profiles;
  for (const interp::DryDevice& device : dry)
    profiles.append(Describe(program, device.timing.profile));
  return profiles;
}

nb::dict Take(int64_t prediction) {
  nb::dict notes;
  for (const auto& [key, all] : TakeNotes(prediction)) {
    nb::list described;
    for (const Visits& visits : all) {
      nb::list operands;
      for (const std::string& bytes : visits.operands)
        operands.append(nb::bytes(bytes.data(), bytes.size()));
      described.append(nb::make_tuple(nb::tuple(operands), visits.count));
    }
    notes[nb::make_tuple(key.first, key.second)] = described;
  }
  return notes;
}

}  // namespace

void BindTiming(nb::module_& m) {
  nb::class_<DryKernel>(m, "DryKernel")
      .def_prop_ro("needs",
                   [](const DryKernel& kernel) {
                     nb::list needs;
                     for (const interp::ArraySpec& spec : kernel.program->signature.operands)
                       needs.append(!spec.shape_only);
                     return needs;
                   })
      .def_prop_ro("needs_pod", [](const DryKernel& kernel) { return kernel.program->needs_pod(); })
      .def("run", RunDry);
  m.def("plan_dry", PlanDry, nb::call_guard<nb::gil_scoped_release>());
  m.def("label_segments", interp::LabelSegments, nb::call_guard<nb::gil_scoped_release>());
  m.def("note_handler", [] { return nb::capsule(NoteHandler()); });
  m.def("take_notes", Take);
}

}  // namespace smalti::python
