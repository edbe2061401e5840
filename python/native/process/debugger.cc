#include "python/native/process/debugger.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>

#include "interp/machine/core.h"
#include "interp/machine/wording.h"
#include "python/native/process/listener.h"
#include "python/native/process/text.h"

namespace nb = nanobind;

namespace smalti::python {
namespace {

using interp::Pause;

class PythonDebugger : public interp::Debugger {
 public:
  bool wants_every_line() const override { return every_line; }
  bool OnPause(const Pause& pause) override { return NotifyPause(pause); }

  std::atomic<bool> every_line = false;
};

PythonDebugger& Instance() {
  static PythonDebugger& debugger = *new PythonDebugger;
  return debugger;
}

std::vector<int64_t> ListOf(const interp::Dims& dims) { return {dims.begin(), dims.end()}; }

nb::tuple ArrayOf(const interp::Contents& contents) {
  return nb::make_tuple(NameOf(contents.spec.type), contents.spec.shape,
                        nb::bytes(contents.data.data(), contents.data.size()));
}

// The outermost first.
nb::tuple StackAt(const interp::Program& program, interp::SiteId site) {
  nb::list frames;
  for (const interp::SourceLocation& at : program.sites[site])
    frames.insert(0, nb::make_tuple(Text(at.file), at.line, at.column, at.end_column));
  return nb::tuple(frames);
}

nb::list RefsOf(const Pause& pause) {
  nb::list refs;
  for (const interp::RefState& ref : pause.Refs()) {
    nb::list fetched;
    for (const std::string& source : ref.fetched) fetched.append(Text(source));
    refs.append(nb::make_tuple(
        Text(ref.contents.spec.name), ArrayOf(ref.contents), ref.has_slots,
        ref.block_index ? std::optional(ListOf(*ref.block_index)) : std::nullopt, fetched));
  }
  return refs;
}

// Those in scope, in the order of their definitions.
nb::list ValuesOf(const Pause& pause) {
  const interp::Program& program = pause.core.program();
  nb::list values;
  for (int32_t id = pause.line != nullptr ? pause.line->last_value : -1; id >= 0;) {
    const interp::DebugValue& value = program.debug_values[id];
    values.append(nb::make_tuple(id, StackAt(program, value.site), static_cast<int>(value.role),
                                 value.is_used_elsewhere, Text(value.picks_slot_of)));
    id = value.previous;
  }
  values.reverse();
  return values;
}

}  // namespace

interp::Debugger& TheDebugger() { return Instance(); }

void BindDebugger(nb::module_& m) {
  m.def("stop_at_every_line", [](bool wanted) { Instance().every_line = wanted; });
  nb::class_<Pause>(m, "Pause")
      .def_prop_ro("kernel", [](const Pause& at) { return Text(at.core.program().signature.name); })
      .def_prop_ro("core",
                   [](const Pause& at) {
                     return interp::DescribeCore(at.core.now().device, at.core.now().core);
                   })
      .def_prop_ro("device", [](const Pause& at) { return at.core.id().device; })
      .def_prop_ro("grid", [](const Pause& at) { return ListOf(at.core.grid()); })
      .def_prop_ro(
          "grid_point",
          [](const Pause& at) {
            const interp::ProgramPoint now = at.core.now();
            return ListOf(now.happened() ? IndexAt(now.step, at.core.grid()) : interp::Dims());
          })
      .def_prop_ro("pipeline_point",
                   [](const Pause& at) { return ListOf(at.core.now().inner.coordinates()); })
      .def_prop_ro("stack", [](const Pause& at) { return StackAt(at.core.program(), at.site); })
      .def_prop_ro("fresh_frames",
                   [](const Pause& at) { return at.line != nullptr ? at.line->fresh_frames : 0; })
      .def_prop_ro("breakpoints",
                   [](const Pause& at) {
                     nb::list fired;
                     for (const int index : at.breakpoints)
                       fired.append(Text(at.core.options().breakpoints[index].text));
                     return fired;
                   })
      .def_prop_ro("error",
                   [](const Pause& at) {
                     return at.error != nullptr ? std::optional(*at.error) : std::nullopt;
                   })
      .def("lines",
           [](const Pause& at) {
             nb::set lines;
             for (const interp::DebugLine& line : at.core.program().lines) {
               for (const interp::SourceLocation& frame : at.core.program().sites[line.site])
                 lines.add(nb::make_tuple(Text(frame.file), frame.line));
             }
             return lines;
           })
      .def("refs", RefsOf)
      .def("values", ValuesOf)
      .def("value", [](const Pause& at, int32_t id) {
        return ArrayOf(at.ValueOf(at.core.program().debug_values.at(id)));
      });
}

}  // namespace smalti::python
