#include "python/native/binding/timing.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "interp/machine/program.h"
#include "interp/plan/plan.h"
#include "interp/timing/profile.h"
#include "python/native/binding/standalone.h"
#include "python/native/ffi/handlers.h"
#include "python/native/ffi/notes.h"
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
                                         const Chip& chip, const Figures& figures) {
  interp::Planned planned =
      interp::Plan(source, name, {.figures = &figures, .dry = true, .chip = &chip});
  if (auto* finding = std::get_if<Finding>(&planned)) return std::move(*finding);
  return DryKernel{std::get<0>(std::move(planned))};
}

// A profile for each device, or the first error.
std::variant<nb::list, Finding> RunDry(const DryKernel& kernel, const Chip& chip,
                                       const Figures& figures, const std::vector<int64_t>& schedule,
                                       const OperandsByDevice& devices,
                                       const std::vector<int64_t>& torus, size_t most_spans) {
  const interp::Program& program = *kernel.program;
  std::vector<interp::Timing> timings(devices.size(), {.figures = figures,
                                                       .compiled_cycles = schedule,
                                                       .most_spans = most_spans,
                                                       .torus = interp::Torus(torus)});
  interp::RunOptions options{.chip = &chip, .checks = {}};
  options.checks.set(static_cast<size_t>(FindingKind::kUninitialized));
  if (std::optional<Finding> error = RunAlone(program, devices, options, timings))
    return *std::move(error);
  nb::list profiles;
  for (const interp::Timing& timing : timings) profiles.append(Describe(program, timing.profile));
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
  m.attr("MOST_SPANS") = interp::kMostSpans;
}

}  // namespace smalti::python
